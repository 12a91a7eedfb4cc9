"""From a recorded graph to kernel calls, and the buffers that they pass their results in."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.cpu import jit
from nimbert.backends.cpu.graph import Graph, Node, Rows
from nimbert.backends.cpu.kernels.attention import Attention
from nimbert.backends.cpu.kernels.layout import stride
from nimbert.backends.cpu.kernels.linear import Linear
from nimbert.backends.cpu.kernels.quantize import Quantize, quantized_stride
from nimbert.backends.cpu.kernels.rows import Embed, LayerNorm, Normalize, Pool
from nimbert.backends.cpu.kernels.tile import int8_product
from nimbert.backends.cpu.packing import Conditioning, Packer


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


class Lowering:
    """`int8` names the sites that run in int8. The public attributes are the result."""

    def __init__(self, graph: Graph, packer: Packer, int8: Mapping[str, Conditioning]) -> None:
        self.steps: list[Step] = []
        self.buffers: list[Buffer] = []
        self.places: dict[Node, Buffer] = {}
        self._graph, self._packer = graph, packer
        self._rough = {linear for site in int8 for linear in graph.sites[site]}
        self._free: dict[tuple[type, int], list[Buffer]] = defaultdict(list)
        self._scratch: dict[int, Buffer] = {}
        self._sites = {
            linears[0].sources[0]: (linears, int8.get(name)) for name, linears in graph.sites.items()
        }
        self._quantized: dict[Node, tuple[Buffer, Buffer]] = {}
        self._last_reader = {source: node for node in graph.nodes for source in node.sources}
        for output in graph.outputs.values():
            self._last_reader.pop(output, None)

        self.bounds: dict[Rows, Buffer] = {
            "rows": self._take(np.int32, 1),
            "sequences": self._take(np.int32, 1),
        }
        self.inputs = {node.name: node for node in graph.nodes if node.operation == "input"}
        for node in self.inputs.values():
            self._place(node)
        for node in graph.nodes:
            if node.operation != "input":
                getattr(self, f"_{node.operation}")(node)
                for source in dict.fromkeys(node.sources):
                    if self._last_reader.get(source) is node and self.places[source] is not self.places[node]:
                        self._release(self.places[source])

    def _take(self, dtype: type, words: int) -> Buffer:
        """The buffer freed last, which is the likeliest to be in cache, or else a new one."""
        if self._free[dtype, words]:
            return self._free[dtype, words].pop()
        self.buffers.append(Buffer(dtype, words))
        return self.buffers[-1]

    def _release(self, buffer: Buffer) -> None:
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

    def _weight(self, name: str) -> NDArray[np.float32]:
        return np.ascontiguousarray(self._packer.weights[name], np.float32)

    def _call(self, kernel: jit.Kernel, rows_of: Node, *arguments: Argument) -> None:
        self.steps.append(Step(kernel, (self.bounds[rows_of.rows], *arguments)))

    def _blank(self, node: Node) -> None:
        self._place(node)

    def _embed(self, node: Node) -> None:
        tables = [self._weight(f"{name}.weight") for name in node.options["tables"]]
        lookups = [
            a for ids, table in zip(node.sources, tables, strict=True) for a in (self.places[ids], table)
        ]
        self._call(Embed(node.width, tuple(map(len, tables))), node, self._place(node), *lookups)

    def _linear(self, node: Node) -> None:
        x, residual = node.sources[0], node.sources[1] if len(node.sources) > 1 else None
        linears, conditioning = self._sites[x]
        if conditioning is not None and node is linears[0]:
            self._quantize(x, conditioning)
        inputs = self._quantized.get(x, (self.places[x], None))
        self._call(
            Linear(
                x.width,
                node.width,
                conditioning is not None,
                node.options["activation"],
                residual is not None,
            ),
            node,
            *inputs,
            self._packer.panels(node.name, conditioning),
            None if residual is None else self.places[residual],
            self._place(node, over=residual if residual is not x else None),
        )
        if node is linears[-1]:
            for buffer in self._quantized.pop(x, ()):
                self._release(buffer)

    def _quantize(self, x: Node, conditioning: Conditioning) -> None:
        kernel = Quantize(x.width)
        words = quantized_stride(x.width, int8_product(self._packer.isa))
        self._quantized[x] = self._take(np.uint32, words), self._take(np.float32, 1)
        shift = -conditioning.centre * conditioning.gain
        scratch = self._scratch_of(kernel.scratch)
        self._call(kernel, x, self.places[x], conditioning.gain, shift, scratch, *self._quantized[x])

    def _layer_norm(self, node: Node) -> None:
        (x,) = node.sources
        gain, bias = self._weight(f"{node.name}.weight"), self._weight(f"{node.name}.bias")
        self._call(
            LayerNorm(x.width, node.options["eps"]), x, self.places[x], gain, bias, self._place(node, over=x)
        )

    def _attention(self, node: Node) -> None:
        q, k, v, *shown = (self.places[source] for source in node.sources)
        heads, scale = node.options["heads"], node.options["scale"]
        precise = node.sources[1] not in self._rough  # so that it falls back to fp32 with its keys
        kernel = Attention(heads, node.width // heads, scale, self._graph.longest, precise, bool(shown))
        key_bounds, scratch = self.bounds[node.sources[1].rows], self._scratch_of(kernel.scratch)
        self._call(kernel, node, key_bounds, q, k, v, scratch, self._place(node), *shown)

    def _pool(self, node: Node) -> None:
        (x,) = node.sources
        self._call(Pool(x.width, node.options["how"]), x, self.places[x], self._place(node))

    def _normalize(self, node: Node) -> None:
        (x,) = node.sources
        self._call(Normalize(x.width), x, self.places[x], self._place(node, over=x))
