"""A classifier's answers beside the true labels, and the score below which it is unsure."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nimbert.api.columns import text_of
from nimbert.checkpoints.checkpoint import write_settings
from nimbert.data import Example
from nimbert.errors import NimbertError
from nimbert.metrics.classification import Evaluation, evaluate_labels
from nimbert.metrics.coverage import Cuts
from nimbert.runtime.model import Model
from nimbert.text.windows import Long

log = logging.getLogger("nimbert")
_ABOVE_EVERY_SCORE = 2.0


@dataclass(frozen=True)
class Answers:
    labels: tuple[str, ...]
    truth: Sequence[int]
    predicted: Sequence[int]
    scores: Sequence[float]

    @classmethod
    def of(
        cls, model: Model, examples: Sequence[Example], truth: Sequence[int], long: Long | None = None
    ) -> "Answers":
        numbers = {name: number for number, name in enumerate(model.labels)}
        results = list(model.predict_stream(map(text_of, examples), long=long))
        return cls(model.labels, truth, [numbers[r.label] for r in results], [r.score for r in results])

    @cached_property
    def cuts(self) -> Cuts:
        return Cuts(self.scores, [a == b for a, b in zip(self.truth, self.predicted, strict=True)])

    def evaluation(self, threshold: float | None) -> Evaluation:
        sure = None if threshold is None else self.cuts.at(threshold)
        scores = evaluate_labels(self.truth, self.predicted, self.labels)
        return replace(scores, coverage=self.cuts.curve(), sure=sure)


def check_min_precision(value: float | None) -> None:
    if value is not None and not 0 <= value < 1:
        raise NimbertError(f"min_precision is a share from 0 to below 1, such as 0.95, not {value}")


def choose_threshold(answers: Answers, min_precision: float) -> dict[str, float]:
    """As it is saved under "unsure"."""
    cut, rows = answers.cuts.widest(min_precision), len(answers.truth)
    if cut:
        log.info(
            f"Scores below {cut.threshold:.4f} will be marked unsure. Of {rows:,} rows, that leaves "
            f"{cut.coverage:.1%} sure, and {cut.precision:.1%} of those are right"
        )
    else:
        log.warning(
            f"These {rows:,} rows do not show a precision of {min_precision} at any score, so every "
            "result will be marked unsure. Run evaluate --min-precision with more rows or a lower figure"
        )
    return {"below": cut.threshold if cut else _ABOVE_EVERY_SCORE, "min_precision": float(min_precision)}


def save_threshold(model: Model, answers: Answers, min_precision: float) -> None:
    """Change the model, and its folder. A precision of 0 removes the threshold."""
    settings = model.checkpoint.settings
    model.checkpoint.files.check(replaced_too=True)
    if min_precision:
        settings["unsure"] = choose_threshold(answers, min_precision)
    elif settings.pop("unsure", None) is None:
        return
    write_settings(Path(model.checkpoint.address), settings)
