"""Scores for predicted numbers, and for vectors that should find their partners."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nimbert.metrics.scores import Scores

_QUERIES_AT_ONCE = 256


@dataclass(frozen=True, kw_only=True)
class CorrelationScores(Scores):
    headlines: ClassVar = ("pearson", "spearman")
    pearson: float
    spearman: float


@dataclass(frozen=True, kw_only=True)
class RegressionScores(CorrelationScores):
    rmse: float
    mae: float


@dataclass(frozen=True, kw_only=True)
class RetrievalScores(Scores):
    """Each first text looks for its partner among all the second ones."""

    headlines: ClassVar = ("accuracy", "mrr")
    accuracy: float
    recall_at_10: float
    mrr: float


def evaluate_correlation(truth: Sequence[float], given: Sequence[float]) -> CorrelationScores:
    """A constant has no correlation, which is given as 0."""
    return CorrelationScores(
        rows=len(truth), pearson=_pearson(truth, given), spearman=_pearson(_ranks(truth), _ranks(given))
    )


def evaluate_values(truth: Sequence[float], given: Sequence[float]) -> RegressionScores:
    errors = np.subtract(truth, given)
    return RegressionScores(
        **vars(evaluate_correlation(truth, given)),
        rmse=float(np.sqrt(np.mean(errors**2))),
        mae=float(np.mean(np.abs(errors))),
    )


def evaluate_retrieval(
    queries: NDArray[Any], candidates: NDArray[Any], partners: Sequence[list[int]]
) -> RetrievalScores:
    """The vectors have unit length. A query's rank is that of the nearest of its `partners`."""
    ranks = []
    for first in range(0, len(queries), _QUERIES_AT_ONCE):
        cosines = queries[first : first + _QUERIES_AT_ONCE] @ candidates.T
        for row, right in zip(cosines, partners[first : first + _QUERIES_AT_ONCE], strict=True):
            ranks.append(1 + np.count_nonzero(np.delete(row, right) >= row[right].max()))
    found = np.array(ranks)
    return RetrievalScores(
        rows=len(found),
        accuracy=float(np.mean(found == 1)),
        recall_at_10=float(np.mean(found <= 10)),
        mrr=float(np.mean(1 / found)),
    )


def _pearson(a: ArrayLike, b: ArrayLike) -> float:
    return float(np.corrcoef(np.array([a, b]))[0, 1]) if np.ptp(np.array([a, b]), axis=1).all() else 0.0


def _ranks(values: Sequence[float]) -> NDArray[Any]:
    """Equal values share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[which]
