"""Twice the load that the server can take: `python -m benchmarks.serving.soak [--minutes 10]`."""

import argparse
import asyncio
import base64
import json
import random
import time
from collections import Counter

import psutil
import uvloop

import nimbert
from benchmarks.serving.load import NIMBERT, answered, exchange, request, server
from benchmarks.workloads import MINILM, WORKLOADS

_TEXTS, _MOST_WORDS, _LEAVING_SHARE = 400, 400, 0.01


def _requests() -> list[tuple[bytes, list[str]]]:
    """Each with the vectors that it must get, to the bit. Lengths are log-uniform."""
    draw, words = random.Random(0), " ".join(WORKLOADS["minilm"].texts("test")).split()
    texts = [" ".join(draw.choices(words, k=round(_MOST_WORDS ** draw.random()))) for _ in range(_TEXTS)]
    vectors = dict(zip(texts, nimbert.load(MINILM).embed(texts), strict=True))
    parts = [draw.sample(texts, draw.choice((1, 1, 1, 2, 8))) for _ in range(_TEXTS)]
    return [
        (
            request("/v1/embeddings", {"input": part, "encoding_format": "base64"}),
            [base64.b64encode(vectors[text]).decode() for text in part],
        )
        for part in parts
    ]


async def soak(port: int, process: psutil.Process, minutes: int) -> None:
    requests, draw, outcomes = _requests(), random.Random(1), Counter()
    capacity = len(requests) / await answered(port, [sent for sent, _ in requests], 16)
    print(f"It takes {capacity:.0f} requests a second, and gets {2 * capacity:.0f}\n")

    async def ask(sent: bytes, expected: list[str], *, leaving: bool) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            status, body = await asyncio.wait_for(exchange(reader, writer, sent), 0.1 if leaving else None)
            crossed = status == 200 and [one["embedding"] for one in json.loads(body)["data"]] != expected
            outcomes["crossed" if crossed else status] += 1
        except TimeoutError:
            outcomes["left"] += 1
        finally:
            writer.close()

    due = started = time.monotonic()
    async with asyncio.TaskGroup() as asking:
        for minute in range(1, minutes + 1):
            while (due := due + draw.expovariate(2 * capacity)) < started + 60 * minute:
                await asyncio.sleep(due - time.monotonic())
                asking.create_task(ask(*draw.choice(requests), leaving=draw.random() < _LEAVING_SHARE))
            print(f"| {minute} | {process.memory_info().rss / 1e6:.0f} MB | {dict(outcomes)} |", flush=True)
    print(f"\nIn all: {dict(outcomes)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    minutes = parser.parse_args().minutes
    with server([*NIMBERT, MINILM]) as (port, process):
        uvloop.run(soak(port, psutil.Process(process.pid), minutes))


if __name__ == "__main__":
    main()
