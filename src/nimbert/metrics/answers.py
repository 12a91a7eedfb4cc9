"""SQuAD's exact match and F1, with each Chinese character counted as a word."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import ClassVar

from nimbert.han import HAN
from nimbert.metrics.scores import ClassScores, Scores

_ARTICLES = re.compile(r"\b(a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


@dataclass(frozen=True, kw_only=True)
class AnswerScores(Scores):
    headlines: ClassVar = ("exact_match", "f1")
    exact_match: float
    f1: float
    has_answer_f1: float | None  # these two only where some questions have no answer
    no_answer_accuracy: float | None


def evaluate_answers(truth: Sequence[Sequence[str]], given: Sequence[str | None]) -> AnswerScores:
    """A question has any number of right answers, and is scored by the closest."""
    exact, f1 = zip(*map(match, truth, given, strict=True), strict=True)
    answered, unanswerable = (
        [x for x, one in zip(f1, truth, strict=True) if bool(one) == has] for has in (1, 0)
    )
    return AnswerScores(
        rows=len(truth),
        exact_match=fmean(exact),
        f1=fmean(f1),
        has_answer_f1=fmean(answered) if answered and unanswerable else None,
        no_answer_accuracy=fmean(unanswerable) if unanswerable else None,
    )


def match(truth: Sequence[str], given: str | None) -> tuple[float, float]:
    """Exact match and F1."""
    ours, theirs = _words(given or ""), [words for words in map(_words, truth) if words] or [[]]
    if ours in theirs:
        return 1.0, 1.0
    shared = ((Counter(ours) & Counter(words)).total() for words in theirs)
    return 0.0, max(
        ClassScores.of(n, len(ours), len(words)).f1 for n, words in zip(shared, theirs, strict=True)
    )


def _words(text: str) -> list[str]:
    if HAN.search(text):
        text = "".join(one for one in text if not unicodedata.category(one).startswith("P"))
    return _ARTICLES.sub(" ", HAN.sub(r" \g<0> ", text.lower().translate(_NO_PUNCTUATION))).split()
