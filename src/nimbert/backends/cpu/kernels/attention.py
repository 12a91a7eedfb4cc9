"""Attention within each sequence, with no padding and no mask.

A vector's lanes are queries. So only the queries are transposed, the softmax runs down the keys
without ever combining lanes, and neither keys nor values need to be turned.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.cpu.codegen import (
    F32,
    I32,
    I64,
    Number,
    Pointer,
    Value,
    Variable,
    blocks,
    constant,
    loop,
    repeat,
    select,
    target,
    when,
)
from nimbert.backends.cpu.kernels.layout import LANES, Bounds, share, stride
from nimbert.backends.cpu.kernels.masks import Mask
from nimbert.backends.cpu.kernels.maths import exp2, interleave, maximum, minimum, transpose
from nimbert.backends.cpu.kernels.operands import (
    MOST_ROUNDED_KEYS,
    TOP_WEIGHT,
    Head,
    Operands,
    in_place,
    rounded,
    rounded_words,
)
from nimbert.backends.cpu.kernels.tile import FLOATS, tile
from nimbert.memory import round_up

MOST_QUERIES = 2 * LANES
UNSEEN = -1e30  # the score of a key that a query must not see


def distances_covered(longest: int) -> NDArray[np.int64]:
    """How far behind its query a key is, for each column of a table of biases."""
    return np.arange(-longest, longest + MOST_QUERIES)


def tile_height(vectors: int) -> int:
    """The most rows, as a divisor of `LANES`, that fit in the registers at this many vectors a row."""
    return min(8, 1 << (math.prod(target().tile) // vectors).bit_length() - 1)


def query_blocks(queries: Value) -> Iterator[tuple[Value, Value, int]]:
    """Loop over (first query, count, lanes): wide blocks, then a narrow one if that is enough."""
    progress = Variable(constant(0, I64))
    for lanes in range(min(MOST_QUERIES, target().tile[1] * LANES), 0, -LANES):
        with repeat() as leave_unless:
            done = progress.value
            leave_unless(done + (lanes - LANES) < queries)
            yield done, minimum(queries - done, lanes), lanes
            progress.value = done + lanes


@dataclass(frozen=True)
class Place:
    """One head of one sequence."""

    index: Value
    first: Value  # the first query's row
    queries: Value
    keys: Value
    corner: Value  # of its queries, as an offset
    key_corner: Value
    width: int
    stride: int
    mask: Mask | None
    biases: Value  # where its row in a table of biases has the distance zero

    def head(self, q: Pointer, k: Pointer, v: Pointer) -> Head:
        corners = q + self.corner, k + self.key_corner, v + self.key_corner
        return Head(*corners, self.queries, self.keys, self.width, self.stride)


@dataclass(frozen=True)
class Block:
    """Some of a place's queries, and the keys that any of them sees."""

    first: Value
    queries: Value
    lanes: int
    first_key: Value
    keys: Value


@dataclass(frozen=True)
class Dropping:
    keep: Callable[[Value, Value], Value] = lambda _, weights: weights
    gain: Number = 1.0


@dataclass(frozen=True)
class Attention:
    heads: int
    head_width: int
    scale: float
    longest: int  # the most rows that a sequence can have
    precise: bool
    probabilities: bool  # also write them out, as (queries, keys × heads); only if `precise`
    dropout: bool
    causal: bool
    biased: bool
    reach: int

    @classmethod
    def of(
        cls,
        width: int,
        options: Mapping[str, Any],
        longest: int,
        *,
        precise: bool = False,
        shown: bool = False,
        training: bool = False,
    ) -> Self:
        """From the options of `Ops.attention`."""
        heads, flags = (
            options["heads"],
            (training and bool(options["dropout"]), options["causal"], bool(options["bias"])),
        )
        return cls(heads, width // heads, options["scale"], longest, precise, shown, *flags, options["reach"])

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
        tables = arguments.addresses(I32, I32, I32, I32, *[F32] * 7)
        biases, q, k, v, scratch, out, shown = tables[4:]
        inverses, transposed, scores = self._areas(scratch, part)

        def attend(place: Place, whole: Operands) -> None:
            for block in self._blocks(place):
                operands, keys, lanes = whole.from_key(block.first_key), block.keys, block.lanes
                score(operands, block.first, transposed, keys, scores, lanes)
                adjusted = self._adjust(operands, scores, biases, place, block)
                totals = self._softmax(adjusted, scores, keys, lanes, self._dropping(place, block))
                inverses[0] = operands.value_unit / totals
                rows = out + (place.corner + block.first * self._stride)
                self._mix(operands, scores, inverses, keys, rows, block.queries, lanes)
                if self.probabilities:
                    self._show(scores, inverses, shown + place.index, place.first + block.first, block)

        for place in self._places(tables[:4], part, parts):
            floats = place.head(q, k, v)
            if self.precise or not target().integer_attention:
                attend(place, in_place(floats))
                continue
            most = 2 * self.reach + MOST_QUERIES + 1 if self.reach else self.longest
            summed = minimum(place.keys, most)
            operands = rounded(floats, inverses + self._block_words, self.longest, summed)
            with when(summed < MOST_ROUNDED_KEYS + 1):
                attend(place, operands)
            if most > MOST_ROUNDED_KEYS:
                with when(summed > MOST_ROUNDED_KEYS):
                    attend(place, operands.with_float_values(floats))

    def _areas(self, scratch: Pointer, part: Value) -> tuple[Pointer, Pointer, Pointer]:
        inverses = scratch + part * self.scratch
        transposed = inverses + MOST_QUERIES
        return inverses, transposed, transposed + MOST_QUERIES * round_up(self.head_width, LANES)

    def _places(self, tables: Sequence[Pointer], part: Value, parts: Value) -> Iterator[Place]:
        """Loop over the sequences, and this part's heads."""
        query_table, key_table, mask, row_keys = tables
        query_bounds, key_bounds = Bounds(query_table), Bounds(key_table)
        dropout = Mask(mask, row_keys) if self.dropout else None
        for sequence in loop(0, query_bounds.sequences):
            first_query, queries = query_bounds.span(sequence)
            first_key, keys = key_bounds.span(sequence)
            for head in share(self.heads, part, parts):
                corner, key_corner = (
                    row * self._stride + head * self.head_width for row in (first_query, first_key)
                )
                yield Place(
                    head,
                    first_query,
                    queries,
                    keys,
                    corner,
                    key_corner,
                    self.head_width,
                    self._stride,
                    dropout,
                    head * len(distances_covered(self.longest)) + self.longest,
                )

    def _blocks(self, place: Place) -> Iterator[Block]:
        for first, queries, lanes in query_blocks(place.queries):
            near = self.reach and not self.probabilities
            first_key = maximum(first - self.reach, 0) // 2 * 2 if near else constant(0, I64)
            yield Block(first, queries, lanes, first_key, self._keys_seen(place, first + queries) - first_key)

    def _keys_seen(self, place: Place, queries: Value) -> Value:
        """Where those end that a place's first queries see."""
        if self.probabilities or not (self.causal or self.reach):
            return place.keys
        return queries if self.causal else minimum(queries + self.reach, place.keys)

    def _adjust(
        self, operands: Operands, scores: Pointer, biases: Pointer, place: Place, block: Block
    ) -> Operands:
        """Add the biases, and hide the keys that are ahead or too far. That leaves the scores as floats."""
        if not (self.causal or self.biased or self.reach):
            return operands
        lanes = block.lanes
        for key in loop(0, block.keys):
            x = scores.view(operands.scoring.sum).load(key * lanes, lanes).to(F32) * operands.score_unit
            first_behind = block.first - block.first_key - key
            behind = constant(list(range(lanes)), I32) + first_behind.to(I32)
            if self.biased:
                x += biases.load(place.biases + first_behind, lanes) * (1 / self.scale)
            if self.causal:
                x = select(behind < 0, UNSEEN, x)
            if self.reach:
                x = select((behind < -self.reach) | (behind > self.reach), UNSEEN, x)
            scores[key * lanes] = x
        return replace(operands, scoring=FLOATS, score_unit=1.0)

    def _dropping(self, place: Place, block: Block) -> Dropping:
        """Dropout for a block of queries, as a function of a key and its weights. It does not rescale."""
        if (mask := place.mask) is None:
            return Dropping()
        rows = mask.rows.load(place.first + block.first, block.lanes)
        columns = mask.columns + (block.first_key * self.heads + place.index)
        return Dropping(lambda key, x: mask.keep(x, rows, columns[key * self.heads]), mask.gain)

    def _softmax(
        self, operands: Operands, scores: Pointer, keys: Value, lanes: int, dropping: Dropping
    ) -> Value:
        """Replace the scores by their exponentials, and return what each query's must be divided by."""
        sums, unit = scores.view(operands.scoring.sum), operands.score_unit * (self.scale / math.log(2))
        peak, total = Variable(sums.load(0, lanes)), Variable(constant(0.0, F32, lanes))
        for key in loop(1, keys):
            peak.value = maximum(peak.value, sums.load(key * lanes, lanes))

        def weight(key: Value) -> Value:
            result = exp2(
                (sums.load(key * lanes, lanes) - peak.value).to(F32), precise=self.precise, unit=unit
            )
            total.value += result
            return dropping.keep(key, result)

        if operands.mixing is FLOATS:
            for key in loop(0, keys):
                scores[key * lanes] = weight(key)
            return total.value / dropping.gain
        pairs = keys // 2
        for step in loop(0, pairs):
            scores[step * lanes] = interleave([weight(2 * step), weight(2 * step + 1)], TOP_WEIGHT)
        with when(2 * pairs < keys):
            scores[pairs * lanes] = interleave([weight(keys - 1), constant(0.0, F32, lanes)], TOP_WEIGHT)
        return total.value * TOP_WEIGHT / dropping.gain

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

    def _show(self, weights: Pointer, inverses: Pointer, shown: Pointer, row: Value, block: Block) -> None:
        for query in loop(0, block.queries):
            start = shown + (row + query) * stride(self.longest * self.heads)
            for key in loop(0, block.keys):
                start[key * self.heads] = weights[key * block.lanes + query] * inverses[query]


def _transpose_queries(operands: Operands, first: Value, transposed: Pointer, lanes: int) -> None:
    for query in loop(0, lanes, LANES):
        for word in loop(0, operands.depth, LANES):
            corner = operands.q + ((first + query) * operands.stride + word)
            for c, column in enumerate(
                transpose([corner.load(r * operands.stride, LANES) for r in range(LANES)])
            ):
                transposed[(word + c) * lanes + query] = column


def score(
    operands: Operands, first: Value, transposed: Pointer, keys: Value, scores: Pointer, lanes: int
) -> None:
    """Every key's products with a block of queries, as a vector for each key."""
    _transpose_queries(operands, first, transposed, lanes)
    product, queries = operands.scoring, transposed.view(operands.scoring.input)
    zeros = [constant(0, product.sum, LANES)] * (lanes // LANES)
    height = tile_height(len(zeros))
    for key in loop(0, keys, height):
        rows, strides = operands.k + key * operands.stride, (operands.stride, 1)
        sums = tile(product, zeros, height, operands.depth, rows, strides, queries, lanes * product.group)
        for r in range(height):
            for i, total in enumerate(sums[r]):
                scores[(key + r) * lanes + i * LANES] = total
