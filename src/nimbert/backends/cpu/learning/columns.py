"""Quantising a matrix with a scale for each column, for dW = dZᵀ X, which sums over the rows.

A few tokens, such as a classifier's first, have gradients hundreds of times the others'. Rounded to nearest,
the others would all become zero, though together they may matter as much. So dZ is dithered, and the
part of the sum that all tokens share is kept exact: dW = dZᵀ (X - m) + (Σ dZ) mᵀ, with m the mean of X.
"""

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
from nimbert.backends.cpu.kernels.layout import LANES, Bounds, real_columns, share, stride
from nimbert.backends.cpu.kernels.maths import interleave, maximum, minimum, multiply_add, transpose
from nimbert.backends.cpu.kernels.panels import Panel, PanelWriter
from nimbert.backends.cpu.kernels.tile import int8_product
from nimbert.memory import round_up

SPARE_TOKENS = 8 * LANES  # what `transposed_stride` may round up by
_ROWS_AHEAD = 24
_GOLDEN = 0x61C88647  # its multiples, wrapped, spread most evenly


def dither(place: Value, span: float = 0.99) -> Value:
    """Half of `span` either way, and nothing on average. Below 1, it cannot take 127 out of range."""
    return (place.to(I32) * _GOLDEN).to(F32) * (span / 2**32)


def steps_over(rows: Index) -> Index:
    group = int8_product(target()).group
    return (rows + (group - 1)) // group


def transposed_stride(rows: Index) -> Index:
    """An odd number of cache lines, so that columns fall in different sets."""
    return ((steps_over(rows) + (LANES - 1)) // LANES | 1) * LANES


class _Strip:
    """As many columns as a panel has, read once for their peaks and once more, from cache, to be rounded."""

    def __init__(self, x: Pointer, rows: Value, width: int, index: Value, *, centred: bool) -> None:
        lanes = target().tile[1] * LANES
        self.first, self._rows, self._stride = index * lanes, rows, stride(width)
        self._x = x + self.first
        low, high = (Variable(self._x.load(0, lanes)) for _ in range(2))
        total, squares = (Variable(constant(0.0, F32, lanes)) for _ in range(2))
        for row in loop(0, rows):
            for line in range(0, lanes, LANES):
                (self._x + ((row + _ROWS_AHEAD) * self._stride + line)).prefetch()
            values = self._x.load(row * self._stride, lanes)
            low.value, high.value = minimum(values, low.value), maximum(values, high.value)
            total.value += values
            squares.value = multiply_add(values, values, squares.value)
        centre = total.value / rows.to(F32) if centred else constant(0.0, F32, lanes)
        peak = maximum(maximum(high.value - centre, centre - low.value), 1e-30)
        if centred and target().pair_dot:  # it is the right-hand side: see `pair_sizes`
            peak = self._peak_of_pairs(centre, peak)
        real = real_columns(self.first, lanes, width)
        self.scales, gains, self.centre, self.total, self.squares = (
            select(real, value, 0.0)
            for value in (peak * (1 / 127), 127.0 / peak, centre, total.value, squares.value)
        )
        self.vectors = range(lanes // LANES)
        self._gains, self._centres = gains.split(len(self.vectors)), self.centre.split(len(self.vectors))

    def _peak_of_pairs(self, centre: Value, least: Value) -> Value:
        peak = Variable(least)
        for row in loop(1, self._rows, 2):
            before, own = (self._x.load(one * self._stride, centre.lanes) - centre for one in (row - 1, row))
            peak.value = maximum(abs(before + own), peak.value)
        return peak.value

    @staticmethod
    def count(width: int) -> int:
        lanes = target().tile[1] * LANES
        return round_up(width, lanes) // lanes

    def rounded(self, step: Value, vector: int) -> Value:
        """A step's rows of `LANES` columns. Rows past the last are zero."""
        values = [
            select(row < self._rows, x - self._centres[vector], 0.0) for row, x in self._step(step, vector)
        ]
        return interleave(values, self._gains[vector])

    def dithered(self, step: Value, vector: int) -> Value:
        """Right on average, however small. Rows past the last meet the other side's zeros."""
        values = [multiply_add(x, self._gains[vector], dither(row)) for row, x in self._step(step, vector)]
        return interleave(values, 1.0, int8_product(target()).zero_point)

    def _step(self, step: Value, vector: int) -> list[tuple[Value, Value]]:
        group = int8_product(target()).group
        rows = [step * group + r for r in range(group)]
        return [
            (row, self._x.load(minimum(row, self._rows - 1) * self._stride + vector * LANES, LANES))
            for row in rows
        ]


@dataclass(frozen=True)
class ColumnsToPanels:
    """The right-hand side, X. It leaves each column's sum, and sum of squares."""

    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, panels, sums = arguments.addresses(I32, F32, F32, F32)
        rows = Bounds(bounds).rows
        for index in share(_Strip.count(self.width), part, parts):
            strip = _Strip(x, rows, self.width, index, centred=True)
            panel = Panel(panels, index, steps_over(rows))
            sums[strip.first], sums[strip.first + stride(self.width)] = strip.total, strip.squares
            panel.biases[0], panel.scales[0] = strip.centre, strip.scales
            writers = [PanelWriter(panel, v * LANES) for v in strip.vectors]
            for step in loop(0, steps_over(rows)):
                for v, writer in enumerate(writers):
                    writer.write(step, strip.rounded(step, v))
            for writer in writers:
                writer.finish()


@dataclass(frozen=True)
class ColumnsToRows:
    """The left-hand side, dZᵀ. Its columns' sums follow their scales, and add to the bias's gradient."""

    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, out, scales, bias_gradient = arguments.addresses(I32, F32, I32, F32, F32)
        rows = Bounds(bounds).rows
        between = transposed_stride(rows)
        for index in share(_Strip.count(self.width), part, parts):
            strip = _Strip(x, rows, self.width, index, centred=False)
            scales[strip.first], scales[strip.first + stride(self.width)] = strip.scales, strip.total
            bias_gradient[strip.first] = bias_gradient.load(strip.first, strip.total.lanes) + strip.total
            for step in loop(0, steps_over(rows), LANES):
                # The steps pass through their place in `out`, where they are then transposed.
                corners = [out + ((strip.first + v * LANES) * between + step) for v in strip.vectors]
                for offset in loop(0, LANES):
                    for v, corner in enumerate(corners):
                        corner[offset * between] = strip.dithered(step + offset, v)
                for corner in corners:
                    for c, words in enumerate(
                        transpose([corner.load(between * r, LANES) for r in range(LANES)])
                    ):
                        corner[between * c] = words
