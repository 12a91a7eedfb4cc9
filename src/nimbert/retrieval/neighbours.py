"""The vectors nearest a query, by faiss. An approximate kind only proposes: every score is exact."""

from typing import Any, Literal

import faiss
import numpy as np

from nimbert.backends.ops import Floats
from nimbert.memory import round_up
from nimbert.text.batch import Indexes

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


def extended(kind: Kind, shortcut: Shortcut, vectors: Floats) -> Shortcut:
    """With those of the vectors that it lacks."""
    if kind == "exact":
        return None
    if kind == "hnsw" and shortcut is None:
        shortcut = graph(vectors.shape[1])
    elif kind == "lsh" and (shortcut is None or shortcut.ntotal < _TRAINED_ON):
        # Each bit says on which side of a random plane a vector is. The planes halve the sample.
        shortcut = faiss.IndexLSH(
            vectors.shape[1], round_up(_BITS_A_DIMENSION * vectors.shape[1], 64), True, True
        )
        shortcut.train(np.ascontiguousarray(vectors[:: max(1, len(vectors) // _TRAINED_ON)]))
    for first in range(shortcut.ntotal, len(vectors), _ADDED_AT_ONCE):
        shortcut.add(vectors[first : first + _ADDED_AT_ONCE])
    return shortcut


def nearest(shortcut: Shortcut, vectors: Floats, queries: Floats, count: int) -> list[tuple[Indexes, Floats]]:
    """For each query, up to `count` rows of `vectors` and their inner products, the highest first."""
    proposed: Indexes
    if shortcut is None or count >= len(vectors):
        _, proposed = faiss.knn(queries, vectors, min(count, len(vectors)), faiss.METRIC_INNER_PRODUCT)
    elif isinstance(shortcut, faiss.IndexLSH):
        _, proposed = shortcut.search(
            queries, min(max(_FEWEST_HASHED, _HASHED_FOR_A_HIT * count), len(vectors))
        )
    else:
        _, proposed = shortcut.search(queries, max(count, _SEARCHING_BREADTH))
    found = []
    for query, rows in zip(queries, np.sort(proposed), strict=True):
        rows = rows[rows >= 0]
        scores = np.einsum("ri,i->r", vectors[rows], query)
        best = np.argsort(-scores, kind="stable")[:count]
        found.append((rows[best], scores[best]))
    return found
