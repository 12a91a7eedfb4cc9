"""Groups of near-duplicates, in one pass.

A row joins the likest of the rows that began a group, or begins one. So each member is like its group's
first row, and no chain of small steps can link unlike texts.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import faiss
import numpy as np

from nimbert.backends.ops import Floats
from nimbert.retrieval.neighbours import graph

MOST_COMPARED = 20_000  # groups; beyond that, a graph finds the likest
_ROWS_AT_ONCE = 1024
_ROUNDING = 1e-4  # equal texts reach any threshold
_SHARE_OF_UNRELATED = 0.1


def usual_threshold(unrelated: Floats) -> float:
    """Some models give any two texts a cosine of 0.75, so closeness is measured from there."""
    typical = max(0.0, float(np.median((unrelated @ unrelated.T)[np.triu_indices(len(unrelated), 1)])))
    return round(1 - _SHARE_OF_UNRELATED * (1 - typical), 3)


def grouped(slabs: Iterable[Floats], threshold: float) -> Iterator[tuple[int, float | None]]:
    """For each unit vector, its group's number from 1, and its cosine with the first, unless it is that."""
    firsts: Any = None
    for slab in slabs:
        firsts = firsts or faiss.IndexFlatIP(slab.shape[1])
        for start in range(0, len(slab), _ROWS_AT_ONCE):
            if firsts.ntotal > MOST_COMPARED and isinstance(firsts, faiss.IndexFlat):
                flat, firsts = firsts, graph(firsts.d)
                firsts.add(flat.reconstruct_n())
            yield from _join(firsts, slab[start : start + _ROWS_AT_ONCE], threshold - _ROUNDING)


def _join(firsts: Any, vectors: Floats, least: float) -> list[tuple[int, float | None]]:
    cosines, groups = (found[:, 0] for found in firsts.search(vectors, 1))
    among, new, results = vectors @ vectors.T, list[int](), list[tuple[int, float | None]]()
    for row, (cosine, group) in enumerate(zip(cosines, groups, strict=True)):
        if cosine >= least:
            results.append((int(group) + 1, min(1.0, float(cosine))))
            continue
        new.append(row)
        results.append((firsts.ntotal + len(new), None))
        closer = among[row] > cosines
        closer[: row + 1] = False
        cosines[closer], groups[closer] = among[row, closer], firsts.ntotal + len(new) - 1
    firsts.add(vectors[new])
    return results
