"""A recorded model, ready to take steps."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from nimbert.backends.cpu import jit, threads
from nimbert.backends.cpu.decoding.cache import Cache, Lease
from nimbert.backends.cpu.decoding.lowering import StepLowering
from nimbert.backends.cpu.graph import SLOTS, SOURCE_END, SOURCE_SLOT, Graph
from nimbert.backends.cpu.isa import InstructionSet
from nimbert.backends.cpu.packing import Conditioning, Packer
from nimbert.backends.cpu.program import CHUNK_ROWS
from nimbert.backends.cpu.workspace import Workspace
from nimbert.text.batch import SOURCE

Place = tuple[int, int]  # a token's slot and its position
NOWHERE: Place = (0, -1)  # before a first token
_ONE_ROW = np.array([1, 0, 1], np.int32)


class Step:
    """The tokens that go through the model together, in runs. Each run of a text gets a row of logits."""

    def __init__(self) -> None:
        self.arrays: dict[str, list[int]] = defaultdict(list)
        self.bounds = {"": [0], SOURCE: [0]}

    @property
    def runs(self) -> int:
        return len(self.bounds[""]) - 1

    @property
    def size(self) -> int:
        return max(self.bounds[""][-1], self.bounds[SOURCE][-1])

    def add(self, tokens: Sequence[int], slots: Sequence[int], after: Place, source: Place | None) -> Place:
        """Return the last token's place. `source` is that of the last of the text's source."""
        if source:
            self.arrays[SOURCE_SLOT] += [source[0]] * len(tokens)
            self.arrays[SOURCE_END] += [source[1]] * len(tokens)
        return self._add("", tokens, slots, after)

    def add_source(self, tokens: Sequence[int], slots: Sequence[int]) -> Place:
        return self._add(SOURCE, tokens, slots, NOWHERE)

    def _add(self, side: str, tokens: Sequence[int], slots: Sequence[int], after: Place) -> Place:
        arrays, last = self.arrays, after[1] + len(tokens)
        arrays[side + "tokens"] += tokens
        arrays[side + "positions"] += range(after[1] + 1, last + 1)
        arrays[side + SLOTS] += slots
        arrays[side + "previous"] += (after[0], *slots[:-1])
        self.bounds[side].append(self.bounds[side][-1] + len(tokens))
        return slots[-1], last


class Session:
    """A cache, and the memory for steps of up to `capacity` tokens. It is for one thread to call.

    After a step, each run has a row of `logits`, its best `tokens` with their `values`, and its log-`total`.
    """

    def __init__(self, lowering: StepLowering, isa: InstructionSet, capacity: int) -> None:
        self.capacity, self._lowering, self._isa = capacity, lowering, isa
        self._space = space = Workspace(lowering, isa, capacity)
        self._inputs = [(node.name, space.arrays[lowering.places[node]][:, 0]) for node in lowering.inputs]
        self.logits = space.arrays[lowering.places[lowering.logits]][:, : lowering.logits.width]
        self._count, *self._found = (space.arrays[buffer] for buffer in (lowering.count, *lowering.found))
        self.tokens, self.values, self.totals = list[list[int]](), list[list[float]](), list[float]()
        self._use(Cache(lowering.layout))

    def lease(self, slots: int, *, alone: bool) -> Lease | None:
        """A text that is `alone` always gets its slots."""
        if (lease := self._cache.lease(slots)) or not alone:
            return lease
        self._use(Cache(self._lowering.layout, slots))
        return self._cache.lease(slots)

    def take(self, step: Step, best: int, thread_count: int) -> None:
        arrays, has_sources = step.arrays, len(step.bounds[SOURCE]) > 1
        for name, buffer in self._inputs:
            buffer[: len(arrays[name])] = arrays[name]
        for side, rows in (("", "rows"), (SOURCE, "source"))[: 1 + has_sources]:
            self._cache.previous[arrays[side + SLOTS]] = arrays[side + "previous"]
            self._space.delimit(rows, step.bounds[side])
        self._count[0] = best
        self._space.run(
            range(0 if has_sources else self._lowering.source_steps, len(self._lowering.steps)), thread_count
        )
        self.tokens, self.values = (found[: step.runs, :best].tolist() for found in self._found[:2])
        self.totals = self._found[2][: step.runs, 0].tolist()

    def rank_again(self, row: int) -> None:
        """After its logits were changed."""
        tokens, values, total = (found[row] for found in self._found)
        jit.run(
            self._lowering.best, self._isa, _ONE_ROW, self._count, self.logits[row], tokens, values, total
        )
        best = len(self.tokens[row])
        self.tokens[row], self.values[row], self.totals[row] = (
            tokens[:best].tolist(),
            values[:best].tolist(),
            total.item(),
        )

    def _use(self, cache: Cache) -> None:
        self._cache = cache
        self._space.arrays[self._lowering.addresses][0].view(np.int64)[:] = (
            cache.values.ctypes.data,
            cache.previous.ctypes.data,
        )


class Decoder:
    """Safe to use from many threads at once."""

    def __init__(self, graph: Graph, packer: Packer, int8: Mapping[str, Conditioning]) -> None:
        self.graph, self._isa, self._lowering = graph, packer.isa, StepLowering(graph, packer, int8)
        self._idle = deque[Session](maxlen=threads.available())

    @contextmanager
    def session(self) -> Iterator[Session]:
        """It is used again only if the block ends well, which leaves no lease open."""
        session = threads.take(self._idle) or Session(
            self._lowering, self._isa, self.graph.longest + CHUNK_ROWS
        )
        yield session
        self._idle.append(session)
