"""One batch of texts that are being written, which requests join and leave at any step."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from queue import SimpleQueue
from typing import NamedTuple

from nimbert.backends.cpu.decoding.decoder import Decoder
from nimbert.generation import loop
from nimbert.generation.search import Search
from nimbert.generation.text import Generated
from nimbert.server.metrics import Metrics

_ROWS_FOR_ANYONE = 2 * loop.MOST_ROWS // 3  # the rest are kept for requests' first texts


class Piece(NamedTuple):
    prompt: int  # which of the request's
    text: str
    result: Generated | None  # with its last piece


class _Job:
    def __init__(self, searches: Sequence[Search], *, streamed: bool) -> None:
        self.unstarted, self.streamed, self.left = deque(enumerate(searches)), streamed, False
        self.pieces, self._loop = asyncio.Queue[Piece | Exception](), asyncio.get_running_loop()

    def tell(self, news: Piece | Exception) -> None:
        if not self.left:
            self._loop.call_soon_threadsafe(self.pieces.put_nowait, news)


@dataclass
class _Text:
    job: _Job
    prompt: int
    shown: int = 0


class Scribe:
    """When a place in the batch falls free, the requests take turns to fill it."""

    def __init__(self, decoder: Callable[[], Decoder], threads: int, metrics: Metrics) -> None:
        self._decoder, self._threads, self._metrics = decoder, threads, metrics
        self._arrivals, self._jobs, self._texts = SimpleQueue[_Job](), deque[_Job](), dict[Search, _Text]()
        threading.Thread(target=self._serve, name="nimbert", daemon=True).start()

    async def write(self, searches: Sequence[Search], *, streamed: bool) -> AsyncGenerator[Piece]:
        """Unless `streamed`, each text comes as one piece. Closing the iterator stops the writing."""
        self._arrivals.put(job := _Job(searches, streamed=streamed))
        try:
            for _ in searches:
                while True:
                    if isinstance(news := await job.pieces.get(), Exception):
                        raise news
                    yield news
                    if news.result:
                        break
        finally:
            job.left = True

    def _serve(self) -> None:
        while True:
            self._jobs.append(self._arrivals.get())
            try:
                self._write_all()
            except Exception as problem:  # prompts were checked, so it is the model that failed
                for job in {*self._jobs, *(text.job for text in self._texts.values())}:
                    job.tell(problem)
                self._jobs.clear()
                self._texts.clear()

    def _write_all(self) -> None:
        decoder, waiting = self._decoder(), deque[Search]()
        with decoder.session() as session:
            lane = loop.Lane(session)
            while self._jobs or self._texts:
                self._admit(waiting)
                lane.step(waiting, loop.MOST_ROWS, loop.useful_threads(decoder, self._threads))
                for search, text in list(self._texts.items()):
                    if search.result or not text.job.left:
                        self._report(search, text)
                        continue
                    del self._texts[search]
                    if search in waiting:
                        waiting.remove(search)
                    else:
                        lane.drop(search)

    def _report(self, search: Search, text: _Text) -> None:
        if search.result:
            del self._texts[search]
            self._metrics.written.inc(len(search.result.tokens))
        new = search.settled[text.shown :] if text.job.streamed or search.result else ""
        if new or search.result:
            text.shown += len(new)
            text.job.tell(Piece(text.prompt, new, search.result))

    def _admit(self, waiting: deque[Search]) -> None:
        while not self._arrivals.empty():
            self._jobs.append(self._arrivals.get())
        rows, writing = (
            sum(one.settings.beams for one in self._texts),
            {one.job for one in self._texts.values()},
        )
        passed = 0
        while passed < len(self._jobs) and rows < loop.MOST_ROWS:
            if (job := self._jobs.popleft()).left or not job.unstarted:
                continue
            self._jobs.append(job)
            if job in writing and rows >= _ROWS_FOR_ANYONE:
                passed += 1
                continue
            prompt, search = job.unstarted.popleft()
            self._texts[search] = _Text(job, prompt)
            waiting.appendleft(search)
            writing.add(job)
            rows += search.settings.beams
