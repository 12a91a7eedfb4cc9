"""One head's queries, keys and values as attention's tiles read them: in place, or rounded to 16 bits."""

import functools
import math
from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I16,
    I32,
    Index,
    Number,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
)
from nimbert.backends.cpu.kernels.layout import LANES, SPARE_ROWS
from nimbert.backends.cpu.kernels.maths import ROUNDER, maximum, minimum, multiply_add, reduce
from nimbert.backends.cpu.kernels.tile import FLOATS, WORDS, Product
from nimbert.memory import round_up

TOP_WEIGHT = 8192  # what a query's largest softmax weight is rounded to
_LARGEST_SUM = 2**30 * 0.99  # so that two sums' difference fits in 32 bits too


@dataclass(frozen=True)
class Operands:
    product: Product
    q: Pointer
    k: Pointer
    depth: int  # 32-bit words in a row of `q` or `k`
    stride: int  # and between their rows
    v: Pointer
    v_stride: int  # elements between the steps of a tile
    score_unit: Number = 1.0  # what 1 in a score stands for
    value_unit: Number = 1.0


def in_place(q: Pointer, k: Pointer, v: Pointer, width: int, stride: int) -> Operands:
    return Operands(FLOATS, q, k, width, stride, v, stride)


def rounded_words(width: int, longest: int) -> int:
    """The scratch that `rounded` needs."""
    return 3 * (longest + SPARE_ROWS) * _depth(width)


def rounded(
    q: Pointer,
    k: Pointer,
    v: Pointer,
    width: int,
    stride: int,
    queries: Value,
    keys: Value,
    scratch: Pointer,
    longest: int,
) -> Operands:
    """16-bit products run at twice the speed of floats, and add little to the error of int8 layers.

    Each of the three gets one scale, the largest with which no sum can overflow.
    """
    depth = _depth(width)
    q_words, k_words, v_words = (scratch.view(I32) + i * (longest + SPARE_ROWS) * depth for i in range(3))
    reach = math.sqrt(_LARGEST_SUM / width)

    def vectors(x: Pointer, row: Index) -> list[Value]:
        counts = {at: min(LANES, width - at) for at in range(0, 2 * depth, LANES)}
        return [
            x.load(row * stride + at, LANES, n) if n > 0 else constant(0.0, F32, LANES)
            for at, n in counts.items()
        ]

    def peak(x: Pointer, rows: Value) -> Value:
        peaks = [Variable(constant(1e-15, F32, LANES)) for _ in range(2 * depth // LANES)]
        for row in loop(0, rows):
            for so_far, part in zip(peaks, vectors(x, row), strict=True):
                so_far.value = maximum(so_far.value, abs(part))
        return reduce(functools.reduce(maximum, (so_far.value for so_far in peaks)), maximum)

    q_unit, k_unit = peak(q, queries) * (1 / reach), peak(k, keys) * (1 / reach)
    v_unit = peak(v, keys) / minimum(2 * _LARGEST_SUM / TOP_WEIGHT / keys.to(F32) - 1.0, 32000.0)

    # A word holds the two factors that a step multiplies: two channels here, and two keys below.
    for x, rows, words, gain in ((q, queries, q_words, 1.0 / q_unit), (k, keys, k_words, 1.0 / k_unit)):
        for row in loop(0, rows):
            parts = vectors(x, row)
            for i, (low, high) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
                words[row * depth + i * LANES] = pair(low, high, gain)
    gain = 1.0 / v_unit
    for row in loop(0, keys, 2):  # the row after an odd one out is not ours, and gets no weight
        for i, (low, high) in enumerate(zip(vectors(v, row), vectors(v, row + 1), strict=True)):
            v_words[row * depth + i * LANES] = pair(low, high, gain)
    return Operands(
        WORDS, q_words, k_words, depth, depth, v_words.view(I16), 4 * depth, q_unit * k_unit, v_unit
    )


def pair(low: Value, high: Value, gain: Number) -> Value:
    """Two vectors times `gain`, rounded into the halves of each lane."""
    low, high = (multiply_add(half, gain, ROUNDER).view(I32) for half in (low, high))
    return (low & 0xFFFF) | (high << 16)


def _depth(width: int) -> int:
    return round_up(width, 2 * LANES) // 2
