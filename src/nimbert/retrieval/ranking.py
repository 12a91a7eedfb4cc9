"""From the passages nearest a query to the best rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nimbert.backends.ops import Floats
from nimbert.retrieval.store import Store

# A long text has many chances to match by luck. So its later passages lose this many standard deviations
# of the query's scores, which is about what the best of three tries gains.
HANDICAP = 0.75
_SAMPLED = 256


@dataclass(frozen=True, slots=True)
class Hit:
    index: int  # of its row among all those added, from 0
    score: float
    passage: str  # the row's best
    start: int  # of the passage in the row's text
    end: int
    columns: dict[str, Any]


def best_rows(held: Store, queries: Floats, count: int) -> list[list[Hit]]:
    """It asks for more passages until none that is left out could change the result."""
    total, found = held.manifest.passages, dict[int, list[Hit]]()
    wanted, left = min(total, count * (1 if total <= held.manifest.rows else 4)), list(range(len(queries)))
    sample = held.vectors[:: -(-total // _SAMPLED)]
    while left:
        for query, (numbers, raw) in zip(left, held.neighbours.nearest(queries[left], wanted), strict=True):
            rows, scores = held.passages["row"][numbers], raw
            if (later := (numbers > 0) & (held.passages["row"][numbers - 1] == rows)).any():
                scores = raw - later * (HANDICAP * np.einsum("ri,i->r", sample, queries[query]).std())
            order = np.argsort(-scores, kind="stable")
            best = order[np.sort(np.unique(rows[order], return_index=True)[1])[:count]]
            if wanted == total or (len(best) == count and scores[best[-1]] >= raw[-1]):
                places = held.passages[numbers[best]].tolist()
                found[query] = [_hit(held, *one) for one in zip(scores[best].tolist(), places, strict=True)]
        wanted, left = min(total, 4 * wanted), [query for query in left if query not in found]
    return [found[query] for query in range(len(queries))]


def _hit(held: Store, score: float, passage: tuple[int, ...]) -> Hit:
    row, line, start, end, _ = passage
    text, cells = held.row_at(line)
    return Hit(row, score, text[start:end], start, end, cells)
