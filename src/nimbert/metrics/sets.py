"""Precision, recall and F1 where a row has a set of answers: labels, or entities."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

from nimbert.metrics.scores import ClassScores, Scores

Found = tuple[int, int, str]  # an entity's start, end and label


@dataclass(frozen=True, kw_only=True)
class MultilabelScores(Scores):
    headlines: ClassVar = ("micro_f1", "macro_f1")
    macro_precision: float
    macro_recall: float
    macro_f1: float
    micro_f1: float
    exact_match: float  # the share of rows whose whole set is right


@dataclass(frozen=True, kw_only=True)
class EntityScores(Scores):
    """An entity is right if its ends and its label are. These are seqeval's figures."""

    headlines: ClassVar = ("precision", "recall", "f1")
    precision: float
    recall: float
    f1: float
    macro_f1: float


def evaluate_label_sets(
    truth: Sequence[Collection[str]], given: Sequence[Collection[str]]
) -> MultilabelScores:
    classes, total = _tally(*([[(0, 0, label) for label in row] for row in side] for side in (truth, given)))
    return MultilabelScores(
        rows=len(truth),
        classes=classes,
        macro_precision=_mean(one.precision for one in classes.values()),
        macro_recall=_mean(one.recall for one in classes.values()),
        macro_f1=_mean(one.f1 for one in classes.values()),
        micro_f1=total.f1,
        exact_match=_mean(set(a) == set(b) for a, b in zip(truth, given, strict=True)),
    )


def evaluate_entities(truth: Sequence[Collection[Found]], given: Sequence[Collection[Found]]) -> EntityScores:
    classes, total = _tally(truth, given)
    return EntityScores(
        rows=len(truth),
        classes=classes,
        precision=total.precision,
        recall=total.recall,
        f1=total.f1,
        macro_f1=_mean(one.f1 for one in classes.values()),
    )


def _tally(
    truth: Sequence[Collection[Found]], given: Sequence[Collection[Found]]
) -> tuple[dict[str, ClassScores], ClassScores]:
    """For each label that occurs on either side, and for all together."""
    both = [set(a) & set(b) for a, b in zip(truth, given, strict=True)]
    counts = [Counter(label for row in side for *_, label in row) for side in (both, given, truth)]
    labels = sorted(counts[1] | counts[2], key=lambda label: (label.isdigit() and len(label), label))
    classes = {label: ClassScores.of(*(count[label] for count in counts)) for label in labels}
    return classes, ClassScores.of(*(count.total() for count in counts))


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0])
