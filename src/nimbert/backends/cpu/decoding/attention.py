"""Attention of one query at a time to the keys and values in the cache. A vector's lanes are keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

from nimbert.backends.cpu.codegen import (
    F16,
    F32,
    I32,
    I64,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    select,
    size_of,
)
from nimbert.backends.cpu.decoding.cache import PAGE_SLOTS, PageLayout
from nimbert.backends.cpu.kernels.attention import UNSEEN, distances_covered
from nimbert.backends.cpu.kernels.layout import LANES, Bounds, share, stride
from nimbert.backends.cpu.kernels.maths import LOG2_E, exp2, maximum, minimum, multiply_add, reduce
from nimbert.memory import CACHE_LINE, round_up

_LARGEST_HALF = 65504.0


@dataclass(frozen=True)
class _OnCache:
    layout: PageLayout
    layer: int

    def _open(self, addresses: Pointer) -> list[Pointer]:
        """This layer's part of the first page, and each slot's previous one."""
        values, previous = addresses.addresses(F16 if self.layout.halves else F32, I32)
        return [values + self.layer * self.layout.heads * self.layout.head_size, previous]

    def _offset(self, slot: Value) -> Value:
        page = slot // PAGE_SLOTS
        return page * self.layout.size + (slot - page * PAGE_SLOTS) * (2 * self.layout.lanes)

    def _corner(self, row: Value, head: Value) -> Value:
        return row * stride(self.layout.heads * self.layout.head_width) + head * self.layout.head_width


@dataclass(frozen=True)
class Remember(_OnCache):
    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, addresses, slots, k, v = arguments.addresses(I32, I64, I32, F32, F32)
        (cache, _), layout = self._open(addresses), self.layout
        for row in loop(0, Bounds(bounds).rows):
            for head in share(layout.heads, part, parts):
                place = cache + (self._offset(slots[row].to(I64)) + head * layout.head_size)
                for i, x in enumerate((k, v)):
                    values = x.load(self._corner(row, head), layout.lanes, layout.head_width)
                    if layout.halves:
                        values = maximum(minimum(values, _LARGEST_HALF), -_LARGEST_HALF).to(F16)
                    place[i * layout.lanes] = values


@dataclass(frozen=True)
class Recall(_OnCache):
    """Each row names the slot and the position of the last key that it sees."""

    scale: float
    longest: int
    biased: bool

    @property
    def scratch(self) -> int:
        return 3 * round_up(self.longest, LANES)

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, addresses, slots, positions, biases, q, scratch, out = arguments.addresses(
            I32, I64, I32, I32, *[F32] * 4
        )
        (cache, previous), layout = self._open(addresses), self.layout
        scores = scratch + part * self.scratch
        offsets = (scores + self.scratch // 3).view(I64)
        for row in loop(0, Bounds(bounds).rows):
            # Keys go from the last to the first, so that each one's index is its distance.
            keys, slot = positions[row].to(I64) + 1, Variable(slots[row].to(I64))
            for key in loop(0, (keys + (LANES - 1)) // LANES * LANES):
                offsets[key] = self._offset(slot.value)
                slot.value = select(key + 1 < keys, previous[slot.value].to(I64), slot.value)
            for head in share(layout.heads, part, parts):
                own, corner = cache + head * layout.head_size, self._corner(row, head)
                query = q.load(corner, layout.lanes, layout.head_width) * self.scale
                by_distance = biases + (head * len(distances_covered(self.longest)) + self.longest)
                peak = self._score(query, own, offsets, keys, by_distance, scores)
                total = Variable(constant(0.0, F32, LANES))
                for first in loop(0, keys, LANES):
                    scores[first] = weights = exp2(
                        scores.load(first, LANES) - peak, precise=True, unit=LOG2_E
                    )
                    total.value += weights
                mixed = self._mix(own, offsets, keys, scores)
                out.store(corner, mixed * (1.0 / reduce(total.value, add)), layout.head_width)

    def _score(
        self, query: Value, own: Pointer, offsets: Pointer, keys: Value, biases: Pointer, scores: Pointer
    ) -> Value:
        """Return the highest."""
        peaks, queries = Variable(constant(UNSEEN, F32, LANES)), query.split(query.lanes // LANES)
        for first in loop(0, keys, LANES):
            products = []
            for key in (own + offsets[first + i] for i in range(LANES)):
                self._fetch_next_head(key)
                product = queries[0] * key.load(0, LANES).to(F32)
                for i, piece in enumerate(queries[1:], 1):
                    product = multiply_add(piece, key.load(i * LANES, LANES).to(F32), product)
                products.append(product)
            found = _sums(products) + biases.load(first, LANES) if self.biased else _sums(products)
            real = constant(list(range(LANES)), I32) < (keys - first).to(I32)
            scores[first] = found = select(real, found, UNSEEN)
            peaks.value = maximum(peaks.value, found)
        return reduce(peaks.value, maximum)

    def _mix(self, own: Pointer, offsets: Pointer, keys: Value, weights: Pointer) -> Value:
        lanes = self.layout.lanes
        mixed = Variable(constant(0.0, F32, lanes))
        for key in loop(0, keys):
            value = own + (offsets[key] + lanes)
            self._fetch_next_head(value)
            mixed.value = multiply_add(value.load(0, lanes).to(F32), weights[key], mixed.value)
        return mixed.value

    def _fetch_next_head(self, vector: Pointer) -> None:
        for start in range(0, self.layout.lanes, CACHE_LINE // size_of(vector.element)):
            (vector + (self.layout.head_size + start)).prefetch()


def _sums(vectors: Sequence[Value]) -> Value:
    """Lane `i` is the sum of vector `i`."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.pick(range(0, 2 * LANES, 2), b) + a.pick(range(1, 2 * LANES, 2), b) for a, b in pairs]
    return vectors[0]
