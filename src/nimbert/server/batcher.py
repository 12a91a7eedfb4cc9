"""Packing the texts of concurrent requests together, each request getting its turn."""

import asyncio
import math
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nimbert.runtime.runner import Runner
from nimbert.server import costs
from nimbert.server.metrics import Metrics
from nimbert.tasks.task import Detail, Task
from nimbert.text.batch import bounds_of
from nimbert.text.tokenizer import Text
from nimbert.text.windows import Long

BATCH_TOKENS = 400  # two of the engine's chunks
_LANE_LIMITS = (1024, 16_384)  # for the tokens in a request's longest text
_JOBS_LOOKED_AT = 64


class Work(NamedTuple):
    """Texts can share a batch if all this is the same. Without `detail`, results are the head's outputs."""

    runner: Runner
    task: Task
    detail: Detail | None
    long: Long | None


@dataclass
class Done:
    results: list[Any]
    tokens: int = 0


class _Job:
    def __init__(self, work: Work, texts: Sequence[Text], counts: Sequence[int], workers: int) -> None:
        self.work, self.texts, self.done = work, texts, Done([None] * len(texts))
        self.bounds: list[int] = bounds_of(counts).tolist()
        self.taken = self.answered = 0  # texts
        self.future: asyncio.Future[Done] = asyncio.get_running_loop().create_future()
        # As many equal shares for each worker, so that they finish together.
        tokens = self.bounds[-1]
        rounds = math.ceil(tokens / (workers * BATCH_TOKENS))
        self._share = tokens / (workers * rounds) if tokens > BATCH_TOKENS else BATCH_TOKENS

    def next_end(self) -> int:
        """Of the texts that begin in the same share as the next one."""
        shares = self.bounds[self.taken] // self._share + 1
        return bisect_left(self.bounds, shares * self._share, self.taken + 1, len(self.texts))


class _Part(NamedTuple):
    job: _Job
    first: int
    last: int


class Batcher:
    """It never waits to fill a batch: what arrives while the workers are busy goes into the next.

    A text cannot be interrupted, so long ones, and very long ones, have lanes of their own.
    """

    def __init__(self, threads: int, metrics: Metrics) -> None:
        self._lanes = [_Lane(workers, metrics) for workers in (threads, 1, 1)]

    async def run(self, work: Work, texts: Sequence[Text]) -> Done:
        """If the caller is cancelled, the texts that have not started never do."""
        if not texts:
            return Done([])
        counts = costs.tokens(work.task, texts)
        lane = self._lanes[bisect_left(_LANE_LIMITS, max(counts))]
        lane.add(job := _Job(work, texts, counts, lane.workers))
        return await job.future


class _Lane:
    """Under load each worker has a core and a batch to itself, so none waits for another."""

    def __init__(self, workers: int, metrics: Metrics) -> None:
        self.workers, self._metrics, self._busy = workers, metrics, 0
        self._waiting, self._changed = deque[_Job](), threading.Condition()
        for _ in range(workers):
            threading.Thread(target=self._serve, name="nimbert", daemon=True).start()

    def add(self, job: _Job) -> None:
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()

    def _serve(self) -> None:
        while True:
            with self._changed:
                parts = self._changed.wait_for(self._pack)
                alone = self.workers == 1 or not (self._busy or self._waiting)
                self._busy += 1
                if self._waiting:
                    self._changed.notify()
            self._run(parts, None if alone else 1)
            with self._changed:
                self._busy -= 1

    def _pack(self) -> list[_Part]:
        """The oldest job, and those that can share its batch. One with texts left goes to the back."""
        waiting = self._waiting
        while waiting and waiting[0].future.done():
            waiting.popleft()
        parts, left = list[_Part](), BATCH_TOKENS
        for job in [job for job in islice(waiting, _JOBS_LOOKED_AT) if job.work == waiting[0].work]:
            last = job.next_end()
            if (left := left - job.bounds[last] + job.bounds[job.taken]) < 0 and parts:
                break
            waiting.remove(job)
            if not job.future.done():
                parts.append(_Part(job, job.taken, last))
                job.taken = last
                if last < len(job.texts):
                    waiting.append(job)
        return parts

    def _run(self, parts: list[_Part], threads: int | None) -> None:
        texts, job = [text for job, first, last in parts for text in job.texts[first:last]], parts[0].job
        try:
            news = partial(_deliver, parts, *self._results(job.work, texts, threads))
        except Exception as problem:
            if len(parts) > 1:  # to find whose fault it was
                for part in parts:
                    self._run([part], threads)
                return
            news = partial(_fail, job, problem)
        with suppress(RuntimeError):  # the server has stopped
            job.future.get_loop().call_soon_threadsafe(news)

    def _results(self, work: Work, texts: list[Text], threads: int | None) -> tuple[list[Any], list[int]]:
        """Each text's result, and roughly its tokens where it is read as several."""
        results, tokens = list[Any](), list[int]()
        for outputs in work.runner.outputs(work.task, texts, work.long, threads=threads):
            results.extend(outputs.values if work.detail is None else work.task.decode(outputs, work.detail))
            tokens += np.resize(outputs.encoded.token_counts, len(outputs.texts)).tolist()
            self._metrics.long.inc(outputs.encoded.long)
            self._metrics.batches.observe(outputs.encoded.windows.rows)
        return results, tokens


def _deliver(parts: list[_Part], results: list[Any], tokens: list[int]) -> None:
    end = 0
    for job, first, last in parts:
        start, end = end, end + last - first
        job.done.results[first:last] = results[start:end]
        job.done.tokens += sum(tokens[start:end])
        job.answered += last - first
        if job.answered == len(job.texts) and not job.future.done():
            job.future.set_result(job.done)


def _fail(job: _Job, problem: Exception) -> None:
    if not job.future.done():
        job.future.set_exception(problem)
