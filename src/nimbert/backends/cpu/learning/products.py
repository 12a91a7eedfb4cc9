"""A linear layer's three products. With Z = X Wᵀ + b, they are Z itself, dX = dZ W and dW = dZᵀ X.

Scales belong to indexes that are not summed over, so the sums stay integers.
"""

from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I8,
    I16,
    I32,
    I64,
    Index,
    Pointer,
    Value,
    Variable,
    constant,
    target,
    when,
)
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, Bounds, share, stride
from nimbert.backends.cpu.kernels.linear import Matrix, multiply
from nimbert.backends.cpu.kernels.masks import Mask
from nimbert.backends.cpu.kernels.maths import ROUNDER, activate, multiply_add, reduce, slope
from nimbert.backends.cpu.kernels.quantize import quantized_stride, round_row
from nimbert.backends.cpu.kernels.tile import int8_product
from nimbert.backends.cpu.learning.columns import dither, steps_over, transposed_stride
from nimbert.backends.cpu.learning.halves import narrow, widen
from nimbert.backends.ops import Activation

_BAND = 256
_SLOPE_UNIT = 112  # slopes are kept in 8 bits, and GELU's reaches 1.13


@dataclass(frozen=True)
class Forward:
    """It keeps the activation's slopes for the backward pass."""

    depth: int
    width: int
    activation: Activation | None
    dropout: bool
    residual: bool

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, table, row_keys, slopes, x, scales, panels, residual, out = arguments.addresses(
            I32, I32, I32, I8, *[F32] * 5
        )
        mask = Mask(table, row_keys) if self.dropout else None
        inputs = Matrix.quantized(x, scales, Bounds(bounds).rows, self.depth)
        for row, column, y in multiply(inputs, panels, self.width, part, parts, _BAND):
            at = row * stride(self.width) + column
            if self.activation:
                slopes[at] = multiply_add(slope(y, self.activation), _SLOPE_UNIT, ROUNDER).view(I32).to(I8)
            y = activate(y, self.activation, precise=False)
            y = mask.apply(y, row, column) if mask else y
            out[at] = y + residual.load(at, LANES) if self.residual else y


@dataclass(frozen=True)
class Unwind:
    """From the gradient of a layer's result, back through dropout and activation, to dZ and its int8 rows."""

    width: int
    activation: bool
    dropout: bool
    dithered: bool  # over a vocabulary, most of the gradient lies in values that would round to zero

    @property
    def scratch(self) -> int:
        return stride(self.width)

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, table, row_keys, slopes, weight_scales, scratch, dy, dz, integers, scales = (
            arguments.addresses(I32, I32, I32, I8, *[F32] * 6)
        )
        mask = Mask(table, row_keys) if self.dropout else None
        product = int8_product(target())
        for row in share(Bounds(bounds).rows, part, parts):

            def unwound(at: Index, count: int, row: Value = row) -> Value:
                place = row * stride(self.width) + at
                block = dy.load(place, BLOCK, count)
                if self.activation:
                    block *= slopes.load(place, BLOCK, count).to(F32) * (1 / _SLOPE_UNIT)
                if mask:
                    block = mask.apply(block, row, at)
                if self.activation or mask:
                    dz[place] = block
                return block * weight_scales.load(at, BLOCK, count)

            def noise(at: Value, row: Value = row) -> Value:
                return dither(constant(list(range(BLOCK)), I32) + (at + row * self.width).to(I32), 1.0)

            floats = scratch + part * self.scratch
            rounded = integers + row * quantized_stride(self.width, product)
            scales[row] = round_row(
                self.width, unwound, floats, rounded, product.zero_point, noise if self.dithered else None
            )


@dataclass(frozen=True)
class InputGradient:
    depth: int
    width: int
    adding: bool

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, dz, scales, panels, out = arguments.addresses(I32, *[F32] * 4)
        inputs = Matrix.quantized(dz, scales, Bounds(bounds).rows, self.width)
        for row, column, y in multiply(inputs, panels, self.depth, part, parts, _BAND):
            at = row * stride(self.depth) + column
            out[at] = y + out.load(at, LANES) if self.adding else y


@dataclass(frozen=True)
class WeightGradient:
    """In bfloat16. A step's first pass overwrites it, so that nothing need clear it.

    It leaves the sums of the gradient's squares, for clipping.
    """

    depth: int
    width: int

    @property
    def most_sums(self) -> int:
        return -(-self.width // _BAND) * -(-self.depth // LANES)

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, earlier_passes, dz, scales, panels, out, sums = arguments.addresses(I32, I32, *[F32] * 5)
        tokens, adding = Bounds(bounds).rows, earlier_passes[0] > 0
        shape = constant(self.width, I64), steps_over(tokens), transposed_stride(tokens)
        inputs = Matrix(dz, scales, *shape, bias_factors=scales + stride(self.width))
        halves, squares = out.view(I16), Variable(zeros := constant(0.0, F32, LANES))

        def leave_sum(piece: Value) -> None:
            sums[piece], squares.value = reduce(squares.value, Value.__add__), zeros

        for row, column, y in multiply(inputs, panels, self.depth, part, parts, _BAND, leave_sum):
            at, total = row * stride(self.depth) + column, Variable(y)
            with when(adding):
                total.value += widen(halves.load(at, LANES))
            halves[at] = narrow(total.value, chance=y).to(I16)
            squares.value = multiply_add(total.value, total.value, squares.value)
