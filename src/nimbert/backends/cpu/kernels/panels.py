"""The right-hand side of a matrix product, cut into panels as wide as a tile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I8,
    I32,
    Index,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    select,
    target,
)
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, share, stride
from nimbert.backends.cpu.kernels.maths import minimum, transpose
from nimbert.backends.cpu.kernels.quantize import quantized_stride, rotate, round_row
from nimbert.backends.cpu.kernels.rows import row_sum
from nimbert.backends.cpu.kernels.tile import FLOATS, int8_product, pair_sizes
from nimbert.memory import round_up

# A panel holds all that a tile's columns need, in the order it is read: three 32-bit numbers a
# column (the bias, the int8 scale, and the sum that cancels the zero point), then the weights.
PANEL_HEADER = ("bias", "scale", "start")


class Panel:
    def __init__(self, panels: Pointer, index: Index, steps: Index, *, int8: bool = True) -> None:
        self.product = int8_product(target()) if int8 else FLOATS
        self.columns = target().tile[1] * LANES
        self.step_size = self.columns * self.product.group  # in weights
        self.step_bytes = self.step_size * (1 if int8 else 4)
        header_bytes = len(PANEL_HEADER) * self.columns * 4
        self.bytes = steps * self.step_bytes + header_bytes
        self.address = panels.view(I8) + index * self.bytes
        self.biases, self.scales, starts = (
            self.address.view(F32) + i * self.columns for i in range(len(PANEL_HEADER))
        )
        self.starts = starts.view(I32)
        self.weights = (self.address + header_bytes).view(I8 if int8 else F32)


class PanelWriter:
    """Fills `LANES` columns of an int8 panel, a step at a time."""

    def __init__(self, panel: Panel, column: Index) -> None:
        self._panel, self._column = panel, column
        self._excess = Variable(constant(0, I32, LANES))

    def write(self, step: Index, words: Value) -> None:
        """Each lane holds a column's signed integers, as wide as the product's inputs."""
        product = self._panel.product
        integers = words.view(product.input).to(I8)
        self._panel.weights[step * self._panel.step_size + self._column * product.group] = integers
        if product.zero_point:
            self._excess.value = product.accumulate(self._excess.value, constant(0x01010101, I32), integers)

    def finish(self, earlier: Value | None = None) -> None:
        """`earlier` says that other steps of these columns have been finished before."""
        starts = self._excess.value * -self._panel.product.zero_point
        if earlier is not None:
            starts += select(earlier, self._panel.starts.load(self._column, LANES), 0)
        self._panel.starts[self._column] = starts


@dataclass(frozen=True)
class PackWeights:
    """A layer's weights to int8, with the transform that undoes its input's: see `quantize.py`."""

    width: int
    depth: int

    @property
    def scratch(self) -> int:
        return (LANES + 1) * stride(self.depth)

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        for _ in self._strips(arguments, part, parts, lambda _: None):
            pass

    def _strips(
        self, arguments: Pointer, part: Value, parts: Value, before_block: Callable[[Value], None]
    ) -> Iterator[Value]:
        """Pack `LANES` rows at a time, and yield the first of each strip while it is in cache."""
        weights, biases, centres, gains, scratch, panels = arguments.addresses(*[F32] * 6)
        product, depth = int8_product(target()), self.depth
        steps, between = round_up(depth, BLOCK) // product.group, quantized_stride(depth, product)
        floats = scratch + part * self.scratch
        integers, vectors = (floats + stride(depth)).view(I32), target().tile[1]
        sizes = pair_sizes if target().pair_dot else Value.__abs__

        for strip in share(round_up(self.width, LANES) // LANES, part, parts):
            panel = Panel(panels, strip // vectors, steps)
            first, column = strip * LANES, (strip - strip // vectors * vectors) * LANES
            for r in loop(0, minimum(self.width - first, LANES)):
                start = (first + r) * stride(depth)
                row = weights + start

                def conditioned(at: Index, count: int, start: Value = start) -> Value:
                    before_block(start + at)
                    return rotate(weights.load(start + at, BLOCK, count) * gains.load(at, BLOCK, count))

                scale = round_row(depth, conditioned, floats, integers + r * between, 0, sizes=sizes)
                panel.scales[column + r] = scale * (1 / BLOCK)
                panel.biases[column + r] = biases[first + r] + row_sum(depth, Value.__mul__, row, centres)

            writer = PanelWriter(panel, column)
            for step in loop(0, steps, LANES):
                square = [integers.load(step + r * between, LANES) for r in range(LANES)]
                for offset, words in enumerate(transpose(square)):
                    writer.write(step + offset, words)
            writer.finish()
            yield first
