"""A model's results beside the truth, and the score below which a classifier is unsure."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nimbert.checkpoints.writing import write_settings
from nimbert.data import Example
from nimbert.data.table import row_error
from nimbert.errors import NimbertError
from nimbert.generation.settings import Decoding
from nimbert.metrics.classification import Evaluation
from nimbert.metrics.coverage import Cuts
from nimbert.metrics.scores import Scores
from nimbert.runtime.model import Model
from nimbert.tasks.task import Detail, Mistake, Trainable
from nimbert.tasks.write import Rewrite
from nimbert.text.tokenizer import Text
from nimbert.text.windows import Long

log = logging.getLogger("nimbert")
_ABOVE_EVERY_SCORE = 2.0


@dataclass(frozen=True)
class Answers:
    task: Trainable
    examples: Sequence[Example]
    truths: Sequence[Any]
    results: Sequence[Any]

    @classmethod
    def of(
        cls,
        model: Model,
        task: Trainable,
        examples: Sequence[Example],
        name: str,
        long: Long | None = None,
        decoding: Decoding | None = None,
    ) -> Answers:
        truths = task.truths(examples, name)
        detail = Detail(decoding=decoding if isinstance(task, Rewrite) else None)
        texts = list(usable(examples, name, model.runner.problem(task, detail, long)))
        return cls(task, examples, truths, list(model.runner.results(task, texts, detail, long)))

    @cached_property
    def mistakes(self) -> list[Mistake | None]:
        return list(
            map(
                self.task.mistake,
                (one.input for one in self.examples),
                self.truths,
                self.results,
                strict=True,
            )
        )

    @cached_property
    def cuts(self) -> Cuts:
        """For a task that gives one label."""
        return Cuts([result.score for result in self.results], [mistake is None for mistake in self.mistakes])

    def evaluation(self, threshold: float | None) -> Scores:
        scores = self.task.evaluate(self.truths, self.results)
        if not isinstance(scores, Evaluation):
            return scores
        return replace(
            scores, coverage=self.cuts.curve(), sure=None if threshold is None else self.cuts.at(threshold)
        )


def usable(examples: Iterable[Example], name: str, problem: Callable[[Text], str | None]) -> Iterator[Text]:
    for example in examples:
        if found := problem(example.input):
            raise row_error(name, example.row, found)
        yield example.input


def check_min_precision(value: float | None) -> None:
    if value is not None and not 0 <= value < 1:
        raise NimbertError(f"min_precision is a share from 0 to below 1, such as 0.95, not {value}")


def choose_threshold(answers: Answers, min_precision: float) -> dict[str, float]:
    """As it is saved under "unsure"."""
    cut, rows = answers.cuts.widest(min_precision), len(answers.truths)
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
