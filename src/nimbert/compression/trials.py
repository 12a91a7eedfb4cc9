"""A student beside its teacher: how much faster it is, and what it loses."""

import math
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nimbert.generation.settings import Decoding
from nimbert.runtime.model import Model
from nimbert.tasks.task import Detail, Outputs, Trainable
from nimbert.tasks.write import Writing
from nimbert.text.batch import Indexes
from nimbert.text.tokenizer import Text

CONFIDENCE = 0.8  # that the drop is no larger than its bound
_DEVIATIONS = 0.8416  # of a normal distribution, for that confidence
_GROUPS, _FOLDS = 40, 4
_LEAST_SPEED = 1.15  # less could be the clock's noise
_TIMINGS, _WRITTEN_TOKENS = 5, 16


@dataclass(frozen=True)
class Trial:
    """Drops are in points of the main metric or, for perplexity, in percent."""

    student: str  # where it came from
    layers: int
    width: int
    feed_forward: int
    parameters: int
    speed: float  # as a multiple of the teacher's
    score: float
    drop: float
    margin: float

    def qualifies(self, max_drop: float) -> bool:
        return self.speed >= _LEAST_SPEED and self.drop + self.margin <= max_drop

    def may_qualify(self, max_drop: float) -> bool:
        return self.drop - self.margin <= max_drop


def main_score(task: Trainable, truths: Sequence[Any], results: Sequence[Any]) -> tuple[str, float]:
    *_, main = task.evaluate(truths, results).headline().items()
    return main


def paired_drop(
    task: Trainable,
    truths: Sequence[Any],
    teacher: Sequence[Any],
    student: Sequence[Any],
    ties: Sequence[object],
) -> tuple[float, float]:
    """The drop and its margin, by a jackknife over the rows. Rows that share one of `ties` leave together."""

    def drop(rows: Sequence[int]) -> float:
        (name, theirs), (_, ours) = (
            main_score(task, [truths[i] for i in rows], [results[i] for i in rows])
            for results in (teacher, student)
        )
        return 100 * (ours / theirs - 1 if name == "perplexity" else theirs - ours)

    groups = _groups(ties, _GROUPS)
    without = [drop(np.flatnonzero(groups != left).tolist()) for left in np.unique(groups)]
    error = math.sqrt((len(without) - 1) * np.var(without))
    # Few rows may show no difference at all. This share of rows could differ and still go unseen.
    unseen = -100 * math.log(1 - CONFIDENCE) / len(truths)
    return drop(range(len(truths))), math.hypot(_DEVIATIONS * error, unseen)


def cross_fitted(
    model: Model, task: Trainable, texts: Sequence[Text], truths: Sequence[Any], ties: Sequence[object]
) -> list[Any]:
    """Each row's result under thresholds from the other rows. Those fitted on itself would flatter it."""

    def outputs(rows: Indexes) -> Outputs:
        chosen = [texts[i] for i in rows]
        encoded = task.encode(model.runner.reading(task, None), chosen)
        return Outputs(chosen, encoded, next(model.runner.network(task, [encoded])))

    folds, results = _groups(ties, _FOLDS), dict[int, Any]()
    for fold in np.unique(folds):
        others, own = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        fitted = task.with_saved(task.fit(outputs(others), [truths[i] for i in others.tolist()]))
        results.update(zip(own.tolist(), fitted.decode(outputs(own), Detail()), strict=True))
    return [results[i] for i in range(len(texts))]


def _groups(ties: Sequence[object], count: int) -> Indexes:
    clusters = list(dict.fromkeys(ties))
    random.Random(0).shuffle(clusters)
    numbers = {tie: place % count for place, tie in enumerate(clusters)}
    return np.array([numbers[tie] for tie in ties])


def least_seconds(task: Trainable, texts: Sequence[Text], *models: Model) -> list[float]:
    """For each to answer these texts. They take turns, so that other work on the machine slows all alike."""

    def answering(model: Model) -> Callable[[], object]:
        own, detail = model.runner.task(task.name), Detail()
        if isinstance(task, Writing):  # so that a model gains nothing by saying less
            length = min(_WRITTEN_TOKENS, model.checkpoint.max_tokens // 2)
            detail = Detail(decoding=Decoding(min_new_tokens=length, max_new_tokens=length))
        return lambda: list(model.runner.results(own, texts, detail, "truncate" if detail.decoding else None))

    def seconds(work: Callable[[], object]) -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    works = list(map(answering, models))
    rounds = [list(map(seconds, works)) for _ in range(_TIMINGS)]
    return list(map(min, zip(*rounds, strict=True)))
