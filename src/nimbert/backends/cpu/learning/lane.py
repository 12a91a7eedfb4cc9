"""The memory in which some of a batch's sequences go forwards and backwards."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nimbert.backends import dropout
from nimbert.backends.cpu.graph import Graph, span_of
from nimbert.backends.cpu.isa import InstructionSet
from nimbert.backends.cpu.kernels.attention import distances_covered
from nimbert.backends.cpu.learning.columns import SPARE_TOKENS
from nimbert.backends.cpu.learning.parameters import Parameters
from nimbert.backends.cpu.learning.passes import Passes
from nimbert.backends.cpu.schedule import Buffer
from nimbert.backends.cpu.workspace import Workspace
from nimbert.backends.ops import Floats, Weights
from nimbert.text.batch import Batch, Indexes


class Lookup(NamedTuple):
    table: str
    ids: Indexes
    gradient: Floats  # a row for each id


class Lane:
    """It has gradients of its own: number `index` of each parameter's."""

    def __init__(
        self,
        graph: Graph,
        tables: Weights,
        parameters: Parameters,
        isa: InstructionSet,
        capacity: int,
        index: int,
    ) -> None:
        self._tables, self._parameters, self._index = tables, parameters, index
        self.passes = Passes(graph, tables, parameters, isa, index)
        self._space = Workspace(self.passes, isa, capacity + SPARE_TOKENS)
        self._covered = distances_covered(graph.longest)
        self.heights: dict[str, int] = {}  # of each kind of tensor

    def forward(self, batch: Batch, first: int, last: int, team: int) -> Floats:
        """The result for these sequences, as a view."""
        passes, keys = self.passes, batch.arrays.get(dropout.ROW_KEYS)
        self._space.load(batch, first, last)
        spans = {rows: span_of(rows, batch, first, last) for rows in passes.bounds}
        self.heights = {rows: span.stop - span.start for rows, span in spans.items()}
        for node, table in passes.masks.items():
            rate = 0.0 if keys is None else node.options["dropout"]
            table[0], table.view(np.float32)[1] = dropout.threshold(rate), 1 / (1 - rate)
        if keys is not None:
            of_source = batch.source.arrays[dropout.ROW_KEYS] if batch.source else keys
            for (rows, buffer), every in zip(
                passes.row_keys.items(), (keys, keys[batch.bounds[:-1]], of_source), strict=True
            ):
                self._view(buffer, rows, 1)[:, 0] = every[spans[rows]]
        for bias, by_distance in passes.distances.items():
            by_distance[:] = self._tables[f"{bias.table}.weight"][bias.rows(self._covered)].T
        for site, steps in passes.forward:
            if site:
                self._parameters.settle(site)
            self._space.run(steps, team)
        return self._view(passes.places[passes.result], passes.result.rows, passes.result.width)

    def backward(self, gradient: Floats, team: int) -> list[Lookup]:
        passes = self.passes
        for sums in passes.distance_gradients.values():
            sums[:] = 0
        if not passes.earlier_passes[0]:
            self._parameters.vectors.gradients[self._index] = 0
        self._view(passes.result_gradient, passes.result.rows, passes.result.width)[:] = gradient
        self._space.run(passes.backward, team)
        passes.earlier_passes += 1
        found = [
            Lookup(bias.table, bias.rows(self._covered), sums.T.copy())
            for bias, sums in passes.distance_gradients.items()
        ]
        for node, buffer in passes.embedded.items():
            rows = self._view(buffer, node.rows, node.width).copy()
            for table, ids in zip(node.options["tables"], node.sources, strict=True):
                if table not in self._parameters.tied:
                    scale = node.options["scale"] if ids is node.sources[0] else 1
                    looked_up = self._view(passes.places[ids], node.rows, 1)[:, 0].astype(np.int64)
                    found.append(Lookup(table, looked_up, rows if scale == 1 else rows * scale))
        return found

    def _view(self, buffer: Buffer, rows: str, width: int) -> NDArray[Any]:
        return self._space.arrays[buffer][: self.heights[rows], :width]
