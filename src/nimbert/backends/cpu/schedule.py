"""A list of kernel calls, and the buffers that they pass their results in."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.cpu import jit
from nimbert.backends.cpu.graph import Graph, Node, Rows
from nimbert.backends.cpu.kernels.attention import distances_covered
from nimbert.backends.cpu.kernels.layout import stride
from nimbert.backends.cpu.kernels.moves import Columns, Gather
from nimbert.backends.cpu.kernels.rows import Embed, Multiply, Pool, Rotate
from nimbert.backends.cpu.kernels.scores import Surprise
from nimbert.backends.ops import Distances, Floats, Weights, turns


@dataclass(frozen=True, eq=False)
class Buffer:
    """A region of every workspace, with 32-bit `words` for each row or, as scratch, for each thread."""

    dtype: type
    words: int
    scratch: bool = False


Argument = Buffer | NDArray[Any] | None


@dataclass(frozen=True)
class Step:
    kernel: jit.Kernel
    arguments: tuple[Argument, ...]


class Schedule:
    """Each operation has a method, here or in a subclass. Buffers are reused, unless `kept`."""

    def __init__(self, graph: Graph, weights: Weights, kept: Iterable[Node]) -> None:
        self.steps: list[Step] = []
        self.buffers: list[Buffer] = []
        self.places: dict[Node, Buffer] = {}
        self._graph, self._weights = graph, weights
        self._free: dict[tuple[type, int], list[Buffer]] = defaultdict(list)
        self._scratch: dict[int, Buffer] = {}
        self._last_reader = {source: node for node in graph.nodes for source in node.sources}
        for node in kept:
            self._last_reader.pop(node, None)
        self.bounds: dict[Rows, Buffer] = {rows: self._take(np.int32, 1) for rows in get_args(Rows)}
        self.inputs = [node for node in graph.nodes if node.operation == "input"]
        self.distances: dict[Distances, Floats] = {}
        self._operations = [node for node in graph.nodes if node.operation != "input"]
        for node in self.inputs:
            self._place(node)

    def _lower(self) -> None:
        for node in self._operations:
            getattr(self, f"_{node.operation}")(node)
            for source in dict.fromkeys(node.sources):
                if self._last_reader.get(source) is node and self.places[source] is not self.places.get(node):
                    self._release(self.places[source])

    def _take(self, dtype: type, words: int) -> Buffer:
        """The buffer freed last, which is the likeliest to be in cache, or else a new one."""
        if self._free[dtype, words]:
            return self._free[dtype, words].pop()
        self.buffers.append(Buffer(dtype, words))
        return self.buffers[-1]

    def _release(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            self._free[buffer.dtype, buffer.words].append(buffer)

    def _place(self, node: Node, over: Node | None = None) -> Buffer:
        """Find room for a result: in the place of `over`, if nothing later reads that."""
        if over is not None and self._last_reader.get(over) is node:
            self.places[node] = self.places[over]
        else:
            self.places[node] = (
                self._take(np.float32, stride(node.width)) if node.width else self._take(np.int32, 1)
            )
        return self.places[node]

    def _scratch_of(self, words: int) -> Buffer:
        if words not in self._scratch:
            self._scratch[words] = Buffer(np.float32, words, scratch=True)
            self.buffers.append(self._scratch[words])
        return self._scratch[words]

    def _call(self, kernel: jit.Kernel, rows_of: Node, *arguments: Argument) -> None:
        self.steps.append(Step(kernel, (self.bounds[rows_of.rows], *arguments)))

    def _weight(self, name: str) -> NDArray[np.float32]:
        return np.ascontiguousarray(self._weights[name], np.float32)

    def _table(self, name: str) -> Floats:
        """Its rows may be padded."""
        return self._weight(f"{name}.weight")

    def _biases(self, bias: Distances | None) -> Floats | None:
        """For each head, what to add at each distance."""
        if bias and bias not in self.distances:
            rows = bias.rows(distances_covered(self._graph.longest))
            self.distances[bias] = np.ascontiguousarray(self._table(bias.table)[rows].T)
        return self.distances[bias] if bias else None

    def _embed(self, node: Node) -> None:
        tables = list(map(self._table, node.options["tables"]))
        lookups = [
            a for ids, table in zip(node.sources, tables, strict=True) for a in (self.places[ids], table)
        ]
        self._call(
            Embed(node.width, tuple(table.shape for table in tables), node.options["scale"]),
            node,
            self._place(node),
            *lookups,
        )

    def _multiply(self, node: Node) -> None:
        x, gate = node.sources
        self._call(Multiply(node.width), node, self.places[x], self.places[gate], self._place(node, over=x))

    def _rotate(self, node: Node) -> None:
        x = node.sources[0]
        self._turn(node, self.places[x], self._place(node, over=x), back=False)

    def _turn(self, node: Node, x: Buffer, out: Buffer, *, back: bool) -> None:
        rotation = node.options["rotation"]
        kernel = Rotate(node.width, rotation.head_width, rotation.positions, back)
        self._call(kernel, node, self.places[node.sources[1]], turns(rotation), x, out)

    def _surprise(self, node: Node) -> None:
        logits, ids = node.sources
        self._call(Surprise(logits.width), node, self.places[logits], self.places[ids], self._place(node))

    def _gather(self, node: Node) -> None:
        x, places = node.sources
        self._call(
            Gather(x.width), node, self.bounds[x.rows], self.places[places], self.places[x], self._place(node)
        )

    def _join(self, node: Node) -> None:
        whole = self._place(node)
        for x, first in zip(node.sources, (0, node.sources[0].width), strict=True):
            self._call(Columns(x.width, node.width, first, inward=True), node, self.places[x], whole)

    def _pool(self, node: Node) -> None:
        (x,) = node.sources
        self._call(Pool(x.width, node.options["how"]), x, self.places[x], self._place(node))
