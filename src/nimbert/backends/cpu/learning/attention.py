"""Attention's backward pass. It works the probabilities out again, so that none need be kept."""

from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I32,
    Pointer,
    Value,
    Variable,
    blocks,
    constant,
    loop,
    select,
    target,
    when,
)
from nimbert.backends.cpu.kernels.attention import Attention, Dropping, score, tile_height
from nimbert.backends.cpu.kernels.layout import LANES
from nimbert.backends.cpu.kernels.maths import multiply_add
from nimbert.backends.cpu.kernels.operands import in_place
from nimbert.backends.cpu.kernels.tile import FLOATS, tile
from nimbert.memory import round_up


@dataclass(frozen=True)
class AttentionGradient(Attention):
    """With O = softmax(S) V = P V: dV = Pᵀ dO, dP = dO Vᵀ, dS = P (dP - Σ P dP), dQ = dS K, dK = dSᵀ Q."""

    @property
    def scratch(self) -> int:
        return 2 * self._block_words

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        tables = arguments.addresses(I32, I32, I32, I32, *[F32] * 10)
        biases, q, k, v, scratch, d_out, dq, dk, dv, d_biases = tables[4:]
        ones, transposed, p = self._areas(scratch, part)
        ds = p + self._block_words
        for place in self._places(tables[:4], part, parts):
            for block in self._blocks(place):
                done, count, lanes, keys = block.first, block.queries, block.lanes, block.keys
                forward = in_place(place.head(q, k, v)).from_key(block.first_key)
                backward = in_place(place.head(d_out, v, k)).from_key(block.first_key)
                score(forward, done, transposed, keys, p, lanes)
                self._adjust(forward, p, biases, place, block)
                inverse = 1.0 / self._softmax(forward, p, keys, lanes, Dropping())
                score(backward, done, transposed, keys, ds, lanes)
                self._through_softmax(p, ds, inverse, keys, lanes, self._dropping(place, block))
                if self.biased:
                    self._add_by_distance(
                        ds, d_biases + (place.biases + done - block.first_key), keys, count, lanes
                    )

                ones[0], rows = constant(1.0, F32, lanes), place.corner + done * self._stride
                self._mix(backward, ds, ones, keys, dq + rows, count, lanes)
                # The keys that have a gradient already.
                written = select(done > 0, self._keys_seen(place, done) - block.first_key, 0)
                corner = place.key_corner + block.first_key * self._stride
                for weights, source, out in ((ds, q, dk), (p, d_out, dv)):
                    self._scatter(weights, source + rows, out + corner, keys, count, lanes, written)

    def _add_by_distance(self, ds: Pointer, sums: Pointer, keys: Value, count: Value, lanes: int) -> None:
        real = constant(list(range(lanes)), I32) < count.to(I32)
        for key in loop(0, keys):
            gradient = select(real, ds.load(key * lanes, lanes), 0.0) * (1 / self.scale)
            sums[0 - key] = sums.load(0 - key, lanes) + gradient

    def _through_softmax(
        self, p: Pointer, ds: Pointer, inverse: Value, keys: Value, lanes: int, dropping: Dropping
    ) -> None:
        """From exponentials and dP, in place, to the weights that dropout left and dS."""
        mean, gain = Variable(constant(0.0, F32, lanes)), inverse * dropping.gain
        for key in loop(0, keys):
            kept = dropping.keep(key, p.load(key * lanes, lanes) * gain)
            mean.value = multiply_add(kept, ds.load(key * lanes, lanes), mean.value)
        offset = -(mean.value * inverse)
        for key in loop(0, keys):
            weight = p.load(key * lanes, lanes)
            p[key * lanes] = kept = dropping.keep(key, weight * gain)
            ds[key * lanes] = multiply_add(kept, ds.load(key * lanes, lanes), weight * offset) * self.scale

    def _scatter(
        self,
        weights: Pointer,
        source: Pointer,
        out: Pointer,
        keys: Value,
        count: Value,
        lanes: int,
        written: Value,
    ) -> None:
        """To each key, the weighted sum of a block of queries' rows."""
        for channel, width in blocks(self.head_width, target().tile[1] * LANES):
            zeros = [constant(0.0, F32, LANES)] * (round_up(width, LANES) // LANES)
            height = tile_height(len(zeros))
            for key in loop(0, keys, height):
                sums = tile(
                    FLOATS,
                    zeros,
                    height,
                    count,
                    weights + key * lanes,
                    (lanes, 1),
                    source + channel,
                    self._stride,
                )
                for r in range(height):
                    with when(key + r < keys):  # further rows belong to the next sequence
                        row = out + ((key + r) * self._stride + channel)
                        for i, total in enumerate(sums[r]):
                            size = min(LANES, width - i * LANES)
                            row.store(
                                i * LANES,
                                total + select(key + r < written, row.load(i * LANES, LANES, size), 0.0),
                                size,
                            )
