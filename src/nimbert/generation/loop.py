"""The decoding loop. Texts that are finished leave the batch, and waiting ones join it."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial

from nimbert.backends.cpu.decoding.best import MOST_BEST
from nimbert.backends.cpu.decoding.decoder import Decoder, Session, Step
from nimbert.backends.cpu.threads import SharedWork, take
from nimbert.errors import NimbertError
from nimbert.generation.search import Search
from nimbert.generation.text import Generated

MOST_ROWS = 96  # of logits in a step: enough to pay for reading the weights
_FEWEST_ROWS = 32  # with fewer for each thread, they do better to share the weights than the texts
_FREE_ROWS = 6  # up to so many take no longer than the weights do to come from memory
_STEPS_IN_A_ROUND = 24


class Lane:
    """A batch of texts, on one thread or on a team."""

    def __init__(self, session: Session) -> None:
        self._session, self.running = session, list[Search]()

    @property
    def rows(self) -> int:
        return sum(search.settings.beams for search in self.running)

    def step(self, waiting: deque[Search], most_rows: int, threads: int) -> None:
        """Texts join from the right of `waiting`, which other lanes may share."""
        session, step = self._session, Step()
        for search in self.running:
            search.feed(step, max(0, _FREE_ROWS // len(self.running) - 1))
        while self.rows < most_rows and (joining := take(waiting)):
            if joining.size > session.capacity:
                raise ValueError("the text does not fit a step")
            fits = step.size + joining.size <= session.capacity
            if not (lease := session.lease(joining.slots, alone=not self.running) if fits else None):
                waiting.append(joining)
                break
            joining.start(step, lease)
            self.running.append(joining)
        if not self.running:
            return
        best = max(search.settings.best_of_row for search in self.running)
        session.take(step, min(MOST_BEST, best), threads)
        if not all(math.isfinite(values[0]) for values in session.values):
            raise NimbertError("the model gives results that are not finite: its weights are broken")
        for search in self.running:
            search.choose(session)
            if search.result:
                search.lease.end()
        self.running = [search for search in self.running if not search.result]

    def drop(self, search: Search) -> None:
        """Give up a text that is running."""
        self.running.remove(search)
        search.lease.end()


def results(decoder: Decoder, searches: Iterable[Search], threads: int) -> Iterator[Generated]:
    """In order. Many texts get a lane for each thread, and a few get one lane with a team."""
    threads, unread = useful_threads(decoder, threads), iter(searches)
    waiting, unreported, read_ahead = deque[Search](), deque[Search](), 3 * MOST_ROWS * threads
    with ExitStack() as sessions:
        lanes = [Lane(sessions.enter_context(decoder.session()))]
        while True:
            rows = sum(search.settings.beams for search in waiting)
            while rows < read_ahead and (search := next(unread, None)):
                waiting.appendleft(search)
                unreported.append(search)
                rows += search.settings.beams
            if not unreported:
                return
            more = rows >= read_ahead
            rows += sum(lane.rows for lane in lanes)
            while len(lanes) < threads and rows >= _FEWEST_ROWS * threads:
                lanes.append(Lane(sessions.enter_context(decoder.session())))
            busy = [lane for lane in lanes if lane.running or waiting]
            _round(busy, waiting, min(MOST_ROWS, -(-rows // len(busy))), threads, more=more)
            while unreported and (result := unreported[0].result):
                unreported.popleft()
                yield result


def pieces(decoder: Decoder, search: Search, threads: int) -> Iterator[str]:
    """One text, as it becomes certain."""
    shown, waiting = 0, deque([search])
    with decoder.session() as session:
        lane = Lane(session)
        while not search.result:
            lane.step(waiting, 1, useful_threads(decoder, threads))
            if piece := search.settled[shown:]:
                shown += len(piece)
                yield piece


def _round(lanes: list[Lane], waiting: deque[Search], most_rows: int, threads: int, *, more: bool) -> None:
    """It ends when any lane has taken its steps or run out of texts, or when `more` should be read."""
    over = False

    def work(lane: Lane) -> None:
        nonlocal over
        try:
            for _ in range(_STEPS_IN_A_ROUND):
                lane.step(waiting, most_rows, threads if len(lanes) == 1 else 1)
                if over or not (lane.running or waiting) or (more and len(waiting) < len(lane.running)):
                    return
        finally:
            over = True

    shared = SharedWork([partial(work, lane) for lane in lanes])
    shared.offer(threads if len(lanes) > 1 else 1)
    shared.finish()


def useful_threads(decoder: Decoder, threads: int) -> int:
    return threads if decoder.graph.worth_sharing else 1
