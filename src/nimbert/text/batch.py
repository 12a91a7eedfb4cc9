"""Sequences laid end to end: the only layout above the back ends."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indexes = NDArray[np.int64]
READ = "read"  # the array that picks the tokens whose vectors go on to a head for each token
SHIFTED = "shifted"  # the token before each, for a decoder that reads the encoder's own text
SOURCE = "source."  # how the names of a source's arrays start
# A model without a source uses that side for the tokens that it predicts: their places, and what they are.
PICKED, TARGETS = f"{SOURCE}places", f"{SOURCE}tokens"


def bounds_of(lengths: ArrayLike) -> Indexes:
    ends = np.asarray(lengths, np.int64).cumsum()
    return np.concatenate(((0,), ends))


def ranges(starts: Indexes, lengths: Indexes) -> Indexes:
    """`start, start + 1, ...` for each start and length, end to end."""
    bounds = bounds_of(lengths)
    return np.arange(int(bounds[-1])) + (starts - bounds[:-1]).repeat(lengths)


def groups(lengths: Indexes, most_rows: int) -> Iterator[Indexes]:
    """Indexes in groups of like length, each within `most_rows` even if padded, unless it is of one."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        count = max(1, most_rows // lengths[order[0]])
        yield order[:count]
        order = order[count:]


def runs(lengths: Indexes, most_rows: int) -> Iterator[Indexes]:
    """Indexes in order, in few and even groups that are each within `most_rows`, unless it is of one."""
    bounds, first = bounds_of(lengths), 0
    while first < len(lengths):
        left = bounds[-1] - bounds[first]
        even, most = bounds[first] + left / -(-left // most_rows), bounds[first] + most_rows
        last = max(
            first + 1, min(int(bounds.searchsorted(even)), int(bounds.searchsorted(most, "right")) - 1)
        )
        yield np.arange(first, last)
        first = last


@dataclass(frozen=True)
class Batch:
    """Sequence `i` has rows `bounds[i]` to `bounds[i + 1]` of every array.

    In translation, it is written from sequence `i` of `source`.
    """

    bounds: Indexes
    arrays: Mapping[str, NDArray[Any]]
    source: Batch | None = None

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> Batch:
        """With the arrays "tokens" and "positions"."""
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        return cls.packed(np.fromiter(chain.from_iterable(sequences), np.int32, lengths.sum()), lengths)

    @classmethod
    def packed(cls, tokens: NDArray[np.int32], lengths: Indexes) -> Batch:
        bounds = bounds_of(lengths)
        positions = np.arange(len(tokens)) - bounds[:-1].repeat(lengths)
        return cls(bounds, {"tokens": tokens, "positions": positions.astype(np.int32)})

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def rows(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def lengths(self) -> Indexes:
        return self.bounds[1:] - self.bounds[:-1]

    @cached_property
    def sizes(self) -> Indexes:
        """The room that each sequence takes: its length, or its source's if that is more."""
        return self.lengths if self.source is None else np.maximum(self.lengths, self.source.lengths)

    def side(self, name: str) -> tuple[Batch, str]:
        """The batch that holds the named array, and its name there."""
        return (
            (self.source, name.removeprefix(SOURCE))
            if self.source and name.startswith(SOURCE)
            else (self, name)
        )

    def with_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> Batch:
        return replace(self, arrays={**self.arrays, **arrays})

    def take(self, sequences: Sequence[int] | Indexes) -> Batch:
        chosen = np.asarray(sequences, np.int64)
        rows = ranges(self.bounds[chosen], self.lengths[chosen])
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return Batch(bounds_of(self.lengths[chosen]), arrays, self.source and self.source.take(chosen))


def even_parts(batch: Batch, count: int) -> list[tuple[int, int]]:
    """Up to `count` ranges of whole sequences, which take about equal room."""
    if count <= 1:
        return [(0, len(batch))] if len(batch) else []
    bounds = bounds_of(batch.sizes)
    cuts = np.searchsorted((bounds[:-1] + bounds[1:]) / 2, np.linspace(0, bounds[-1], count + 1))
    return list(pairwise(np.unique(cuts).tolist()))


@dataclass(frozen=True)
class Encoded:
    """Texts as tokens. Text `i` is read in windows `bounds[i]` to `bounds[i + 1]`."""

    windows: Batch
    bounds: Indexes
    long: int = 0  # how many of the texts did not fit in one window

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def window_counts(self) -> Indexes:
        return self.bounds[1:] - self.bounds[:-1]

    @cached_property
    def token_counts(self) -> Indexes:
        return np.diff(self.windows.bounds[self.bounds])

    @cached_property
    def sizes(self) -> Indexes:
        return np.diff(bounds_of(self.windows.sizes)[self.bounds])

    def places(self, texts: Indexes) -> Indexes:
        """The rows that these texts have among all the windows' rows."""
        return ranges(self.windows.bounds[self.bounds[texts]], self.token_counts[texts])

    @cached_property
    def read_rows(self) -> Indexes:
        return np.flatnonzero(self.windows.arrays[READ])

    def read(self, array: str) -> NDArray[Any]:
        """Its values for the tokens that are read."""
        return np.asarray(self.windows.arrays[array][self.read_rows])

    @cached_property
    def read_bounds(self) -> Indexes:
        """Text `i` has the read tokens from `read_bounds[i]` to `read_bounds[i + 1]`."""
        return self.read_rows.searchsorted(self.windows.bounds[self.bounds])

    def by_window(self) -> Encoded:
        """With each window as a text of its own."""
        return Encoded(self.windows, np.arange(len(self.windows) + 1))

    def with_arrays(self, arrays: Mapping[str, NDArray[Any]]) -> Encoded:
        return Encoded(self.windows.with_arrays(arrays), self.bounds, self.long)

    def take(self, texts: Sequence[int] | Indexes) -> Encoded:
        chosen = np.asarray(texts, np.int64)
        counts = self.window_counts[chosen]
        return Encoded(self.windows.take(ranges(self.bounds[chosen], counts)), bounds_of(counts))
