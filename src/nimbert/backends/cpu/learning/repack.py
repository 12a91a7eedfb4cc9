"""One pass over a layer's weights that updates them and makes both of their int8 forms."""

from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I16,
    I32,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    select,
    target,
)
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, stride
from nimbert.backends.cpu.kernels.maths import interleave, maximum, minimum, multiply_add, reduce
from nimbert.backends.cpu.kernels.panels import PackWeights, Panel, PanelWriter
from nimbert.backends.cpu.kernels.tile import int8_product
from nimbert.backends.cpu.learning.adamw import adamw
from nimbert.backends.cpu.learning.halves import widen
from nimbert.memory import CACHE_LINE, round_up

_WORDS_AHEAD = 512


@dataclass(frozen=True)
class Repack(PackWeights):
    """Packing's arithmetic is done while the optimiser waits for memory. It runs as one part.

    The form for dX is not rotated, and has a scale for each row of W, which `Unwind` moves into dZ.
    A softmax's dZ adds up to zero, so the rows before one are `centred`. That changes nothing but the
    error of rounding, which the large part that they share would otherwise carry into every token's dX.
    """

    updating: bool
    centred: bool

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        weights, *_, panels, row_scales, centre, constants, gradients, moments = arguments.addresses(
            *[F32] * 10, I16, I32
        )

        def update(block: Value) -> None:
            for offset in range(0, BLOCK * self.updating, LANES):
                for array in (weights, gradients, moments):
                    (array + (block + (offset + _WORDS_AHEAD))).prefetch()
                adamw(
                    constants, weights, moments, block + offset, widen(gradients.load(block + offset, LANES))
                )

        for first in self._strips(arguments, part, parts, update):
            self._pack_for_backward(weights, first, panels, row_scales, centre)

    def _pack_for_backward(
        self, weights: Pointer, first: Value, panels: Pointer, row_scales: Pointer, centre: Pointer
    ) -> None:
        def values(row: Value, column: Value, lanes: int) -> Value:
            stored = weights.load(row * stride(self.depth) + column, lanes)
            return stored - centre.load(column, lanes) if self.centred else stored

        group, vectors, depth = int8_product(target()).group, target().tile[1], self.depth
        end = minimum(first + LANES, self.width)
        for row in loop(first, end):
            peaks = Variable(constant(1e-6, F32, BLOCK))
            for at in loop(0, depth, BLOCK):  # the padding is zero
                peaks.value = maximum(abs(values(row, at, BLOCK)), peaks.value)
            row_scales[row] = reduce(peaks.value, maximum) * (1 / 127)
        if target().pair_dot:  # neighbouring rows make the pairs: see `pair_sizes`
            for row in loop(first + 1, end, 2):
                gain_before, gain = 1.0 / row_scales[row - 1], 1.0 / row_scales[row]
                peaks = Variable(constant(127.0, F32, BLOCK))
                for at in loop(0, depth, BLOCK):
                    sums = multiply_add(
                        values(row - 1, at, BLOCK), gain_before, values(row, at, BLOCK) * gain
                    )
                    peaks.value = maximum(abs(sums), peaks.value)
                excess = reduce(peaks.value, maximum) * (1 / 127)
                for one in (row - 1, row):
                    row_scales[one] *= excess

        rows = [minimum(first + r, self.width - 1) for r in range(LANES)]
        gains = [select(first + r < self.width, 1.0 / row_scales[row], 0.0) for r, row in enumerate(rows)]
        for index in loop(0, round_up(depth, vectors * LANES) // (vectors * LANES)):
            panel = Panel(panels, index, round_up(self.width, BLOCK) // group)
            for line in range(0, LANES // group * panel.step_bytes, CACHE_LINE):
                (panel.weights + (first // group * panel.step_bytes + (panel.bytes + line))).prefetch()
            for column in loop(0, panel.columns, LANES):
                writer, start = PanelWriter(panel, column), index * panel.columns + column
                for step in range(LANES // group):
                    chosen = range(step * group, (step + 1) * group)
                    lines = [values(rows[r], start, LANES) for r in chosen]
                    writer.write(first // group + step, interleave(lines, [gains[r] for r in chosen]))
                writer.finish(earlier=first > 0)
                panel.scales[column] = constant(1.0, F32, LANES)
