"""Kernels that only move values: some rows of each sequence, or some columns of each row."""

from collections.abc import Iterator
from dataclasses import dataclass

from nimbert.backends.cpu.codegen import F32, I32, I64, Pointer, Value, blocks, constant, loop
from nimbert.backends.cpu.kernels.layout import BLOCK, Bounds, share, stride
from nimbert.backends.cpu.kernels.maths import maximum, minimum


def _copy(source: Pointer, target: Pointer, width: int, *, adding: bool = False) -> None:
    for at, count in blocks(width, BLOCK):
        block = source.load(at, BLOCK, count)
        target.store(at, block + target.load(at, BLOCK, count) if adding else block, count)


def _picked(few: Bounds, every: Bounds, places: Pointer, sequence: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over a sequence's (picked row, row that it is picked from)."""
    first, length = every.span(sequence)
    for row in loop(few.start(sequence), few.start(sequence + 1)):
        yield row, first + maximum(minimum(places[row].to(I64), length - 1), 0)


@dataclass(frozen=True)
class Gather:
    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        few, every, places, x, out = arguments.addresses(I32, I32, I32, F32, F32)
        for sequence in share(Bounds(few).sequences, part, parts):
            for row, origin in _picked(Bounds(few), Bounds(every), places, sequence):
                _copy(x + origin * stride(self.width), out + row * stride(self.width), self.width)


@dataclass(frozen=True)
class GatherGradient:
    width: int
    adding: bool

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        few, every, places, dy, dx = arguments.addresses(I32, I32, I32, F32, F32)
        between, bounds = stride(self.width), Bounds(every)
        for sequence in share(bounds.sequences, part, parts):
            if not self.adding:
                for row in loop(bounds.start(sequence), bounds.start(sequence + 1)):
                    for at, count in blocks(self.width, BLOCK):
                        dx.store(row * between + at, constant(0.0, F32, BLOCK), count)
            for row, origin in _picked(Bounds(few), bounds, places, sequence):
                _copy(dy + row * between, dx + origin * between, self.width, adding=True)


@dataclass(frozen=True)
class Columns:
    """Between a tensor and its place in a wider one."""

    width: int
    whole: int
    first: int
    inward: bool  # into the wider one

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, narrow, wide = arguments.addresses(I32, F32, F32)
        for row in share(Bounds(bounds).rows, part, parts):
            own, place = narrow + row * stride(self.width), wide + (row * stride(self.whole) + self.first)
            source, target = (own, place) if self.inward else (place, own)
            _copy(source, target, self.width)
