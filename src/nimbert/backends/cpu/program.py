"""A recorded model, ready to run on batches."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain

import numpy as np

from nimbert.backends.cpu import threads
from nimbert.backends.cpu.graph import Graph, span_of
from nimbert.backends.cpu.kernels.replay import LARGEST_TEAM
from nimbert.backends.cpu.lowering import Lowering
from nimbert.backends.cpu.packing import Conditioning, Packer
from nimbert.backends.cpu.workspace import Workspace
from nimbert.backends.ops import Floats
from nimbert.memory import round_up
from nimbert.text.batch import Batch, even_parts

CHUNK_ROWS = 192  # enough to pay for reading the weights; few enough to stay in cache
_FEWEST_ROWS = 96  # with fewer for each thread, they do better to share the weights than the rows
_USUAL_LONGEST = 1024  # a workspace grows for a longer sequence only when one comes
Outputs = dict[str, Floats]


class Program:
    """Safe to run from many threads at once."""

    def __init__(self, graph: Graph, packer: Packer, int8: Mapping[str, Conditioning]) -> None:
        self.graph = graph
        self._isa = packer.isa
        self._lowering = Lowering(graph, packer, int8)
        self._idle = deque[Workspace](
            maxlen=threads.available() + 2
        )  # a burst of callers leaves no more behind
        self._idle.append(self._workspace(0))
        self._attends = any(node.operation == "attention" for node in graph.nodes)

    def run(self, batch: Batch, thread_count: int = 1) -> Outputs:
        """The graph's outputs by name, each with a row for every row, or every sequence, of the batch."""
        (outputs,) = self.stream([batch], thread_count)
        return outputs

    def stream(self, batches: Iterable[Batch], thread_count: int) -> Iterator[Outputs]:
        """`run` on each batch. Helpers keep a batch ahead, so they work while the caller reads and writes."""
        begun: deque[tuple[threads.SharedWork, Outputs]] = deque()
        try:
            for batch in chain(batches, [None]):
                if batch is not None:
                    work, outputs, helped = self._plan(batch, thread_count)
                    begun.append((work, outputs))
                    work.offer(thread_count if helped else 1)
                while len(begun) > (batch is not None):
                    begun[0][0].finish()
                    yield begun.popleft()[1]
        finally:
            for work, _ in begun:  # after Ctrl-C, the helpers stop too
                work.cancel()

    def _plan(self, batch: Batch, thread_count: int) -> tuple[threads.SharedWork, Outputs, bool]:
        """Many chunks get a thread each. With too few for that, each gets a team."""
        sizes = batch.sizes.tolist()
        if sizes and (min(batch.lengths.tolist()) < 1 or (self._attends and max(sizes) > self.graph.longest)):
            raise ValueError(f"sequences must have from 1 to {self.graph.longest} rows")
        outputs = {
            name: np.empty((span_of(node.rows, batch, 0, len(batch)).stop, node.width), np.float32)
            for name, node in self.graph.outputs.items()
        }
        chunks = _chunks(batch, thread_count)
        few = len(chunks) == 1 or len(chunks) < thread_count <= LARGEST_TEAM
        team = thread_count if few and self.graph.worth_sharing else 1
        pieces = [partial(self._run_chunk, batch, *chunk, outputs, team) for chunk in chunks]
        return threads.SharedWork(pieces), outputs, not few

    def _run_chunk(self, batch: Batch, first: int, last: int, outputs: Outputs, thread_count: int) -> None:
        space = self._workspace(sum(batch.sizes[first:last].tolist()))
        space.load(batch, first, last)
        space.run(range(len(self._lowering.steps)), thread_count)
        for name, node in self.graph.outputs.items():
            target = outputs[name][span_of(node.rows, batch, first, last)]
            target[:] = space.arrays[self._lowering.places[node]][: len(target), : node.width]
        self._idle.append(space)

    def _workspace(self, rows: int) -> Workspace:
        space = threads.take(self._idle)
        if space is None or space.capacity < rows:
            space = Workspace(
                self._lowering, self._isa, max(rows, CHUNK_ROWS + min(self.graph.longest, _USUAL_LONGEST))
            )
        return space


def _chunks(batch: Batch, thread_count: int) -> list[tuple[int, int]]:
    """The same number for each thread."""
    rows = batch.rows if batch.source is None else int(batch.sizes.sum())
    return even_parts(batch, min(round_up(-(-rows // CHUNK_ROWS), thread_count), rows // _FEWEST_ROWS))
