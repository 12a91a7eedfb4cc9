"""A number for each text or pair. A cross-encoder's relevance is one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats, Weights
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Example
from nimbert.errors import NimbertError
from nimbert.metrics.similarity import RegressionScores, evaluate_values
from nimbert.tasks.shared import Pooled, as_queries
from nimbert.tasks.task import Detail, Mistake, Outputs
from nimbert.text.batch import Encoded
from nimbert.text.tokenizer import Text

_NOTICEABLE = 0.1  # a change in a value, as a share of their standard deviation


@dataclass(frozen=True, slots=True)
class Value:
    value: float


@dataclass(frozen=True)
class Regress(Pooled):
    """It learns standardised values, so that prices train as ratings do. Saving folds that into the head."""

    name: ClassVar[str] = "regress"
    loss: ClassVar[str] = "squared_error"
    problem_type: ClassVar[str] = "regression"
    labels: tuple[str, ...] = ("value",)
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        return (
            cls()
            if checkpoint.architecture.endswith(cls.architecture) and len(checkpoint.labels) == 1
            else None
        )

    def changed_answers(self, exact: Floats, approximate: Floats) -> float:
        return float(np.mean(np.abs(approximate - exact) > _NOTICEABLE * exact.std()))

    def probes(self, texts: list[Text]) -> list[Text]:
        return texts[::2] + as_queries(texts[1::2])

    def decode(self, outputs: Outputs, detail: Detail) -> list[Value]:
        return [Value(value * self.deviation + self.mean) for value in outputs.values[:, 0].tolist()]

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return ["value"]

    @classmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        values = np.array([example.label for example in examples])
        if not np.ptp(values):
            raise NimbertError(f"{name}: every row has the value {values[0]:g}, so there is nothing to learn")
        return cls(mean=float(values.mean()), deviation=float(values.std()))

    def truths(self, examples: Sequence[Example], name: str) -> list[float]:
        return [example.label for example in examples]

    def targets(self, truths: Sequence[float], encoded: Encoded) -> NDArray[Any]:
        return np.array([(value - self.mean) / self.deviation for value in truths], np.float32)

    def evaluate(self, truths: Sequence[float], results: Sequence[Value]) -> RegressionScores:
        return evaluate_values(truths, [result.value for result in results])

    def mistake(self, text: Text, truth: float, result: Value) -> Mistake:
        return Mistake(f"{truth:g}", f"{result.value:.4g}", abs(result.value - truth))

    def weights_to_save(self, trained: Weights, base: Checkpoint) -> Weights:
        scale, shift = np.float32(self.deviation), np.float32(self.mean)
        return {
            **trained,
            "head.output.weight": trained["head.output.weight"] * scale,
            "head.output.bias": trained["head.output.bias"] * scale + shift,
        }
