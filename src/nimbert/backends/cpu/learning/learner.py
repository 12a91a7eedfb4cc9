"""A recorded model that can be run forwards and backwards, and updated."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.cpu import isa
from nimbert.backends.cpu.graph import RESULT, record, span_of
from nimbert.backends.cpu.kernels.replay import LARGEST_TEAM
from nimbert.backends.cpu.learning.adamw import Update
from nimbert.backends.cpu.learning.lane import Lane, Lookup
from nimbert.backends.cpu.learning.parameters import Parameters
from nimbert.backends.cpu.packing import Conditioning
from nimbert.backends.cpu.threads import SharedWork
from nimbert.backends.ops import Floats, Forward, Weights
from nimbert.text.batch import Batch, even_parts

# A narrow model does little with each value, so handing values from core to core costs as much as the work.
_WIDEST_FOR_LANES = 256
_FEWEST_ROWS = 256  # that pay for a lane's own gradients


class Learner:
    """It holds the activations of one batch, of up to `capacity` rows a lane, and is for one thread to call.

    It copies the `initial` weights that it trains. Tables that are not tied it reads in place.
    A large batch for a narrow model gets a lane on each thread. Any other gets one lane, with a team.
    """

    def __init__(self, forward: Forward, initial: Weights, longest: int, capacity: int, threads: int) -> None:
        instructions = isa.chosen()
        self._graph = graph = record(forward, initial, longest, training=True)
        narrow = all(node.width <= _WIDEST_FOR_LANES for node in graph.nodes if node.operation == "embed")
        self.lanes, self._threads = min(threads, LARGEST_TEAM) if narrow else 1, threads
        self._capacity, room = (
            capacity * self.lanes,
            max(capacity, 2 * _FEWEST_ROWS) + longest * (self.lanes > 1),
        )
        self._parameters = Parameters(graph, initial, instructions, threads, self.lanes)
        self._lanes = [
            Lane(graph, initial, self._parameters, instructions, room, i) for i in range(self.lanes)
        ]
        self._parts: list[tuple[int, int]] = []  # the sequences that each lane holds
        self._measured = True
        self._spans: list[slice] = []  # of the result
        self.batch: Batch | None = None  # whose activations are held

    @property
    def weights(self) -> dict[str, Floats]:
        return {name: p.plain(p.weight) for name, p in self._settled.named.items()}

    def gradients(self) -> Iterator[tuple[str, Floats]]:
        """Copies in fp32, one at a time."""
        self._merge()
        return ((name, p.plain(p.gradient).astype(np.float32)) for name, p in self._settled.named.items())

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """What, beside the weights, later steps depend on. After writing to either, call `pack`."""
        state = {f"moments/{name}": p.plain(p.moments) for name, p in self._settled.named.items()}
        for name, site in self._parameters.sites.items():
            state |= {f"centres/{name}": site.conditioning.centre, f"gains/{name}": site.conditioning.gain}
        return state | {f"mean rows/{name}": row for name, row in self._parameters.mean_rows.items()}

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
        count = min(self.lanes, int(batch.sizes.sum()) // _FEWEST_ROWS)
        self.batch, self._parts = batch, even_parts(batch, count)
        self._spans = [span_of(self._graph.outputs[RESULT].rows, batch, *part) for part in self._parts]
        if len(self._parts) > 1:
            self._parameters.settle()
        return np.concatenate(
            self._in_lanes(lambda i, team: self._lanes[i].forward(batch, *self._parts[i], team))
        )

    def backward(self, gradient: Floats) -> list[Lookup]:
        """Add to the weights' gradients, and return those of what was looked up in the caller's tables."""
        self.batch = None  # the pass overwrites activations
        found = self._in_lanes(lambda i, team: self._lanes[i].backward(gradient[self._spans[i]], team))
        return [lookup for lookups in found for lookup in lookups]

    def _in_lanes[Result](self, work: Callable[[int, int], Result]) -> list[Result]:
        team, results = max(1, self._threads // len(self._parts)), dict[int, Result]()

        def run(index: int) -> None:
            results[index] = work(index, team)

        shared = SharedWork([partial(run, index) for index in range(len(self._parts))])
        shared.offer(self._threads if len(self._parts) > 1 else 1)
        shared.finish()
        return [results[index] for index in range(len(self._parts))]

    def _merge(self) -> list[Floats] | None:
        """Leave the whole gradient in the first lane. If that changed it, return the sums of its squares."""
        used = [lane.passes.earlier_passes for lane in self._lanes if lane.passes.earlier_passes[0]]
        if len(used) < 2:
            return None
        for count in used[1:]:
            count[0] = 0
        self._measured = False
        return self._parameters.merge(len(used))

    def all_gradients(self) -> tuple[Floats, NDArray[np.int16]]:
        """Flat arrays for the caller to change: the vectors', and the bits of the matrices' in bfloat16."""
        self._merge()
        vectors, matrices = self._settled.vectors.gradient, self._settled.matrices.gradient.view(np.int16)
        if not self._lanes[0].passes.earlier_passes[0]:
            vectors[:], matrices[:] = 0, 0
        self._measured = False
        return vectors, matrices

    def gradient_norm(self) -> float:
        passes = self._lanes[0].passes
        if self._measured and not passes.earlier_passes[0]:
            self.all_gradients()  # a step without targets must not reuse the last one's
        if (merged := self._merge()) or self._measured:
            squares = [*(merged or passes.squares), np.square(self._parameters.vectors.gradient)]
        else:
            squares = [np.einsum("...i,...i", rows, rows).ravel() for _, rows in self.gradients()]
        return math.sqrt(abs(np.concatenate(squares).sum(dtype=np.float64)))

    def update(self, update: Update) -> None:
        """Helpers go on with it in the background. Views of the weights must be fetched anew."""
        self._merge()
        self._parameters.update(update)
        self._lanes[0].passes.earlier_passes[0], self._measured, self.batch = 0, True, None

    def recalibrate(self) -> None:
        """Condition every site for the first lane's activations in the last forward pass."""
        weights = self.weights
        for name, site in self._parameters.sites.items():
            x = self._graph.sites[name][0].sources[0]
            mean, square = site.sums[0, :, : x.width].astype(np.float64) / self._lanes[0].heights[x.rows]
            matrices = [weights[f"{layer}.weight"] for layer in site.layers]
            fresh = Conditioning.balancing(mean, np.sqrt(np.maximum(square - mean**2, 0)), matrices)
            site.conditioning.centre[:], site.conditioning.gain[:] = fresh.centre, fresh.gain
        for name, row in self._parameters.mean_rows.items():
            row[: weights[f"{name}.weight"].shape[1]] = weights[f"{name}.weight"].mean(0)
        self.pack()
