"""Elementary functions on vectors. Their polynomials are fitted when a kernel is compiled."""

import math
from collections.abc import Callable

import numpy as np

from nimbert.backends.cpu.codegen import F32, I32, Number, Value, intrinsic, select, target, unify
from nimbert.backends.ops import Activation

# Adding this leaves a float's nearest integer in the low bits of its mantissa.
ROUNDER = 1.5 * 2**23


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
    result: Value = first
    for coefficient in rest:
        result = multiply_add(result, x, coefficient)
    return result


def exp2(x: Value, *, precise: bool, unit: Number = 1.0) -> Value:
    """2 to the power of `x * unit`, up to the 100th; within 2e-7 if `precise`, and otherwise 2e-4."""
    x = maximum(x, -64.0 / unit)  # far enough from the denormals, which are slow
    rounded = multiply_add(x, unit, ROUNDER)
    power = polynomial(multiply_add(x, unit, ROUNDER - rounded), math.exp2, (-0.5, 0.5), 5 if precise else 3)
    return (power.view(I32) + (rounded.view(I32) << 23)).view(F32)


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
