"""One label for each text or pair."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Example, match_labels, tidy_labels
from nimbert.metrics.classification import Evaluation, evaluate_labels
from nimbert.tasks.shared import Pooled, share_overturned, softmax
from nimbert.tasks.task import Detail, Mistake, Outputs
from nimbert.text.batch import Encoded
from nimbert.text.tokenizer import Text


@dataclass(frozen=True, slots=True)
class Label:
    label: str
    score: float
    scores: dict[str, float] | None = field(default=None, repr=False)  # of every label, highest first
    unsure: bool = False  # the score is below the model's threshold


@dataclass(frozen=True)
class Classify(Pooled):
    name: ClassVar[str] = "classify"
    loss: ClassVar[str] = "cross_entropy"
    problem_type: ClassVar[str] = "single_label_classification"

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        fits = checkpoint.architecture.endswith(cls.architecture) and len(checkpoint.labels) > 1
        return cls(checkpoint.labels) if fits else None

    def changed_answers(self, exact: Floats, approximate: Floats) -> float:
        top_two = np.argsort(exact, axis=1)[:, -2:]
        return share_overturned(
            *(np.diff(np.take_along_axis(x, top_two, 1))[:, 0] for x in (exact, approximate))
        )

    def decode(self, outputs: Outputs, detail: Detail) -> list[Label]:
        logits, least = outputs.values, detail.unsure_below or 0.0
        if not detail.all_scores:
            best = zip(logits.argmax(axis=1).tolist(), softmax(logits).max(axis=1).tolist(), strict=True)
            return [Label(self.labels[index], score, None, score < least) for index, score in best]
        rankings = zip(np.argsort(-logits, kind="stable").tolist(), softmax(logits).tolist(), strict=True)
        return [
            Label(
                self.labels[order[0]],
                scores[order[0]],
                {self.labels[i]: scores[i] for i in order},
                scores[order[0]] < least,
            )
            for order, scores in rankings
        ]

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return (
            ["label", "score"]
            + ["unsure"] * (detail.unsure_below is not None)
            + ["scores"] * detail.all_scores
        )

    @classmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        return cls(tuple(tidy_labels(examples, name)[0]))

    def strata(self, truths: Sequence[int]) -> Sequence[int]:
        return truths

    def truths(self, examples: Sequence[Example], name: str) -> list[int]:
        return match_labels(examples, self.labels, name)

    def targets(self, truths: Sequence[int], encoded: Encoded) -> NDArray[Any]:
        return np.array(truths, np.int64)

    def evaluate(self, truths: Sequence[int], results: Sequence[Label]) -> Evaluation:
        numbers = {label: number for number, label in enumerate(self.labels)}
        return evaluate_labels(truths, [numbers[result.label] for result in results], self.labels)

    def mistake(self, text: Text, truth: int, result: Label) -> Mistake | None:
        return (
            None
            if self.labels[truth] == result.label
            else Mistake(self.labels[truth], result.label, result.score)
        )
