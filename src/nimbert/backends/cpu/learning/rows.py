"""The backward passes of the kernels that make a row at a time."""

from dataclasses import dataclass

from nimbert.backends.cpu.codegen import F32, I32, Pointer, Value, Variable, blocks, constant, loop, select
from nimbert.backends.cpu.kernels.layout import BLOCK, Bounds, real_columns, share, stride
from nimbert.backends.cpu.kernels.maths import multiply_add
from nimbert.backends.cpu.kernels.rows import row_sum, standardizers
from nimbert.backends.ops import Reduction
from nimbert.memory import round_up


@dataclass(frozen=True)
class NormInputGradient:
    """It leaves each row's mean and inverse deviation for `NormWeightGradient`."""

    width: int
    eps: float
    centred: bool
    scale: float
    adding: bool

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, gains, dy, statistics, dx = arguments.addresses(I32, *[F32] * 5)
        for row in share(Bounds(bounds).rows, part, parts):
            start = row * stride(self.width)
            statistics[2 * row], statistics[2 * row + 1] = self._row(x + start, gains, dy + start, dx + start)

    def _row(self, x: Pointer, gains: Pointer, dy: Pointer, dx: Pointer) -> tuple[Value, Value]:
        width = self.width
        mean, inverse = standardizers(x, width, self.eps, self.centred)
        # The parts of the gradient that would only shift or stretch the row have no effect.
        shift = row_sum(width, Value.__mul__, dy, gains) * (1 / width) if self.centred else 0.0
        stretch = row_sum(width, lambda d, g, v: d * g * (v - mean), dy, gains, x) * (
            inverse * inverse / width
        )
        for at, count in blocks(width, BLOCK):
            d, g, v = (pointer.load(at, BLOCK, count) for pointer in (dy, gains, x))
            block = (d * g - multiply_add(v - mean, stretch, shift)) * (inverse * self.scale)
            dx.store(at, block + dx.load(at, BLOCK, count) if self.adding else block, count)
        return mean, inverse * self.scale


@dataclass(frozen=True)
class NormWeightGradient:
    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, dy, statistics, d_gains, d_biases = arguments.addresses(I32, *[F32] * 5)
        rows = Bounds(bounds).rows
        for block in share(round_up(self.width, BLOCK) // BLOCK, part, parts):
            at = block * BLOCK
            gain, bias = (Variable(pointer.load(at, BLOCK)) for pointer in (d_gains, d_biases))
            for row in loop(0, rows):
                d, v = (pointer.load(row * stride(self.width) + at, BLOCK) for pointer in (dy, x))
                gain.value = multiply_add(d, (v - statistics[2 * row]) * statistics[2 * row + 1], gain.value)
                bias.value += d
            real = real_columns(at, BLOCK, self.width)
            d_gains[at], d_biases[at] = select(real, gain.value, 0.0), select(real, bias.value, 0.0)


@dataclass(frozen=True)
class PoolGradient:
    """For the first row, the last or the mean."""

    width: int
    how: Reduction
    adding: bool

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        table, dy, dx = arguments.addresses(I32, F32, F32)
        bounds, only_one = Bounds(table), self.how != "mean"
        for sequence in share(bounds.sequences, part, parts):
            first, length = bounds.span(sequence)
            for row in loop(0, 1 if only_one and self.adding else length):
                weight = select(row < 1, constant(1.0, F32), 0.0) if only_one else 1.0 / length.to(F32)
                target = dx + (first + (length - 1 - row if self.how == "last" else row)) * stride(self.width)
                for at, count in blocks(self.width, BLOCK):
                    block = dy.load(sequence * stride(self.width) + at, BLOCK, count) * weight
                    target.store(at, block + target.load(at, BLOCK, count) if self.adding else block, count)
