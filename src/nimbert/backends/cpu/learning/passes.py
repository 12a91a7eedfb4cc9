"""From a recorded graph to the kernel calls of its forward pass, and then, in reverse, its backward pass."""

from itertools import pairwise, permutations

import numpy as np
from numpy.typing import NDArray

from nimbert.backends import dropout
from nimbert.backends.cpu.graph import RESULT, Graph, Node, Rows
from nimbert.backends.cpu.isa import InstructionSet
from nimbert.backends.cpu.kernels.attention import Attention
from nimbert.backends.cpu.kernels.layout import BLOCK, stride
from nimbert.backends.cpu.kernels.masks import MASK_HEADER, Dropout
from nimbert.backends.cpu.kernels.moves import Columns, GatherGradient
from nimbert.backends.cpu.kernels.quantize import Quantize, quantized_stride
from nimbert.backends.cpu.kernels.rows import LayerNorm, Multiply
from nimbert.backends.cpu.kernels.tile import int8_product
from nimbert.backends.cpu.learning.attention import AttentionGradient
from nimbert.backends.cpu.learning.columns import ColumnsToPanels, ColumnsToRows
from nimbert.backends.cpu.learning.parameters import Parameter, Parameters
from nimbert.backends.cpu.learning.products import Forward, InputGradient, Unwind, WeightGradient
from nimbert.backends.cpu.learning.rows import NormInputGradient, NormWeightGradient, PoolGradient
from nimbert.backends.cpu.learning.vocabulary import SurpriseGradient, TiedGradient
from nimbert.backends.cpu.schedule import Argument, Buffer, Schedule
from nimbert.backends.ops import Distances, Floats, Weights
from nimbert.memory import aligned_zeros, round_up


class Passes(Schedule):
    """The backward pass ends at the summed embeddings. Of the `tables`, only a tied one is updated here."""

    def __init__(
        self, graph: Graph, tables: Weights, parameters: Parameters, isa: InstructionSet, lane: int
    ) -> None:
        self.result, self._lane = graph.outputs[RESULT], lane
        rereading = ("layer_norm", "attention", "multiply", "surprise", "embed", "gather", "join")
        reread = [x for node in graph.nodes if node.operation in rereading for x in node.sources]
        reread += [node.sources[1] for node in graph.nodes if node.operation == "rotate"]
        super().__init__(graph, tables, kept=[self.result, *reread])
        self._parameters, self._product = parameters, int8_product(isa)
        self._sites = {linear: name for name, linears in graph.sites.items() for linear in linears}
        self._quantized: dict[Node, tuple[Buffer, Buffer]] = {}
        self._input_panels: dict[Node, Buffer] = {}
        self._site_starts: list[tuple[int, str | None]] = [(0, None)]
        self._logits = {node.sources[0] for node in graph.nodes if node.operation == "surprise"}
        self.embedded: dict[Node, Buffer] = {}  # their gradients
        self.distance_gradients: dict[Distances, Floats] = {}
        self._slopes: dict[Node, Buffer] = {}
        self._gradients: dict[Node, Buffer] = {}
        self.masks: dict[Node, NDArray[np.int32]] = {}
        self.squares: list[Floats] = []  # sums, over pieces of each matrix's gradient
        self.earlier_passes = np.zeros(1, np.int32)  # backward, since the last update
        self.row_keys: dict[Rows, Buffer] = {rows: self._take(np.int32, 1) for rows in self.bounds}

        self._lower()
        # In stretches, each of which needs the layers of one more site.
        cuts = [*self._site_starts, (end := len(self.steps), None)]
        self.forward = [(site, range(start, stop)) for (start, site), (stop, _) in pairwise(cuts)]

        self.result_gradient = self._new_gradient(self.result)
        for node in reversed(self._operations):
            getattr(self, f"_{node.operation}_gradient")(node, self._gradients.pop(node))
        self.backward = range(end, len(self.steps))

    def _linear(self, node: Node) -> None:
        x, residual = node.sources[0], node.sources[1] if len(node.sources) > 1 else None
        site, activation = self._parameters.sites[self._sites[node]], node.options["activation"]
        if x not in self._quantized:
            self._site_starts.append((len(self.steps), self._sites[node]))
            kernel, self._quantized[x] = Quantize(x.width), self._quantized_rows(x.width)
            scratch, gain = self._scratch_of(kernel.scratch), site.conditioning.gain
            self._call(kernel, x, self.places[x], gain, site.shift, scratch, *self._quantized[x])
            # All that the backward pass keeps of a layer's input.
            self._input_panels[x] = self._take(np.uint32, round_up(x.width, BLOCK) // 4)
            self._call(
                ColumnsToPanels(x.width), x, self.places[x], self._input_panels[x], site.sums[self._lane]
            )
        if activation:
            self._slopes[node] = self._take(np.uint32, stride(node.width) // 4)
        self._call(
            Forward(x.width, node.width, activation, bool(node.options["dropout"]), residual is not None),
            node,
            *self._mask(node, node.width),
            self._slopes.get(node),
            *self._quantized[x],
            self._parameters.panels[node.name, "forward"],
            None if residual is None else self.places[residual],
            self._place(node, over=residual if residual is not x else None),
        )
        if node.name == site.layers[-1]:
            self._release(*self._quantized.pop(x))

    def _linear_gradient(self, node: Node, dy: Buffer) -> None:
        x, residual = node.sources[0], node.sources[1] if len(node.sources) > 1 else None
        matrix, bias = self._weight_and_bias(node)
        rows, slopes = self._quantized_rows(node.width), self._slopes.get(node)
        unwind = Unwind(node.width, slopes is not None, bool(node.options["dropout"]), node in self._logits)
        # The residual's gradient is dY, so a dZ that differs must go elsewhere.
        dz = self._take(np.float32, stride(node.width)) if residual and (slopes or unwind.dropout) else dy
        weight_scales, scratch = self._parameters.row_scales[node.name], self._scratch_of(unwind.scratch)
        self._call(unwind, node, *self._mask(node, node.width), slopes, weight_scales, scratch, dy, dz, *rows)
        if residual is not None:
            assert residual not in self._gradients, "a residual's gradient must be its first"
            self._gradients[residual] = dy

        columns = self._take(np.uint32, quantized_stride(node.width, self._product))
        scales = np.zeros((2, stride(node.width)), np.float32)
        self._call(ColumnsToRows(node.width), node, dz, columns, scales, bias.gradients[self._lane])
        if dz is not dy or residual is None:
            self._release(dz)

        kernel = InputGradient(x.width, node.width, adding=x in self._gradients)
        dx = self._gradients.get(x) or self._new_gradient(x)
        self._call(kernel, node, *rows, self._parameters.panels[node.name, "backward"], dx)

        operands = self.earlier_passes, columns, scales, self._input_panels[x], matrix.gradients[self._lane]
        product = WeightGradient(x.width, node.width)
        self.squares.append(np.zeros(product.most_sums, np.float32))
        self._call(product, node, *operands, self.squares[-1])
        self._release(columns, *rows)

    def _layer_norm(self, node: Node) -> None:
        (x,) = node.sources
        gain, bias = (parameter.weight for parameter in self._weight_and_bias(node))
        self._call(LayerNorm(x.width, **node.options), x, self.places[x], gain, bias, self._place(node))

    def _layer_norm_gradient(self, node: Node, dy: Buffer) -> None:
        (x,) = node.sources
        gain, bias = self._weight_and_bias(node)
        statistics, kernel = (
            self._take(np.float32, 2),
            NormInputGradient(x.width, **node.options, adding=x in self._gradients),
        )
        self._call(
            kernel,
            x,
            self.places[x],
            gain.weight,
            dy,
            statistics,
            self._gradients.get(x) or self._new_gradient(x),
        )
        self._call(
            NormWeightGradient(x.width),
            x,
            self.places[x],
            dy,
            statistics,
            gain.gradients[self._lane],
            bias.gradients[self._lane],
        )
        self._release(dy, statistics)

    def _dropout(self, node: Node) -> None:
        (x,) = node.sources
        self._call(Dropout(x.width), x, *self._mask(node, x.width), self.places[x], self._place(node, over=x))

    def _dropout_gradient(self, node: Node, dy: Buffer) -> None:
        (x,) = node.sources
        self._call(Dropout(x.width), x, *self._mask(node, x.width), dy, self._new_gradient(x))
        self._release(dy)

    def _attention(self, node: Node) -> None:
        self._attend(Attention, node, self._place(node))

    def _attention_gradient(self, node: Node, dy: Buffer) -> None:
        if (bias := node.options["bias"]) and bias not in self.distance_gradients:
            self.distance_gradients[bias] = np.zeros_like(self.distances[bias])
        gradients = map(self._new_gradient, node.sources)
        self._attend(AttentionGradient, node, dy, *gradients, self.distance_gradients.get(bias))
        self._release(dy)

    def _attend(self, kind: type[Attention], node: Node, *buffers: Argument) -> None:
        kernel = kind.of(node.width, node.options, self._graph.longest, training=True)
        key_bounds, operands = self.bounds[node.sources[1].rows], (self.places[x] for x in node.sources)
        mask, scratch = self._mask(node, kernel.longest * kernel.heads), self._scratch_of(kernel.scratch)
        self._call(
            kernel, node, key_bounds, *mask, self._biases(node.options["bias"]), *operands, scratch, *buffers
        )

    def _pool_gradient(self, node: Node, dy: Buffer) -> None:
        (x,) = node.sources
        assert node.options["how"] != "max", "the engine has no gradient for max pooling"
        kernel = PoolGradient(x.width, node.options["how"], adding=x in self._gradients)
        self._call(kernel, x, dy, self._gradients.get(x) or self._new_gradient(x))
        self._release(dy)

    def _gather_gradient(self, node: Node, dy: Buffer) -> None:
        x, places = node.sources
        kernel = GatherGradient(x.width, adding=x in self._gradients)
        dx = self._gradients.get(x) or self._new_gradient(x)
        self._call(kernel, node, self.bounds[x.rows], self.places[places], dy, dx)
        self._release(dy)

    def _join_gradient(self, node: Node, dy: Buffer) -> None:
        for x, first in zip(node.sources, (0, node.sources[0].width), strict=True):
            self._call(Columns(x.width, node.width, first, inward=False), node, self._new_gradient(x), dy)
        self._release(dy)

    def _multiply_gradient(self, node: Node, dy: Buffer) -> None:
        for x, other in permutations(node.sources):
            self._call(Multiply(node.width), node, dy, self.places[other], self._new_gradient(x))
        self._release(dy)

    def _rotate_gradient(self, node: Node, dy: Buffer) -> None:
        self._turn(node, dy, dy, back=True)
        self._gradients[node.sources[0]] = dy

    def _surprise_gradient(self, node: Node, dy: Buffer) -> None:
        logits, ids = node.sources
        self._gradients[logits] = self.places[logits]
        self._call(
            SurpriseGradient(logits.width), node, self.places[logits], self.places[ids], self.places[node], dy
        )

    def _table(self, name: str) -> Floats:
        if name not in self._parameters.tied:
            return super()._table(name)
        self._site_starts.append((len(self.steps), name))
        return self._parameters.named[f"{name}.weight"].weight

    def _embed_gradient(self, node: Node, dy: Buffer) -> None:
        self.embedded[node] = dy
        if (name := node.options["tables"][0]) in self._parameters.tied:
            table = self._parameters.named[f"{name}.weight"]
            kernel = TiedGradient(node.width, table.shape[0], node.options["scale"])
            self.squares.append(np.zeros(kernel.sums, np.float32))
            self._call(
                kernel, node, self.places[node.sources[0]], dy, table.gradients[self._lane], self.squares[-1]
            )

    def _weight_and_bias(self, node: Node) -> tuple[Parameter, Parameter]:
        return self._parameters.named[f"{node.name}.weight"], self._parameters.bias(node.name)

    def _new_gradient(self, node: Node) -> Buffer:
        assert node not in self._gradients, "only linear layers, norms and pooling can add to a gradient"
        self._gradients[node] = self._take(np.float32, stride(node.width))
        return self._gradients[node]

    def _quantized_rows(self, width: int) -> tuple[Buffer, Buffer]:
        return self._take(np.uint32, quantized_stride(width, self._product)), self._take(np.float32, 1)

    def _mask(self, node: Node, columns: int) -> tuple[Argument, Argument]:
        if not node.options["dropout"]:
            return None, None
        if node not in self.masks:
            self.masks[node] = aligned_zeros(MASK_HEADER + round_up(columns, BLOCK), np.int32)
            self.masks[node][MASK_HEADER:][:columns] = dropout.column_keys(node.name, columns)
        return self.masks[node], self.row_keys[node.rows]
