"""Attention within each sequence, with no padding and no mask.

A vector's lanes are queries. So only the queries are transposed, the softmax runs down the keys
without ever combining lanes, and keys and values are read where they lie.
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
    longest: int  # the most keys that a sequence can have
    precise: bool
    probabilities: bool  # also write them out, as (queries, keys × heads)

    @property
    def scratch(self) -> int:
        """Floats for each part: the transposed queries, their softmax sums, and their scores."""
        return MOST_QUERIES * (round_up(self.head_width, LANES) + 1 + self.longest + LANES)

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
                key_corner = first_key * self._stride + head * self.head_width
                done = Variable(constant(0, I64))
                for lanes in range(min(MOST_QUERIES, target().tile[1] * LANES), 0, -LANES):
                    with repeat() as leave_unless:
                        leave_unless(done.value + (lanes - LANES) < queries)
                        row, count = first_query + done.value, minimum(queries - done.value, lanes)
                        corner = row * self._stride + head * self.head_width
                        self._transpose(q + corner, transposed, lanes)
                        self._score(transposed, k + key_corner, keys, scores, lanes)
                        inverses[0] = self._softmax(scores, keys, lanes)
                        self._mix(scores, inverses, v + key_corner, keys, out + corner, count, lanes)
                        if self.probabilities:
                            self._show(scores, inverses, keys, shown + head, row, count, lanes)
                        done.value += lanes

    def _transpose(self, q: Pointer, transposed: Pointer, lanes: int) -> None:
        for query in loop(0, lanes, LANES):
            for channel in loop(0, self.head_width, LANES):
                corner = q + (query * self._stride + channel)
                square = transpose([corner.load(r * self._stride, LANES) for r in range(LANES)])
                for c, column in enumerate(square):
                    transposed[(channel + c) * lanes + query] = column * (self.scale / math.log(2))

    def _score(self, transposed: Pointer, k: Pointer, keys: Value, scores: Pointer, lanes: int) -> None:
        zeros = [constant(0.0, F32, LANES)] * (lanes // LANES)
        height = tile_height(len(zeros))
        for key in loop(0, keys, height):
            rows = k + key * self._stride
            sums = tile(FLOATS, zeros, height, self.head_width, rows, (self._stride, 1), transposed, lanes)
            for r in range(height):
                for i, score in enumerate(sums[r]):
                    scores[(key + r) * lanes + i * LANES] = score

    def _softmax(self, scores: Pointer, keys: Value, lanes: int) -> Value:
        """Replace the scores by their exponentials, and return the inverse of each query's sum."""
        peak, total = Variable(scores.load(0, lanes)), Variable(constant(0.0, F32, lanes))
        for key in loop(1, keys):
            peak.value = maximum(peak.value, scores.load(key * lanes, lanes))
        for key in loop(0, keys):
            weight = exp2(scores.load(key * lanes, lanes) - peak.value, precise=self.precise)
            scores[key * lanes] = weight
            total.value += weight
        return 1.0 / total.value

    def _mix(
        self,
        weights: Pointer,
        inverses: Pointer,
        v: Pointer,
        keys: Value,
        out: Pointer,
        count: Value,
        lanes: int,
    ) -> None:
        for channel, width in blocks(self.head_width, target().tile[1] * LANES):
            zeros = [constant(0.0, F32, LANES)] * (round_up(width, LANES) // LANES)
            height = tile_height(len(zeros))
            for query in loop(0, count, height):
                sums = tile(
                    FLOATS, zeros, height, keys, weights + query, (1, lanes), v + channel, self._stride
                )
                for r in range(height):
                    with when(query + r < count):  # further rows belong to the next sequence
                        row = out + ((query + r) * self._stride + channel)
                        for i, mixed in enumerate(sums[r]):
                            row.store(i * LANES, mixed * inverses[query + r], min(LANES, width - i * LANES))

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
