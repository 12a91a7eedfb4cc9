"""The official score of SemEval-2010 task 8, for any set of relations."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

from nimbert.metrics.classification import Evaluation
from nimbert.metrics.scores import ClassScores

_DIRECTION = re.compile(r"\(e[12], ?e[12]\)$")
_NO_RELATION = ("other", "no_relation", "no relation", "na", "none", "其他", "无")


@dataclass(frozen=True, kw_only=True)
class RelationScores(Evaluation):
    headlines: ClassVar = ("accuracy", "relation_f1")
    relation_f1: float


def relation_f1(truth: Sequence[str], given: Sequence[str | None]) -> float:
    """The mean F1 of the relations but "Other". Both directions are one relation; the wrong one is a miss."""
    right = [a for a, b in zip(truth, given, strict=True) if a == b]
    counts = [Counter(_DIRECTION.sub("", one) for one in side if one) for side in (right, given, truth)]
    relations = [name for name in counts[2] if name.casefold() not in _NO_RELATION]
    return fmean([ClassScores.of(*(count[name] for count in counts)).f1 for name in relations] or [0])
