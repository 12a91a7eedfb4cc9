"""Accuracy, precision, recall and F1 for one label per row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import ClassVar

from nimbert.metrics.coverage import Coverage
from nimbert.metrics.scores import ClassScores, Scores

_CONFUSIONS_SHOWN = 10


@dataclass(frozen=True, slots=True)
class Confusion:
    label: str
    predicted: str
    rows: int


@dataclass(frozen=True, kw_only=True)
class Evaluation(Scores):
    headlines: ClassVar = ("accuracy", "macro_f1")
    accuracy: float
    macro_precision: float
    macro_recall: float
    macro_f1: float
    majority_baseline: float  # the accuracy of always giving these rows' commonest label
    confusions: list[Confusion]  # the commonest
    coverage: list[Coverage] = field(default_factory=list)  # precision, from the surest rows to all
    sure: Coverage | None = None  # at the model's threshold, if it has one

    def overall(self) -> dict[str, float]:
        sure = (
            {"sure_coverage": self.sure.coverage, "sure_precision": self.sure.precision} if self.sure else {}
        )
        return super().overall() | sure


def evaluate_labels(truth: Sequence[int], predicted: Sequence[int], labels: Sequence[str]) -> Evaluation:
    """Averages are over the classes that occur on either side, as in scikit-learn."""
    pairs = Counter(zip(truth, predicted, strict=True))
    actual, given = Counter(truth), Counter(predicted)
    classes = {labels[c]: ClassScores.of(pairs[c, c], given[c], actual[c]) for c in sorted(actual | given)}
    mistakes = [Confusion(labels[a], labels[b], rows) for (a, b), rows in pairs.most_common() if a != b]
    return Evaluation(
        rows=len(truth),
        accuracy=sum(pairs[c, c] for c in actual) / len(truth),
        macro_precision=fmean(scores.precision for scores in classes.values()),
        macro_recall=fmean(scores.recall for scores in classes.values()),
        macro_f1=fmean(scores.f1 for scores in classes.values()),
        majority_baseline=max(actual.values()) / len(truth),
        classes=classes,
        confusions=mistakes[:_CONFUSIONS_SHOWN],
    )
