"""One head's queries, keys and values as attention's tiles read them: in place, or rounded."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from nimbert.backends.cpu.codegen import F32, I16, I32, Index, Number, Pointer, Value, Variable, loop, target
from nimbert.backends.cpu.kernels.layout import LANES, SPARE_ROWS
from nimbert.backends.cpu.kernels.maths import ROUNDER, interleave, maximum, minimum, multiply_add, reduce
from nimbert.backends.cpu.kernels.tile import FLOATS, WORDS, Product, int8_product

TOP_WEIGHT = 8192  # what a query's largest softmax weight is rounded to
# Over more keys than this, too much weight would round to zero, and the values would be left too few bits.
MOST_ROUNDED_KEYS = 1024
_TINY = 1e-15


@dataclass(frozen=True)
class Head:
    """Floats where the linear layers left them."""

    q: Pointer
    k: Pointer
    v: Pointer
    queries: Value
    keys: Value
    width: int
    stride: int


@dataclass(frozen=True)
class Operands:
    scoring: Product
    q: Pointer
    k: Pointer
    depth: int  # 32-bit words in a row of `q` or `k`
    stride: int  # and between their rows
    mixing: Product
    v: Pointer
    v_stride: int  # elements between the steps of a tile
    score_unit: Number = 1.0  # what 1 in a score stands for
    value_unit: Number = 1.0

    def from_key(self, first: Value) -> Operands:
        """`first` is even."""
        return replace(
            self, k=self.k + first * self.stride, v=self.v + first // self.mixing.group * self.v_stride
        )

    def with_float_values(self, head: Head) -> Operands:
        return replace(self, mixing=FLOATS, v=head.v, v_stride=head.stride, value_unit=1.0)


def in_place(head: Head) -> Operands:
    return Operands(FLOATS, head.q, head.k, head.width, head.stride, FLOATS, head.v, head.stride)


def rounded_words(width: int, longest: int) -> int:
    """The scratch that `rounded` needs."""
    return 3 * (longest + SPARE_ROWS) * _lanes(width) // 2


def rounded(head: Head, scratch: Pointer, longest: int, summed: Value) -> Operands:
    """Queries and keys in 8 bits. Values get 16, as must their weights, whose long tail adds up.

    `summed` is the most values that a query mixes.
    """
    lanes, scoring = _lanes(head.width), int8_product(target().unpaired)
    q, k, v = (scratch + i * rounded_words(head.width, longest) // 3 for i in range(3))
    q, k = q.view(scoring.input), k.view(scoring.input)

    def row_of(x: Pointer, row: Index) -> Value:
        return x.load(row * head.stride, lanes, head.width)

    def over_rows(x: Pointer, rows: Value, *folds: Callable[[Value, Value], Value]) -> list[Value]:
        results = [Variable(fold(row_of(x, 0), row_of(x, 0))) for fold in folds]
        for row in loop(1, rows):
            for result, fold in zip(results, folds, strict=True):
                result.value = fold(result.value, row_of(x, row))
        return [result.value for result in results]

    def largest(so_far: Value, row: Value) -> Value:
        return maximum(abs(so_far), abs(row))

    # Every channel of the keys is stretched over the whole range. The stretch moves into the queries,
    # and the shift adds the same to all of a query's scores, which the softmax ignores.
    low, high = over_rows(head.k, head.keys, minimum, maximum)
    k_units, centres = maximum(high - low, _TINY) * (1 / 254), (high + low) * 0.5
    (q_peaks,) = over_rows(head.q, head.queries, largest)
    score_unit = maximum(reduce(q_peaks * k_units, maximum), _TINY) * (1 / 127)
    # As fine as it can be with no sum overflowing.
    (v_peaks,) = over_rows(head.v, head.keys, largest)
    v_reach = minimum(0.99 * 2**31 / TOP_WEIGHT / summed.to(F32) - 1.0, 32000.0)
    value_unit = maximum(reduce(v_peaks, maximum), _TINY) / v_reach

    k_gains, q_gains, v_gain = 1.0 / k_units, k_units * (1.0 / score_unit), 1.0 / value_unit
    for row in loop(0, head.keys):
        stretched = multiply_add(row_of(head.k, row) - centres, k_gains, ROUNDER + scoring.zero_point)
        k[row * lanes] = stretched.view(I32).to(scoring.input)
    for row in loop(0, head.queries):
        q[row * lanes] = multiply_add(row_of(head.q, row), q_gains, ROUNDER).view(I32).to(scoring.input)
    for step in loop(0, (head.keys + 1) // 2):  # the row after an odd one out is not ours, and gets no weight
        v[step * lanes] = interleave([row_of(head.v, 2 * step), row_of(head.v, 2 * step + 1)], v_gain)
    words = q.view(I32), k.view(I32), -(-head.width // scoring.group), lanes // scoring.group
    return Operands(scoring, *words, WORDS, v.view(I16), 2 * lanes, score_unit, value_unit)


def _lanes(width: int) -> int:
    return max(LANES, 1 << (width - 1).bit_length())
