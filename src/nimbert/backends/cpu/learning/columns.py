"""Quantising a matrix with a scale for each column, for dW = dZᵀ X, which sums over the rows."""

from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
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
from nimbert.backends.cpu.kernels.layout import LANES, Bounds, share, stride
from nimbert.backends.cpu.kernels.maths import interleave, maximum, minimum, multiply_add, transpose
from nimbert.backends.cpu.kernels.panels import Panel, PanelWriter
from nimbert.backends.cpu.kernels.tile import int8_product
from nimbert.memory import round_up

SPARE_TOKENS = 8 * LANES  # what `transposed_stride` may round up by
_ROWS_AHEAD = 24


def steps_over(rows: Index) -> Index:
    group = int8_product(target()).group
    return (rows + (group - 1)) // group


def transposed_stride(rows: Index) -> Index:
    """An odd number of cache lines, so that columns fall in different sets."""
    return ((steps_over(rows) + (LANES - 1)) // LANES | 1) * LANES


class _Strip:
    """As many columns as a panel has, read once for their peaks and once more, from cache, to be rounded."""

    def __init__(self, x: Pointer, rows: Value, width: int, index: Value) -> None:
        lanes = target().tile[1] * LANES
        self.first, self._rows, self._stride = index * lanes, rows, stride(width)
        self._x = x + self.first
        peak, total, squares = (Variable(constant(start, F32, lanes)) for start in (1e-30, 0.0, 0.0))
        for row in loop(0, rows):
            for line in range(0, lanes, LANES):
                (self._x + ((row + _ROWS_AHEAD) * self._stride + line)).prefetch()
            values = self._x.load(row * self._stride, lanes)
            peak.value = maximum(abs(values), peak.value)
            total.value += values
            squares.value = multiply_add(values, values, squares.value)
        real = constant(list(range(lanes)), I32) + self.first.to(I32) < width  # the rest is padding
        self.scales, gains, self.total, self.squares = (
            select(real, value, 0.0)
            for value in (peak.value * (1 / 127), 127.0 / peak.value, total.value, squares.value)
        )
        self.gains = gains.split(lanes // LANES)

    @staticmethod
    def count(width: int) -> int:
        lanes = target().tile[1] * LANES
        return round_up(width, lanes) // lanes

    def words(self, step: Value, vector: int, zero_point: int = 0) -> Value:
        """A step's rows of `LANES` columns. Rows past the last are zero."""
        group = int8_product(target()).group
        rows = [step * group + r for r in range(group)]
        values = [
            select(
                row < self._rows,
                self._x.load(minimum(row, self._rows - 1) * self._stride + vector * LANES, LANES),
                0.0,
            )
            for row in rows
        ]
        return interleave(values, self.gains[vector], zero_point)


@dataclass(frozen=True)
class ColumnsToPanels:
    """The right-hand side, X. It leaves each column's sum, and sum of squares."""

    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, panels, sums = arguments.addresses(I32, F32, F32, F32)
        rows = Bounds(bounds).rows
        for index in share(_Strip.count(self.width), part, parts):
            strip, panel = _Strip(x, rows, self.width, index), Panel(panels, index, steps_over(rows))
            sums[strip.first], sums[strip.first + stride(self.width)] = strip.total, strip.squares
            panel.biases[0], panel.scales[0] = constant(0.0, F32, panel.columns), strip.scales
            writers = [PanelWriter(panel, v * LANES) for v in range(len(strip.gains))]
            for step in loop(0, steps_over(rows)):
                for v, writer in enumerate(writers):
                    writer.write(step, strip.words(step, v))
            for writer in writers:
                writer.finish()


@dataclass(frozen=True)
class ColumnsToRows:
    """The left-hand side, dZᵀ. Its columns' sums are added to the bias's gradient."""

    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, out, scales, bias_gradient = arguments.addresses(I32, F32, I32, F32, F32)
        rows, zero_point = Bounds(bounds).rows, int8_product(target()).zero_point
        between = transposed_stride(rows)
        for index in share(_Strip.count(self.width), part, parts):
            strip = _Strip(x, rows, self.width, index)
            scales[strip.first] = strip.scales
            bias_gradient[strip.first] = bias_gradient.load(strip.first, strip.total.lanes) + strip.total
            for step in loop(0, steps_over(rows), LANES):
                # The steps pass through their place in `out`, where they are then transposed.
                corners = [
                    out + ((strip.first + v * LANES) * between + step) for v in range(len(strip.gains))
                ]
                for offset in loop(0, LANES):
                    for v, corner in enumerate(corners):
                        corner[offset * between] = strip.words(step + offset, v, zero_point)
                for corner in corners:
                    for c, words in enumerate(
                        transpose([corner.load(between * r, LANES) for r in range(LANES)])
                    ):
                        corner[between * c] = words
