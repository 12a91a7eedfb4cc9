"""Rows of floats to rows of int8, for inputs and weights alike.

Each channel is shifted and scaled, then blocks of channels are rotated, which spreads an outlier
over its whole block. Only then is the row rounded, with a scale of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I32,
    Index,
    Pointer,
    Value,
    Variable,
    blocks,
    constant,
    loop,
    target,
)
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, Bounds, share, stride
from nimbert.backends.cpu.kernels.maths import ROUNDER, maximum, multiply_add, reduce
from nimbert.backends.cpu.kernels.tile import Product, int8_product
from nimbert.memory import round_up


def quantized_stride(width: int, product: Product) -> int:
    """The 32-bit words between quantised rows."""
    return round_up(width, BLOCK) // product.group + LANES


def rotate(x: Value) -> Value:
    """The Walsh-Hadamard transform. Two vectors' dot product grows by `BLOCK`, and is otherwise kept."""
    distance = 1
    while distance < BLOCK:
        signs = constant([-1.0 if lane & distance else 1.0 for lane in range(BLOCK)], F32)
        x = multiply_add(x, signs, x.pick(lane ^ distance for lane in range(BLOCK)))
        distance *= 2
    return x


def round_row(
    width: int,
    block: Callable[[Index, int], Value],
    floats: Pointer,
    out: Pointer,
    zero_point: int,
    dither: Callable[[Value], Value] | None = None,
    sizes: Callable[[Value], Value] = abs,
) -> Value:
    """Round the row that `block(start, count)` gives into `out`, by way of `floats`. Return its scale.

    `dither(start)` is added just before rounding. The largest of the `sizes` gets the top of the range.
    """
    peaks = Variable(constant(1e-30, F32, BLOCK))
    for at, count in blocks(width, BLOCK):
        floats[at] = values = block(at, count)
        peaks.value = maximum(sizes(values), peaks.value)
    peak = reduce(peaks.value, maximum)

    reach = 126.0 if dither else 127.0
    inverse, integers = reach / peak, out.view(int8_product(target()).input)
    for at in loop(0, width, BLOCK):
        if dither is None:
            rounded = multiply_add(floats.load(at, BLOCK), inverse, ROUNDER + zero_point)
        else:
            rounded = multiply_add(floats.load(at, BLOCK), inverse, dither(at)) + (ROUNDER + zero_point)
        integers[at] = rounded.view(I32).to(integers.element)
    return peak * (1 / reach)


@dataclass(frozen=True)
class Quantize:
    width: int

    @property
    def scratch(self) -> int:
        return stride(self.width)

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, gains, shifts, scratch, out, scales = arguments.addresses(I32, *[F32] * 6)
        product = int8_product(target())
        for row in share(Bounds(bounds).rows, part, parts):
            source = x + row * stride(self.width)

            def conditioned(at: Index, count: int, source: Pointer = source) -> Value:
                return rotate(multiply_add(*(p.load(at, BLOCK, count) for p in (source, gains, shifts))))

            integers = out + row * quantized_stride(self.width, product)
            scales[row] = round_row(
                self.width, conditioned, scratch + part * self.scratch, integers, product.zero_point
            )
