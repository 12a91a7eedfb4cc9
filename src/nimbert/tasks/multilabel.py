"""Any number of labels for each text or pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Example
from nimbert.data.labels import LabelIndex, label_names
from nimbert.errors import NimbertError
from nimbert.metrics.sets import MultilabelScores, evaluate_label_sets
from nimbert.tasks.shared import Pooled, rarest, share_overturned, sigmoid
from nimbert.tasks.task import Detail, Mistake, Outputs
from nimbert.text.batch import Encoded
from nimbert.text.tokenizer import Text

_FEWEST_FOR_OWN_THRESHOLD = 10  # dev rows with the label; with fewer, the best cut is mostly luck


@dataclass(frozen=True, slots=True)
class Labels:
    labels: list[str]  # highest score first
    scores: dict[str, float]  # of those labels or, on request, of all


@dataclass(frozen=True)
class Multilabel(Pooled):
    name: ClassVar[str] = "multilabel"
    loss: ClassVar[str] = "binary_cross_entropy"
    problem_type: ClassVar[str] = "multi_label_classification"
    saved: ClassVar = ("thresholds",)
    thresholds: tuple[float, ...] = (0.5,)  # for each label, or for all

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        return cls(checkpoint.labels) if checkpoint.architecture.endswith(cls.architecture) else None

    def changed_answers(self, exact: Floats, approximate: Floats) -> float:
        """Each label is a classifier of its own, and the worst of them counts."""
        cuts = np.clip(self.thresholds, 1e-9, 1 - 1e-9)
        leads, rough = (logits - np.log(cuts / (1 - cuts)) for logits in (exact, approximate))
        return max(map(share_overturned, np.abs(leads).T, (rough * np.sign(leads)).T, strict=True))

    def decode(self, outputs: Outputs, detail: Detail) -> list[Labels]:
        scores = sigmoid(outputs.values)
        chosen = scores >= self.thresholds
        rows, columns = np.nonzero(chosen | detail.all_scores)
        order = np.lexsort((-scores[rows, columns], rows))
        places = rows[order], columns[order]
        results = [Labels([], {}) for _ in scores]
        for row, column, score, taken in zip(
            *(x.tolist() for x in (*places, scores[places], chosen[places])), strict=True
        ):
            results[row].scores[self.labels[column]] = score
            if taken:
                results[row].labels.append(self.labels[column])
        return results

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return ["labels", "scores"]

    @classmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        labels = label_names((label for example in examples for label in example.label), name)
        if not labels:
            raise NimbertError(f"{name}: no row has a label")
        return cls(tuple(labels))

    def strata(self, truths: Sequence[list[int]]) -> Sequence[int]:
        return rarest(truths)

    def truths(self, examples: Sequence[Example], name: str) -> list[list[int]]:
        index = LabelIndex(self.labels, name)
        return [sorted({index(label, example.row) for label in example.label}) for example in examples]

    def targets(self, truths: Sequence[list[int]], encoded: Encoded) -> NDArray[Any]:
        flags = np.zeros((len(truths), len(self.labels)), bool)
        for row, labels in enumerate(truths):
            flags[row, labels] = True
        return flags

    def fit(self, outputs: Outputs, truths: Sequence[list[int]]) -> dict[str, Any]:
        scores, flags = sigmoid(outputs.values), self.targets(truths, outputs.encoded)
        common = _best_cut(scores.ravel(), flags.ravel()) if flags.sum() >= _FEWEST_FOR_OWN_THRESHOLD else 0.5
        return {
            "thresholds": [
                _best_cut(column, present) if present.sum() >= _FEWEST_FOR_OWN_THRESHOLD else common
                for column, present in zip(scores.T, flags.T, strict=True)
            ]
        }

    def evaluate(self, truths: Sequence[list[int]], results: Sequence[Labels]) -> MultilabelScores:
        return evaluate_label_sets(
            [[self.labels[i] for i in row] for row in truths], [r.labels for r in results]
        )

    def mistake(self, text: Text, truth: list[int], result: Labels) -> Mistake | None:
        labelled = [self.labels[i] for i in truth]
        if set(labelled) == set(result.labels):
            return None
        surest = max((result.scores[label] for label in result.labels if label not in labelled), default=0.0)
        return Mistake(", ".join(labelled), ", ".join(result.labels), surest)


def _best_cut(scores: NDArray[np.float64], present: NDArray[np.bool_]) -> float:
    """Halfway between the last score that the best F1 takes and the next."""
    order = np.argsort(-scores, kind="stable")
    f1 = present[order].cumsum() / (present.sum() + np.arange(1, len(order) + 1))
    last = int(f1.argmax())
    return float(np.append(scores[order], 0)[last : last + 2].mean())
