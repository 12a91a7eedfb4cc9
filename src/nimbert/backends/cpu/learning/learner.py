"""A recorded model that can be run forwards and backwards, and updated."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nimbert.backends import dropout
from nimbert.backends.cpu import isa
from nimbert.backends.cpu.graph import record, span_of
from nimbert.backends.cpu.kernels.attention import distances_covered
from nimbert.backends.cpu.learning.adamw import Update
from nimbert.backends.cpu.learning.columns import SPARE_TOKENS
from nimbert.backends.cpu.learning.parameters import Parameters
from nimbert.backends.cpu.learning.passes import Passes
from nimbert.backends.cpu.packing import Conditioning
from nimbert.backends.cpu.schedule import Buffer
from nimbert.backends.cpu.workspace import Workspace
from nimbert.backends.ops import Floats, Forward, Weights
from nimbert.text.batch import Batch, Indexes


class Lookup(NamedTuple):
    table: str
    ids: Indexes
    gradient: Floats  # a row for each id


class Learner:
    """It holds the activations of one batch, of up to `capacity` rows, and is for one thread to call.

    It copies the `initial` weights that it trains. Tables that are not tied it reads in place.
    """

    def __init__(self, forward: Forward, initial: Weights, longest: int, capacity: int, threads: int) -> None:
        instructions = isa.chosen()
        self._graph = record(forward, initial, longest, training=True)
        self._capacity, self._threads = capacity, threads
        self._parameters = Parameters(self._graph, initial, instructions, threads)
        self._passes = Passes(self._graph, initial, self._parameters, instructions)
        self._space = Workspace(self._passes, instructions, capacity + SPARE_TOKENS)
        self._tables, self._heights = initial, dict[str, int]()
        self._covered = distances_covered(longest)
        self._measured = True
        self.batch: Batch | None = None  # whose activations are held

    @property
    def weights(self) -> dict[str, Floats]:
        return {name: p.plain(p.weight) for name, p in self._settled.named.items()}

    def gradients(self) -> Iterator[tuple[str, Floats]]:
        """Copies in fp32, one at a time."""
        return ((name, p.plain(p.gradient).astype(np.float32)) for name, p in self._settled.named.items())

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """What, beside the weights, later steps depend on. After writing to either, call `pack`."""
        state = {f"moments/{name}": p.plain(p.moments) for name, p in self._settled.named.items()}
        for name, site in self._parameters.sites.items():
            state |= {f"centres/{name}": site.conditioning.centre, f"gains/{name}": site.conditioning.gain}
        return state

    @property
    def _settled(self) -> Parameters:
        self._parameters.settle()
        return self._parameters

    def pack(self) -> None:
        self._settled.pack()
        self._parameters.settle()
        self.batch = None

    def forward(self, batch: Batch) -> Floats:
        if not (
            0 < batch.sizes.sum() <= self._capacity
            and 0 < batch.lengths.min() <= batch.sizes.max() <= self._graph.longest
        ):
            raise ValueError("the batch does not fit the workspace")
        passes, keys = self._passes, batch.arrays.get(dropout.ROW_KEYS)
        self._space.load(batch, 0, len(batch))
        self.batch, self._heights = (
            batch,
            {rows: span_of(rows, batch, 0, len(batch)).stop for rows in passes.bounds},
        )
        for node, table in passes.masks.items():
            rate = 0.0 if keys is None else node.options["dropout"]
            table[0], table.view(np.float32)[1] = dropout.threshold(rate), 1 / (1 - rate)
        if keys is not None:
            self._view(passes.row_keys["rows"], "rows", 1)[:, 0] = keys
            self._view(passes.row_keys["sequences"], "sequences", 1)[:, 0] = keys[batch.bounds[:-1]]
            if batch.source:
                self._view(passes.row_keys["source"], "source", 1)[:, 0] = batch.source.arrays[
                    dropout.ROW_KEYS
                ]
        for bias, by_distance in passes.distances.items():
            by_distance[:] = self._tables[f"{bias.table}.weight"][bias.rows(self._covered)].T
        for site, steps in passes.forward:
            if site:
                self._parameters.settle(site)
            self._space.run(steps, self._threads)
        return self._view(passes.places[passes.result], passes.result.rows, passes.result.width).copy()

    def backward(self, gradient: Floats) -> list[Lookup]:
        """Add to the weights' gradients, and return those of what was looked up in the caller's tables."""
        passes, self.batch = self._passes, None  # the pass overwrites activations
        for sums in passes.distance_gradients.values():
            sums[:] = 0
        if not passes.earlier_passes[0]:
            self._parameters.vectors.gradient[:] = 0
        self._view(passes.result_gradient, passes.result.rows, passes.result.width)[:] = gradient
        self._space.run(passes.backward, self._threads)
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

    def all_gradients(self) -> tuple[Floats, NDArray[np.int16]]:
        """Flat arrays for the caller to change: the vectors', and the bits of the matrices' in bfloat16."""
        vectors, matrices = self._settled.vectors.gradient, self._settled.matrices.gradient.view(np.int16)
        if not self._passes.earlier_passes[0]:
            vectors[:], matrices[:] = 0, 0
        self._measured = False
        return vectors, matrices

    def gradient_norm(self) -> float:
        if self._measured and not self._passes.earlier_passes[0]:
            self.all_gradients()  # a step without targets must not reuse the last one's
        if self._measured:
            squares = [*self._passes.squares, np.square(self._parameters.vectors.gradient)]
        else:
            squares = [np.einsum("...i,...i", rows, rows).ravel() for _, rows in self.gradients()]
        return math.sqrt(abs(np.concatenate(squares).sum(dtype=np.float64)))

    def update(self, update: Update) -> None:
        """Helpers go on with it in the background. Views of the weights must be fetched anew."""
        self._parameters.update(update)
        self._passes.earlier_passes[0], self._measured, self.batch = 0, True, None

    def recalibrate(self) -> None:
        """Condition every site for the activations of the last forward pass."""
        weights = self.weights
        for name, site in self._parameters.sites.items():
            x = self._graph.sites[name][0].sources[0]
            mean, square = site.sums[:, : x.width].astype(np.float64) / self._heights[x.rows]
            matrices = [weights[f"{layer}.weight"] for layer in site.layers]
            fresh = Conditioning.balancing(mean, np.sqrt(np.maximum(square - mean**2, 0)), matrices)
            site.conditioning.centre[:], site.conditioning.gain[:] = fresh.centre, fresh.gain
        self.pack()

    def _view(self, buffer: Buffer, rows: str, width: int) -> NDArray[Any]:
        return self._space.arrays[buffer][: self._heights[rows], :width]
