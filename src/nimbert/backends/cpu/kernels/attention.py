"""Attention within each sequence, with no padding and no mask.

A vector's lanes are queries. So only the queries are transposed, the softmax runs down the keys
without ever combining lanes, and neither keys nor values need to be turned.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I32,
    I64,
    Pointer,
    Value,
    Variable,
    blocks,
    constant,
    loop,
    repeat,
    target,
    when,
)
from nimbert.backends.cpu.kernels.layout import LANES, Bounds, share, stride
from nimbert.backends.cpu.kernels.maths import exp2, maximum, minimum
from nimbert.backends.cpu.kernels.operands import (
    TOP_WEIGHT,
    Head,
    Operands,
    in_place,
    pair,
    rounded,
    rounded_words,
)
from nimbert.backends.cpu.kernels.tile import FLOATS, tile
from nimbert.memory import round_up

MOST_QUERIES = 2 * LANES


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors, by riffling its halves together once for each bit of its side."""
    side, half = len(rows), len(rows) // 2
    riffle = [lane // 2 + side * (lane % 2) for lane in range(2 * side)]
    result = list(rows)
    for _ in range(side.bit_length() - 1):
        pairs = zip(result[:half], result[half:], strict=True)
        result = [a.pick(lanes, b) for a, b in pairs for lanes in (riffle[:side], riffle[side:])]
    return result


def tile_height(vectors: int) -> int:
    """The most rows, as a divisor of `LANES`, that fit in the registers at this many vectors a row."""
    return min(8, 1 << (math.prod(target().tile) // vectors).bit_length() - 1)


@dataclass(frozen=True)
class Attention:
    heads: int
    head_width: int
    scale: float
    longest: int  # the most rows that a sequence can have
    precise: bool
    probabilities: bool  # also write them out, as (queries, keys × heads); only if `precise`

    @property
    def scratch(self) -> int:
        """Words for each part: the softmax sums, transposed queries and scores, then rounded operands."""
        return self._block_words + rounded_words(self.head_width, self.longest)

    @property
    def _block_words(self) -> int:
        return MOST_QUERIES * (1 + round_up(self.head_width, LANES) + self.longest + LANES)

    @property
    def _stride(self) -> int:
        return stride(self.heads * self.head_width)

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        query_table, key_table, q, k, v, scratch, out, shown = arguments.addresses(I32, I32, *[F32] * 6)
        query_bounds, key_bounds = Bounds(query_table), Bounds(key_table)
        inverses = scratch + part * self.scratch
        transposed = inverses + MOST_QUERIES
        scores = transposed + MOST_QUERIES * round_up(self.head_width, LANES)

        for sequence in loop(0, query_bounds.sequences):
            first_query, queries = query_bounds.span(sequence)
            first_key, keys = key_bounds.span(sequence)
            for head in share(self.heads, part, parts):
                corner, key_corner = (
                    row * self._stride + head * self.head_width for row in (first_query, first_key)
                )
                floats = Head(
                    q + corner, k + key_corner, v + key_corner, queries, keys, self.head_width, self._stride
                )
                if self.precise or not target().integer_attention:
                    operands = in_place(floats)
                else:
                    operands = rounded(floats, inverses + self._block_words, self.longest)

                progress = Variable(constant(0, I64))
                for lanes in range(min(MOST_QUERIES, target().tile[1] * LANES), 0, -LANES):
                    with repeat() as leave_unless:
                        done = progress.value
                        leave_unless(done + (lanes - LANES) < queries)
                        count = minimum(queries - done, lanes)
                        _transpose_queries(operands, done, transposed, lanes)
                        _score(operands, transposed, keys, scores, lanes)
                        inverses[0] = operands.value_unit / self._softmax(operands, scores, keys, lanes)
                        self._mix(
                            operands,
                            scores,
                            inverses,
                            keys,
                            out + (corner + done * self._stride),
                            count,
                            lanes,
                        )
                        if self.probabilities:
                            self._show(scores, inverses, keys, shown + head, first_query + done, count, lanes)
                        progress.value = done + lanes

    def _softmax(self, operands: Operands, scores: Pointer, keys: Value, lanes: int) -> Value:
        """Replace the scores by their exponentials, and return each query's sum."""
        sums, unit = scores.view(operands.scoring.sum), operands.score_unit * (self.scale / math.log(2))
        peak, total = Variable(sums.load(0, lanes)), Variable(constant(0.0, F32, lanes))
        for key in loop(1, keys):
            peak.value = maximum(peak.value, sums.load(key * lanes, lanes))

        def weight(key: Value) -> Value:
            result = exp2(
                (sums.load(key * lanes, lanes) - peak.value).to(F32), precise=self.precise, unit=unit
            )
            total.value += result
            return result

        if operands.mixing is FLOATS:
            for key in loop(0, keys):
                scores[key * lanes] = weight(key)
            return total.value
        pairs = keys // 2
        for step in loop(0, pairs):
            scores[step * lanes] = pair(weight(2 * step), weight(2 * step + 1), TOP_WEIGHT)
        with when(2 * pairs < keys):
            scores[pairs * lanes] = pair(weight(keys - 1), constant(0.0, F32, lanes), TOP_WEIGHT)
        return total.value * TOP_WEIGHT

    def _mix(
        self,
        operands: Operands,
        weights: Pointer,
        inverses: Pointer,
        keys: Value,
        out: Pointer,
        count: Value,
        lanes: int,
    ) -> None:
        product = operands.mixing
        steps = (keys + (product.group - 1)) // product.group
        for channel, width in blocks(self.head_width, target().tile[1] * LANES):
            zeros = [constant(0, product.sum, LANES)] * (round_up(width, LANES) // LANES)
            height, values = tile_height(len(zeros)), operands.v + channel * product.group
            for query in loop(0, count, height):
                sums = tile(
                    product, zeros, height, steps, weights + query, (1, lanes), values, operands.v_stride
                )
                for r in range(height):
                    with when(query + r < count):  # further rows belong to the next sequence
                        row = out + ((query + r) * self._stride + channel)
                        for i, mixed in enumerate(sums[r]):
                            row.store(
                                i * LANES, mixed.to(F32) * inverses[query + r], min(LANES, width - i * LANES)
                            )

    def _show(
        self,
        weights: Pointer,
        inverses: Pointer,
        keys: Value,
        shown: Pointer,
        row: Value,
        count: Value,
        lanes: int,
    ) -> None:
        for query in loop(0, count):
            start = shown + (row + query) * stride(self.longest * self.heads)
            for key in loop(0, keys):
                start[key * self.heads] = weights[key * lanes + query] * inverses[query]


def _transpose_queries(operands: Operands, first: Value, transposed: Pointer, lanes: int) -> None:
    for query in loop(0, lanes, LANES):
        for word in loop(0, operands.depth, LANES):
            corner = operands.q + ((first + query) * operands.stride + word)
            for c, column in enumerate(
                transpose([corner.load(r * operands.stride, LANES) for r in range(LANES)])
            ):
                transposed[(word + c) * lanes + query] = column


def _score(operands: Operands, transposed: Pointer, keys: Value, scores: Pointer, lanes: int) -> None:
    product, queries = operands.scoring, transposed.view(operands.scoring.input)
    zeros = [constant(0, product.sum, LANES)] * (lanes // LANES)
    height = tile_height(len(zeros))
    for key in loop(0, keys, height):
        rows, strides = operands.k + key * operands.stride, (operands.stride, 1)
        sums = tile(product, zeros, height, operands.depth, rows, strides, queries, lanes * product.group)
        for r in range(height):
            for i, score in enumerate(sums[r]):
                scores[(key + r) * lanes + i * LANES] = score
