"""The vectors nearest a query, by faiss. An approximate kind only proposes: every score is exact."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import faiss
import numpy as np

from nimbert.backends.ops import Floats
from nimbert.memory import round_up
from nimbert.text.batch import Indexes, ranges

Kind = Literal["exact", "lsh", "hnsw"]
Shortcut = Any  # faiss's index; None for exact search

_LINKS, _BUILDING_BREADTH, _SEARCHING_BREADTH = 32, 80, 64
_BITS_A_DIMENSION, _HASHED_FOR_A_HIT, _FEWEST_HASHED = 2, 10, 200
_TRAINED_ON = _ADDED_AT_ONCE = 8192


def use_threads(count: int) -> None:
    faiss.omp_set_num_threads(count)


def graph(width: int) -> Shortcut:
    found: Any = faiss.index_factory(width, f"HNSW{_LINKS},SQfp16", faiss.METRIC_INNER_PRODUCT)
    found.hnsw.efConstruction, found.hnsw.efSearch = _BUILDING_BREADTH, _SEARCHING_BREADTH
    return found


class Neighbours:
    """Equal vectors have equal `hashes`. A graph gets only the first, or copies would use up its links."""

    def __init__(self, vectors: Floats, hashes: Indexes, shortcut: Shortcut = None) -> None:
        self.vectors, self.shortcut, self._hashes = vectors, shortcut, hashes

    @cached_property
    def _by_hash(self) -> tuple[Indexes, Indexes]:
        order = np.argsort(self._hashes, kind="stable")
        return order, self._hashes[order]

    def extend(self, kind: Kind, known: int) -> None:
        """Give the shortcut the vectors from number `known` on."""
        count, width = self.vectors.shape
        if kind == "hnsw":
            self.shortcut = self.shortcut or faiss.IndexIDMap(graph(width))
            firsts = np.sort(np.unique(self._hashes, return_index=True)[1])
            for rows in np.array_split(firsts[firsts >= known], 1 + (count - known) // _ADDED_AT_ONCE):
                self.shortcut.add_with_ids(self.vectors[rows], rows)
        elif kind == "lsh":
            if known < _TRAINED_ON:
                # Each bit says on which side of a random plane a vector is. The planes halve the sample.
                self.shortcut = faiss.IndexLSH(width, round_up(_BITS_A_DIMENSION * width, 64), True, True)
                self.shortcut.train(np.ascontiguousarray(self.vectors[:: max(1, count // _TRAINED_ON)]))
            for first in range(self.shortcut.ntotal, count, _ADDED_AT_ONCE):
                self.shortcut.add(self.vectors[first : first + _ADDED_AT_ONCE])

    def nearest(self, queries: Floats, count: int) -> list[tuple[Indexes, Floats]]:
        """For each query, up to `count` vectors' numbers and their inner products, the highest first."""
        found = []
        for query, proposed in zip(queries, self._proposed(queries, count), strict=True):
            rows = np.sort(proposed[proposed >= 0])
            scores = np.einsum("ri,i->r", self.vectors[rows], query)
            best = np.argsort(-scores, kind="stable")[:count]
            found.append((rows[best], scores[best]))
        return found

    def _proposed(self, queries: Floats, count: int) -> Iterator[Indexes]:
        total = len(self.vectors)
        if self.shortcut is None or count >= total:
            yield from faiss.knn(queries, self.vectors, min(count, total), faiss.METRIC_INNER_PRODUCT)[1]
        elif isinstance(self.shortcut, faiss.IndexLSH):
            yield from self.shortcut.search(
                queries, min(max(_FEWEST_HASHED, _HASHED_FOR_A_HIT * count), total)
            )[1]
        else:
            order, in_order = self._by_hash
            for rows in self.shortcut.search(queries, max(count, _SEARCHING_BREADTH))[1]:
                hashes = self._hashes[rows[rows >= 0]]
                first, last = in_order.searchsorted(hashes), in_order.searchsorted(hashes, "right")
                yield order[ranges(first, np.minimum(last - first, count))]
