"""Elementary functions on vectors. Their polynomials are fitted when a kernel is compiled."""

import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from nimbert.backends.cpu.codegen import F32, I32, Number, Value, constant, intrinsic, select, target, unify
from nimbert.backends.ops import Activation

# Adding this leaves a float's nearest integer in the low bits of its mantissa.
ROUNDER = 1.5 * 2**23
LOG2_E = 1 / math.log(2)


def maximum(a: Value, b: Number) -> Value:
    return select(a < b, b, a)


def minimum(a: Value, b: Number) -> Value:
    return select(a > b, b, a)


def multiply_add(a: Number, b: Number, c: Number) -> Value:
    a, b, c = unify(a, b, c)
    return intrinsic("llvm.fma", a.type, a, b, c) if target().fused_multiply_add else a * b + c


def sqrt(x: Value) -> Value:
    return intrinsic("llvm.sqrt", x.type, x)


def reduce(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Fold a vector's lanes in a fixed order."""
    while x.lanes > 1:
        x = combine(*x.split(2))
    return x.lane(0)


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors, by riffling its halves together once for each bit of its side."""
    side, half = len(rows), len(rows) // 2
    riffle = [lane // 2 + side * (lane % 2) for lane in range(2 * side)]
    result = list(rows)
    for _ in range(side.bit_length() - 1):
        pairs = zip(result[:half], result[half:], strict=True)
        result = [a.pick(lanes, b) for a, b in pairs for lanes in (riffle[:side], riffle[side:])]
    return result


def interleave(vectors: Sequence[Value], gain: Number | Sequence[Number], zero_point: int = 0) -> Value:
    """Two or four vectors times a gain, or one each, rounded into the parts of each 32-bit lane."""
    bits = 32 // len(vectors)
    gains = gain if isinstance(gain, Sequence) else [gain] * len(vectors)
    words, *others = (
        multiply_add(x, factor, ROUNDER + zero_point).view(I32) & ((1 << bits) - 1)
        for x, factor in zip(vectors, gains, strict=True)
    )
    for place, field in enumerate(others, 1):
        words |= field << (place * bits)
    return words


def polynomial(
    x: Value,
    function: Callable[[float], float],
    span: tuple[float, float],
    degree: int,
    importance: Callable[[float], float] = lambda _: 1.0,
) -> Value:
    """`function(x)`, approximately, for x within `span`."""
    points = span[0] + (span[1] - span[0]) * (1 + np.polynomial.chebyshev.chebpts1(256)) / 2
    values, weights = [function(point) for point in points], [importance(point) for point in points]
    first, *rest = np.polyfit(points, values, degree, w=weights).tolist()
    result: Any = first
    for coefficient in rest:
        result = multiply_add(result, x, coefficient)
    return cast(Value, result)


def exp2(x: Value, *, precise: bool, unit: Number = 1.0) -> Value:
    """2 to the power of `x * unit`, up to the 100th; within 2e-7 if `precise`, and otherwise 2e-4."""
    x = maximum(x, -64.0 / unit)  # far enough from the denormals, which are slow
    rounded = multiply_add(x, unit, ROUNDER)
    power = polynomial(multiply_add(x, unit, ROUNDER - rounded), math.exp2, (-0.5, 0.5), 5 if precise else 3)
    return (power.view(I32) + (rounded.view(I32) << 23)).view(F32)


def log(x: Value) -> Value:
    """Of a positive number, within 1e-6."""
    bits = x.view(I32)
    mantissa = ((bits & 0x7FFFFF) | 0x3F800000).view(F32) - 1.5
    rest = polynomial(mantissa, lambda m: math.log(m + 1.5), (-0.5, 0.5), 8)
    return multiply_add(((bits >> 23) - 127).to(F32), math.log(2), rest)


def _sigmoid(x: Value) -> Value:
    return 1.0 / (exp2(minimum(-x, 40.0), precise=True, unit=LOG2_E) + 1.0)


_GELU_TAILS: dict[str, Callable[[float], float]] = {
    "gelu": lambda t: math.erfc(t / math.sqrt(2)) / 2,
    "gelu_tanh": lambda t: 1 / (1 + math.exp(2 * math.sqrt(2 / math.pi) * (t + 0.044715 * t**3))),
}


def activate(x: Value, activation: Activation | None, *, precise: bool) -> Value:
    if activation is None:
        return x
    if activation == "relu":
        return maximum(x, 0.0)
    if activation == "tanh":
        return 1.0 - 2.0 / (exp2(minimum(x, 20.0) * (2 / math.log(2)), precise=True) + 1.0)
    if activation == "silu":
        return x * _sigmoid(x)

    # GELU is ReLU less a bump, |x| tail(|x|), which vanishes a few units from zero.
    tail = _GELU_TAILS[activation]
    reach = 6.0 if precise else 4.0
    t = minimum(abs(x), reach)
    if precise:
        logarithm = polynomial(t, lambda t: math.log2(tail(t)), (0, reach), 8, lambda t: tail(t) + 1e-8)
        height = exp2(logarithm, precise=True)
    else:
        root = polynomial(t, lambda t: tail(t) ** 0.25, (0, reach), 4, lambda t: (t + 0.1) * tail(t) ** 0.75)
        height = (root * root) * (root * root)
    return multiply_add(-t, height, maximum(x, 0.0))


def slope(x: Value, activation: Activation) -> Value:
    """The activation's derivative, within 2e-3."""
    if activation == "relu":
        return select(x > 0.0, constant(1.0, F32, x.lanes), 0.0)
    if activation == "tanh":
        y = activate(x, activation, precise=False)
        return 1.0 - y * y
    if activation == "silu":
        y = _sigmoid(x)
        return y * multiply_add(x, 1.0 - y, 1.0)

    def bump(t: float) -> float:
        return t * _GELU_TAILS[activation](t)

    rise = polynomial(minimum(abs(x), 4.0), lambda t: (bump(t + 1e-6) - bump(t - 1e-6)) / 2e-6, (0, 4.0), 7)
    return select(x > 0.0, 1.0 - rise, rise)
