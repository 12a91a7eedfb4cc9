"""Kernels that make one row at a time: look-ups, norms, rotations and pooling."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import add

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
)
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, Bounds, share, stride
from nimbert.backends.cpu.kernels.maths import maximum, minimum, multiply_add, reduce, sqrt
from nimbert.backends.ops import Reduction


def row_sum(width: int, term: Callable[..., Value], *rows: Pointer) -> Value:
    total = Variable(constant(0.0, F32, BLOCK))
    for at, count in blocks(width, BLOCK):
        terms = term(*(row.load(at, BLOCK, count) for row in rows))
        total.value += terms.pick(lane if lane < count else BLOCK for lane in range(BLOCK))
    return reduce(total.value, add)


def standardizers(row: Pointer, width: int, eps: float, centred: bool) -> tuple[Value, Value]:
    """The row's mean or else zero, and the inverse of its deviation from that."""
    mean = row_sum(width, lambda block: block, row) * (1 / width) if centred else constant(0.0, F32)
    variance = row_sum(width, lambda block: (block - mean) * (block - mean), row) * (1 / width)
    return mean, 1.0 / sqrt(variance + eps)


@dataclass(frozen=True)
class Embed:
    width: int
    tables: tuple[tuple[int, ...], ...]  # their shapes, with any padding
    scale: float  # of the first

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, out, *lookups = arguments.addresses(I32, F32, *[I32, F32] * len(self.tables))
        for row in share(Bounds(bounds).rows, part, parts):
            # Loading a model checks that its ids fit. Clamping keeps memory safe even if they did not.
            first, *others = (
                table + maximum(minimum(ids[row].to(I64), size - 1), 0) * between
                for ids, table, (size, between) in zip(lookups[::2], lookups[1::2], self.tables, strict=True)
            )
            for at, count in blocks(self.width, BLOCK):
                terms = (other.load(at, BLOCK, count) for other in others)
                out.store(
                    row * stride(self.width) + at,
                    sum(terms, first.load(at, BLOCK, count) * self.scale),
                    count,
                )


@dataclass(frozen=True)
class LayerNorm:
    width: int
    eps: float
    centred: bool  # only then is there a bias
    scale: float

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, gains, biases, out = arguments.addresses(I32, F32, F32, F32, F32)
        for row in share(Bounds(bounds).rows, part, parts):
            self._normalize(x + row * stride(self.width), gains, biases, out + row * stride(self.width))

    def _normalize(self, x: Pointer, gains: Pointer, biases: Pointer, out: Pointer) -> None:
        mean, inverse = standardizers(x, self.width, self.eps, self.centred)
        for at, count in blocks(self.width, BLOCK):
            block, gain = (pointer.load(at, BLOCK, count) for pointer in (x, gains))
            bias = biases.load(at, BLOCK, count) if self.centred else 0.0
            out.store(at, multiply_add((block - mean) * (inverse * self.scale), gain, bias), count)


@dataclass(frozen=True)
class Multiply:
    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, gate, out = arguments.addresses(I32, F32, F32, F32)
        for row in share(Bounds(bounds).rows, part, parts):
            for at, count in blocks(self.width, BLOCK):
                place = row * stride(self.width) + at
                out.store(place, x.load(place, BLOCK, count) * gate.load(place, BLOCK, count), count)


@dataclass(frozen=True)
class Rotate:
    """Turning `back` is its backward pass."""

    width: int
    head_width: int
    positions: int
    back: bool

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, positions, table, x, out = arguments.addresses(I32, I32, F32, F32, F32)
        half = self.head_width // 2
        for row in share(Bounds(bounds).rows, part, parts):
            turn = table + maximum(minimum(positions[row].to(I64), self.positions - 1), 0) * self.head_width
            for at, count in blocks(half, LANES):
                cosine, sine = (turn.load(at + shift, LANES, count) for shift in (0, half))
                sine = -sine if self.back else sine
                for head in loop(0, self.width, self.head_width):
                    place = row * stride(self.width) + head + at
                    a, b = (x.load(place + shift, LANES, count) for shift in (0, half))
                    out.store(place, a * cosine - b * sine, count)
                    out.store(place + half, b * cosine + a * sine, count)


@dataclass(frozen=True)
class Normalize:
    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, out = arguments.addresses(I32, F32, F32)
        for row in share(Bounds(bounds).rows, part, parts):
            start = row * stride(self.width)
            inverse = 1.0 / maximum(sqrt(row_sum(self.width, lambda block: block * block, x + start)), 1e-12)
            for at, count in blocks(self.width, BLOCK):
                out.store(start + at, x.load(start + at, BLOCK, count) * inverse, count)


@dataclass(frozen=True)
class Pool:
    width: int
    how: Reduction

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        table, x, out = arguments.addresses(I32, F32, F32)
        bounds = Bounds(table)
        for sequence in share(bounds.sequences, part, parts):
            first, length = bounds.span(sequence)
            first += length - 1 if self.how == "last" else 0
            for at, count in blocks(self.width, BLOCK):
                column = x + (first * stride(self.width) + at)
                result = Variable(column.load(0, BLOCK, count))
                if self.how in ("mean", "max"):
                    combine = add if self.how == "mean" else maximum
                    for row in loop(1, length):
                        result.value = combine(
                            column.load(row * stride(self.width), BLOCK, count), result.value
                        )
                if self.how == "mean":
                    result.value /= length.to(F32)
                out.store(sequence * stride(self.width) + at, result.value, count)
