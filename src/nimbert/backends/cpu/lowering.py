"""From a recorded graph to the kernel calls that compute it."""

from collections.abc import Mapping

import numpy as np

from nimbert.backends.cpu.graph import Graph, Node
from nimbert.backends.cpu.kernels.attention import Attention
from nimbert.backends.cpu.kernels.linear import Linear
from nimbert.backends.cpu.kernels.quantize import Quantize, quantized_stride
from nimbert.backends.cpu.kernels.rows import LayerNorm, Normalize
from nimbert.backends.cpu.kernels.tile import int8_product
from nimbert.backends.cpu.packing import Conditioning, Packer
from nimbert.backends.cpu.schedule import Buffer, Schedule


class Lowering(Schedule):
    """`int8` names the sites that run in int8."""

    _fetches = 1  # see `multiply`

    def __init__(self, graph: Graph, packer: Packer, int8: Mapping[str, Conditioning]) -> None:
        super().__init__(graph, packer.weights, kept=graph.outputs.values())
        self._packer = packer
        self._rough = {linear for site in int8 for linear in graph.sites[site]}
        self._sites = {
            linears[0].sources[0]: (linears, int8.get(name)) for name, linears in graph.sites.items()
        }
        self._quantized: dict[Node, tuple[Buffer, Buffer]] = {}
        self._lower()

    def _blank(self, node: Node) -> None:
        self._place(node)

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
                self._fetches,
            ),
            node,
            *inputs,
            self._packer.panels(node.name, conditioning),
            None if residual is None else self.places[residual],
            self._place(node, over=residual if residual is not x else None),
        )
        if node is linears[-1]:
            self._release(*self._quantized.pop(x, ()))

    def _quantize(self, x: Node, conditioning: Conditioning) -> None:
        kernel = Quantize(x.width)
        words = quantized_stride(x.width, int8_product(self._packer.isa))
        self._quantized[x] = self._take(np.uint32, words), self._take(np.float32, 1)
        shift = -conditioning.centre * conditioning.gain
        scratch = self._scratch_of(kernel.scratch)
        self._call(kernel, x, self.places[x], conditioning.gain, shift, scratch, *self._quantized[x])

    def _layer_norm(self, node: Node) -> None:
        (x,) = node.sources
        gain = self._weight(f"{node.name}.weight")
        bias = self._weight(name) if (name := f"{node.name}.bias") in self._weights else np.zeros_like(gain)
        self._call(
            LayerNorm(x.width, **node.options), x, self.places[x], gain, bias, self._place(node, over=x)
        )

    def _rotate(self, node: Node) -> None:
        super()._rotate(node)
        if node.sources[0] in self._rough:
            self._rough.add(node)

    def _attention(self, node: Node) -> None:
        q, k, v, *shown = (self.places[source] for source in node.sources)
        # It falls back to fp32 with its keys. Rounding by whole sequences would let a token feel later ones.
        precise = node.sources[1] not in self._rough or node.options["causal"]
        kernel = Attention.of(
            node.width, node.options, self._graph.longest, precise=precise, shown=bool(shown)
        )
        tables = self.bounds[node.sources[1].rows], None, None, self._biases(node.options["bias"])
        self._call(
            kernel, node, *tables, q, k, v, self._scratch_of(kernel.scratch), self._place(node), *shown
        )

    def _normalize(self, node: Node) -> None:
        (x,) = node.sources
        self._call(Normalize(x.width), x, self.places[x], self._place(node, over=x))
