"""Packing the texts of concurrent requests together, each request getting its turn."""

import asyncio
import threading
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from nimbert.runtime.runner import Runner
from nimbert.server import costs
from nimbert.server.metrics import Metrics
from nimbert.tasks.task import Detail, Task
from nimbert.text.batch import bounds_of
from nimbert.text.tokenizer import Text
from nimbert.text.windows import Long

_LANE_LIMITS = (1, 16)  # for a request's longest text, in batches


class Work(NamedTuple):
    """Texts can share a batch if all this is the same. Without `detail`, results are the head's outputs."""

    runner: Runner
    task: Task
    detail: Detail | None
    long: Long | None


@dataclass
class Done:
    results: list[Any] = field(default_factory=list)
    tokens: int = 0


class _Job:
    def __init__(self, work: Work, texts: Sequence[Text], counts: Sequence[int]) -> None:
        self.work, self.texts, self.bounds, self.done = work, texts, bounds_of(counts).tolist(), Done()
        self.future: asyncio.Future[Done] = asyncio.get_running_loop().create_future()
        self.problem: Exception | None = None

    @property
    def cost_left(self) -> int:
        return int(self.bounds[-1] - self.bounds[len(self.done.results)])

    def next_texts(self, budget: float) -> tuple[Sequence[Text], int]:
        """At least one, and their cost."""
        first = len(self.done.results)
        last = max(first + 1, bisect_right(self.bounds, self.bounds[first] + budget) - 1)
        return self.texts[first:last], self.bounds[last] - self.bounds[first]


class Batcher:
    """It never waits to fill a batch: what arrives while one runs goes into the next.

    A text cannot be interrupted, so long ones, and very long ones, have threads of their own.
    """

    def __init__(self, budget: int, metrics: Metrics) -> None:
        self.budget, self._metrics = budget, metrics
        self._arrivals = [SimpleQueue[_Job]() for _ in range(len(_LANE_LIMITS) + 1)]
        for arrivals in self._arrivals:
            threading.Thread(target=self._serve, args=[arrivals], name="nimbert", daemon=True).start()

    async def run(self, work: Work, texts: Sequence[Text]) -> Done:
        """If the caller is cancelled, the texts that have not started never do."""
        if not texts:
            return Done()
        counts = costs.tokens(work.task, texts)
        lane = bisect_left(_LANE_LIMITS, max(counts) / self.budget)
        self._arrivals[lane].put(job := _Job(work, texts, counts))
        return await job.future

    def _serve(self, arrivals: SimpleQueue[_Job]) -> None:
        waiting = deque[_Job]()
        while True:
            while not (waiting and arrivals.empty()):
                waiting.append(arrivals.get())
            waiting = self._round(deque(job for job in waiting if not job.future.cancelled()))

    def _round(self, waiting: deque[_Job]) -> deque[_Job]:
        """Run a batch, and return the jobs that then wait. Those that had a turn go to the back."""
        if not waiting:
            return waiting
        parts = self._pack([job for job in waiting if job.work == waiting[0].work])
        self._run(parts)
        over = [job for job in parts if job.problem or len(job.done.results) == len(job.texts)]
        if over:
            over[0].future.get_loop().call_soon_threadsafe(_settle, over)
        return deque([job for job in waiting if job not in parts] + [job for job in parts if job not in over])

    def _pack(self, jobs: list[_Job]) -> dict[_Job, Sequence[Text]]:
        """The oldest jobs that have room for a text. They share the budget evenly, as far as they need."""
        firsts = bounds_of([job.next_texts(0)[1] for job in jobs])
        chosen = jobs[: max(1, int(firsts.searchsorted(self.budget, "right")) - 1)]
        parts, left = {job: job.texts for job in chosen}, self.budget
        for place, job in enumerate(sorted(chosen, key=lambda job: job.cost_left)):
            parts[job], cost = job.next_texts(left / (len(chosen) - place))
            left -= cost
        return parts

    def _run(self, parts: dict[_Job, Sequence[Text]]) -> None:
        try:
            results, tokens = self._results(
                next(iter(parts)).work, [text for part in parts.values() for text in part]
            )
        except Exception as problem:
            for job, part in parts.items():
                if len(parts) == 1:
                    job.problem = problem
                else:  # to find whose fault it was
                    self._run({job: part})
            return
        first = 0
        for job, part in parts.items():
            job.done.results += results[first : first + len(part)]
            job.done.tokens += sum(tokens[first : first + len(part)])
            first += len(part)

    def _results(self, work: Work, texts: list[Text]) -> tuple[list[Any], list[int]]:
        """Each text's result, and roughly its tokens where it is read as several."""
        results, tokens = list[Any](), list[int]()
        for outputs in work.runner.outputs(work.task, texts, work.long):
            results.extend(outputs.values if work.detail is None else work.task.decode(outputs, work.detail))
            tokens += np.resize(outputs.encoded.token_counts, len(outputs.texts)).tolist()
            self._metrics.long.inc(outputs.encoded.long)
            self._metrics.batches.observe(outputs.encoded.windows.rows)
        return results, tokens


def _settle(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future.cancelled():
            continue
        if job.problem:
            job.future.set_exception(job.problem)
        else:
            job.future.set_result(job.done)
