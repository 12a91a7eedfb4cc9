"""Packing, fairness, limits and leaving, with the engine held still so that no test depends on a clock."""

import asyncio
import json
import threading
from dataclasses import replace

import pytest

import nimbert
from nimbert.server import batcher, costs, limits
from nimbert.server.app import build
from nimbert.server.served import Served, own_task
from nimbert.tasks.classify import Classify
from nimbert.tasks.task import Detail
from nimbert.tasks.zero_shot import zero_shot


class Gate:
    """The first batch waits until the gate opens."""

    def __init__(self, monkeypatch):
        self.batches, self.reached, self.opened = [], threading.Event(), threading.Event()
        original = batcher._Lane._results

        def results(lane, work, texts, threads):
            self.batches.append(texts)
            if not self.reached.is_set():
                self.reached.set()
                self.opened.wait(30)
            if "poison" in texts:
                raise RuntimeError("".join(reversed("etavirp")))
            return original(lane, work, texts, threads)

        monkeypatch.setattr(batcher._Lane, "_results", results)

    async def holding(self, call):
        task = asyncio.create_task(call)
        await asyncio.to_thread(self.reached.wait, 30)
        return task


@pytest.fixture
def served(folders):
    return Served(
        [nimbert.load(folders[name], precision="fp32", threads=1) for name in ("vectors", "writer")]
    )


@pytest.fixture
def gate(monkeypatch):
    return Gate(monkeypatch)


async def post(served, body, path="/embed", leaving=None):
    """The messages that the application sends back."""
    sent, unread = [], [{"type": "http.request", "body": json.dumps(body).encode()}]

    async def receive():
        if not unread:
            await (leaving or asyncio.Event()).wait()
        return unread.pop() if unread else {"type": "http.disconnect"}

    async def send(message):
        sent.append(message | {"held": served.room.held})

    scope = {
        "type": "http",
        "method": "POST",
        "path": path,
        "query_string": b"",
        "headers": [(b"content-type", b"application/json")],
    }
    await build(served, None, local_only=True)(scope, receive, send)
    return sent


def embedding(served, texts):
    model = served.model("vectors")
    return served.run(model, own_task(model), texts, None, None)


def test_small_requests_are_packed_together_and_overtake_a_large_one(served, gate):
    async def scenario():
        large = await gate.holding(embedding(served, ["my cat was good"] * 1000))
        small = [asyncio.create_task(embedding(served, [f"dog {i}"])) for i in range(5)]
        await asyncio.sleep(0)
        gate.opened.set()
        return await asyncio.gather(large, *small)

    assert [len(done.results) for done in asyncio.run(scenario())] == [1000, 1, 1, 1, 1, 1]
    assert any({f"dog {i}" for i in range(5)} <= set(batch) for batch in gate.batches[1:3])
    assert len(gate.batches) > 5


def test_a_huge_text_holds_up_no_short_one(served, gate):
    async def scenario():
        huge = await gate.holding(embedding(served, ["my cat " * 2000]))
        await asyncio.wait_for(embedding(served, ["dog"]), 20)
        assert not huge.done()
        gate.opened.set()
        await huge

    asyncio.run(scenario())


def test_a_failure_spares_its_neighbours_and_its_words_stay_out_of_the_log(served, gate, caplog):
    async def scenario():
        first = await gate.holding(post(served, {"inputs": "a"}))
        others = [asyncio.create_task(post(served, {"inputs": text})) for text in ("b", "poison", "c")]
        while len(served.batcher._lanes[0]._waiting) < 3:
            await asyncio.sleep(0.01)
        gate.opened.set()
        return await asyncio.gather(first, *others)

    assert [sent[0]["status"] for sent in asyncio.run(scenario())] == [200, 200, 500, 200]
    assert sorted(gate.batches[1]) == ["b", "c", "poison"]
    assert "RuntimeError" in caplog.text
    assert "private" not in caplog.text


def test_a_client_that_leaves_stops_costing(served, gate):
    async def scenario():
        leaving = asyncio.Event()
        call = await gate.holding(post(served, {"inputs": ["my cat was good"] * 2000}, leaving=leaving))
        leaving.set()
        assert await call == []
        gate.opened.set()
        for _ in range(2):
            await embedding(served, ["dog"])

    asyncio.run(scenario())
    assert gate.batches[1:] == [["dog"], ["dog"]]
    assert (served.room.requests, served.room.held) == (0, 0)


def test_a_reader_that_leaves_stops_the_writing(served):
    async def scenario():
        model, decoding = served.model("writer"), {"min_new_tokens": 100, "max_new_tokens": 100}
        searches = await served.searches(model, [f"cat {i}" for i in range(500)], decoding, None)
        pieces = served.write(model, searches, streamed=True)
        await anext(pieces)
        await pieces.aclose()
        (other,) = await served.written(model, await served.searches(model, ["a"], decoding, None))
        assert other == model.generate("a", **decoding)
        return searches

    assert not any(search.result for search in asyncio.run(scenario())[200:])


def test_a_full_queue_says_when_to_come_back_and_still_takes_small_requests(served, gate, monkeypatch):
    monkeypatch.setattr(limits, "MOST_HELD_BYTES", 500_000)
    monkeypatch.setattr(limits, "MOST_REQUESTS", 2)

    async def scenario():
        first = await gate.holding(post(served, {"inputs": ["a"] * 120}))
        refused = [await post(served, {"inputs": ["a"] * 120})]
        small = asyncio.create_task(post(served, {"inputs": "a"}))
        await asyncio.sleep(0)
        refused.append(await post(served, {"inputs": "a"}))
        gate.opened.set()
        return [sent[0] for sent in [*await asyncio.gather(first, small), *refused]]

    starts = asyncio.run(scenario())
    assert [start["status"] for start in starts] == [200, 200, 429, 429]
    assert (b"retry-after", b"1") in starts[2]["headers"]


def test_a_short_completion_overtakes_a_request_that_could_fill_the_batch(served):
    async def scenario():
        model = served.model("writer")
        many = await served.searches(model, ["a"] * 96, {"min_new_tokens": 120, "max_new_tokens": 120}, None)
        one = await served.searches(model, ["b"], {"max_new_tokens": 1}, None)
        pieces = served.write(model, many, streamed=True)
        await anext(pieces)
        await served.written(model, one)
        assert not all(search.result for search in many)
        await pieces.aclose()

    asyncio.run(scenario())


def test_a_small_body_cannot_ask_for_a_huge_reply_or_hours_of_work(twin):
    fill = nimbert.load(twin(head="MaskedLM")).runner.task()
    with pytest.raises(limits.Refusal, match="too large for one reply"):
        costs.result_bytes(fill, ["[MASK]" * 30_000], Detail(top_k=100))
    asking = zero_shot(
        Classify(("entailment", "no")), [f"{i:500}x" * 2 for i in range(99)], "{} " * 160, several=False
    )
    assert costs.tokens(replace(asking, template="{}"), ["a"]) > [99 * 100]
    with pytest.raises(limits.Refusal, match="fewer labels"):
        costs.tokens(asking, ["a"])


def test_a_large_reply_is_held_against_the_limits_until_it_is_read(served):
    sent = asyncio.run(post(served, {"inputs": ["a"] * 1000}))
    assert len(sent) > 3
    assert len(json.loads(b"".join(message["body"] for message in sent[1:]))) == 1000
    assert all(message["held"] > 500_000 for message in sent[1:])
