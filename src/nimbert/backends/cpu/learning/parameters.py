"""The weights that the engine trains, with their gradients, moments and int8 forms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import DTypeLike, NDArray

from nimbert.backends.cpu import jit, threads
from nimbert.backends.cpu.graph import Graph
from nimbert.backends.cpu.isa import InstructionSet
from nimbert.backends.cpu.kernels.layout import stride
from nimbert.backends.cpu.learning.adamw import AdamW, Update
from nimbert.backends.cpu.learning.halves import AddHalves
from nimbert.backends.cpu.learning.repack import Repack
from nimbert.backends.cpu.packing import Conditioning, int8_panel_bytes, packing_arguments
from nimbert.backends.ops import Floats, Weights
from nimbert.memory import aligned_zeros, round_up

_MERGED_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Parameter:
    """Rows laid out as a tensor's are. A vector is one row."""

    shape: tuple[int, ...]
    weight: Floats
    gradients: NDArray[Any]  # one for each lane; in bfloat16 for a matrix
    moments: NDArray[np.int32]

    @property
    def gradient(self) -> NDArray[Any]:
        """Where the lanes' are added up."""
        return self.gradients[0]  # type: ignore[no-any-return]

    def plain(self, rows: NDArray[Any]) -> NDArray[Any]:
        """A view without the padding."""
        return rows[0, : self.shape[0]] if len(self.shape) == 1 else rows[: self.shape[0], : self.shape[1]]


class Site:
    """The input that some linear layers share: its conditioning, and its sums in the last forward pass."""

    def __init__(self, width: int, layers: Sequence[str], lanes: int) -> None:
        self.layers = layers
        self.conditioning = Conditioning(np.zeros(width, np.float32), np.ones(width, np.float32))
        self.shift = np.zeros(width, np.float32)
        self.sums = np.zeros((lanes, 2, stride(width)), np.float32)


class Parameters:
    """Those of a graph's linear layers and norms."""

    def __init__(
        self, graph: Graph, initial: Weights, isa: InstructionSet, thread_count: int, lanes: int
    ) -> None:
        self._isa, self._threads, self._lanes = isa, thread_count, lanes
        layers = [node.name for node in graph.nodes if node.operation in ("linear", "layer_norm")]
        names = (f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias"))
        shapes = {name: initial[name].shape for name in names if name in initial}
        tables = {table for node in graph.nodes for table in node.options.get("tables", ())}
        self.tied = tables.intersection(layers)
        self._no_biases: dict[int, Parameter] = {}
        self._pending: dict[str, threads.SharedWork] = {}
        self.named: dict[str, Parameter] = {}
        self.vectors = self._allocate(
            {name: shape for name, shape in shapes.items() if len(shape) == 1}, np.float32
        )
        self.matrices = self._allocate(
            {name: shape for name, shape in shapes.items() if len(shape) == 2}, bfloat16
        )
        for name, parameter in self.named.items():
            parameter.plain(parameter.weight)[:] = initial[name]

        self.sites = {
            name: Site(linears[0].sources[0].width, [linear.name for linear in linears], lanes)
            for name, linears in graph.sites.items()
        }
        sizes = {}
        for layer in (layer for site in self.sites.values() for layer in site.layers):
            width, depth = shapes[f"{layer}.weight"]
            sizes[layer, "forward"] = int8_panel_bytes(width, depth, isa)
            sizes[layer, "backward"] = int8_panel_bytes(depth, width, isa)
        block = aligned_zeros(sum(sizes.values()), np.uint8)  # one, so that it can have huge pages
        self.panels = dict(zip(sizes, np.split(block, list(accumulate(sizes.values()))), strict=False))
        self.row_scales = {layer: np.zeros(shapes[f"{layer}.weight"][0], np.float32) for layer, _ in sizes}
        logits = (node.sources[0] for node in graph.nodes if node.operation == "surprise")
        self.mean_rows = {x.name: np.zeros(stride(x.sources[0].width), np.float32) for x in logits}
        self.pack()
        self.settle()

    def _allocate(self, shapes: Mapping[str, tuple[int, ...]], gradient_type: DTypeLike) -> Parameter:
        """Name these parameters as parts of one flat one, and return that."""
        # A product may run a row past the last, up to an even number.
        heights = [round_up(shape[0], 2) if len(shape) == 2 else 1 for shape in shapes.values()]
        sizes = [height * stride(shape[-1]) for height, shape in zip(heights, shapes.values(), strict=True)]
        gradients = aligned_zeros(self._lanes * sum(sizes), gradient_type).reshape(self._lanes, -1)
        memory = aligned_zeros(sum(sizes), np.float32), gradients, aligned_zeros(sum(sizes), np.int32)
        parts = (np.split(whole, list(accumulate(sizes)), -1) for whole in memory)
        for name, height, *arrays in zip(shapes, heights, *parts, strict=False):
            self.named[name] = Parameter(
                shapes[name], *(array.reshape(*array.shape[:-1], height, -1) for array in arrays)
            )
        return Parameter((sum(sizes),), *memory)

    def bias(self, layer: str) -> Parameter:
        """For a layer without one, zeros that never change."""
        if f"{layer}.bias" in self.named:
            return self.named[f"{layer}.bias"]
        width = self.named[f"{layer}.weight"].shape[0]
        if width not in self._no_biases:
            zeros = np.zeros((1 + self._lanes, 1, stride(width)), np.float32)
            self._no_biases[width] = Parameter((width,), zeros[0], zeros[1:], np.zeros(0, np.int32))
        return self._no_biases[width]

    def merge(self, lanes: int) -> list[Floats]:
        """Add so many lanes' gradients up in the first, and return sums of the matrices' squares."""
        self.vectors.gradient[:] = self.vectors.gradients[:lanes].sum(0)
        halves, size = self.matrices.gradients, self.matrices.gradient.size
        starts = range(0, size, _MERGED_AT_ONCE)
        squares = np.zeros((len(starts), 1), np.float32)
        pieces = [
            partial(
                jit.run,
                AddHalves(),
                self._isa,
                np.array([min(_MERGED_AT_ONCE, size - start), lanes, size], np.int64),
                halves[0, start:],
                total,
            )
            for start, total in zip(starts, squares, strict=True)
        ]
        work = threads.SharedWork(pieces)
        work.offer(self._threads)
        work.finish()
        return list(squares)

    def pack(self) -> None:
        """Start to bring the int8 forms up to date with the weights and the conditioning."""
        for site in self.sites.values():
            site.shift[:] = -site.conditioning.centre * site.conditioning.gain
        self._start(None)

    def update(self, update: Update) -> None:
        """Start an update. It is bound by memory, so one thread does best to run the next pass meanwhile."""
        vectors, constants = self.vectors, update.constants(decayed=False)
        jit.run(
            AdamW(vectors.weight.size),
            self._isa,
            constants,
            vectors.weight,
            vectors.gradient,
            vectors.moments,
        )
        self._start(update)

    def settle(self, *sites: str) -> None:
        """Finish what was started for these sites' layers, or for all."""
        for site in sites or list(self._pending):
            if work := self._pending.pop(site, None):
                work.finish()

    def _start(self, update: Update | None) -> None:
        self.settle()
        for name, site in self.sites.items():
            work = threads.SharedWork([partial(self._refresh, site, layer, update) for layer in site.layers])
            self._pending[name] = work
            work.offer(self._threads)

    def _refresh(self, site: Site, layer: str, update: Update | None) -> None:
        matrix, bias = self.named[f"{layer}.weight"], self.bias(layer)
        (width, depth), panels = matrix.shape, self.panels[layer, "forward"]
        arguments = packing_arguments(matrix.weight, bias.plain(bias.weight), site.conditioning, panels)
        arguments += [
            self.panels[layer, "backward"],
            self.row_scales[layer],
            self.mean_rows.get(layer, site.shift),
        ]
        if update:
            arguments += [update.constants(decayed=layer not in self.tied), matrix.gradient, matrix.moments]
        jit.run(
            Repack(width, depth, updating=update is not None, centred=layer in self.mean_rows),
            self._isa,
            *arguments,
        )
