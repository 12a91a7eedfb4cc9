"""Sentence-level scores for spelling correction, as the SIGHAN 2015 bake-off defines them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from nimbert.metrics.scores import ClassScores, Scores

Edits = Mapping[int, str]  # by position, the character that belongs there


@dataclass(frozen=True, kw_only=True)
class CorrectionScores(Scores):
    """A sentence counts only if all its edits are right.

    SIGHAN's precision is lowered only by edits to clean sentences. `strict_f1`, which most papers
    report, is also lowered by wrong edits to the others.
    """

    headlines: ClassVar = ("false_alarm_rate", "correction_f1", "strict_f1")
    detection_precision: float
    detection_recall: float
    detection_f1: float
    correction_precision: float
    correction_recall: float
    correction_f1: float
    strict_f1: float
    false_alarm_rate: float  # the share of clean sentences that were changed


def evaluate_corrections(truth: Sequence[Edits], given: Sequence[Edits]) -> CorrectionScores:
    wrong = [(a, b) for a, b in zip(truth, given, strict=True) if a]
    alarms = sum(bool(b) for a, b in zip(truth, given, strict=True) if not a)
    found, mended = sum(a.keys() == b.keys() for a, b in wrong), sum(a == b for a, b in wrong)
    detection, correction = (ClassScores.of(right, right + alarms, len(wrong)) for right in (found, mended))
    return CorrectionScores(
        rows=len(truth),
        detection_precision=detection.precision,
        detection_recall=detection.recall,
        detection_f1=detection.f1,
        correction_precision=correction.precision,
        correction_recall=correction.recall,
        correction_f1=correction.f1,
        strict_f1=ClassScores.of(mended, sum(map(bool, given)), len(wrong)).f1,
        false_alarm_rate=alarms / max(len(truth) - len(wrong), 1),
    )
