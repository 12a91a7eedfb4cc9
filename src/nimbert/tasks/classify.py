"""One label for each text or pair."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from nimbert.backends.ops import Floats, Ops, Tensor
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.errors import NimbertError
from nimbert.models.blocks import Shapes, linear_shapes
from nimbert.models.config import EncoderConfig
from nimbert.models.encoder import encode

_CLOSEST_SHARE = 0.15


@dataclass(frozen=True, slots=True)
class Label:
    label: str
    score: float
    scores: dict[str, float] | None = field(default=None, repr=False)  # of every label, highest first
    unsure: bool = False  # the score is below the model's threshold


@dataclass(frozen=True)
class Classify:
    name: ClassVar[str] = "classify"
    loss: ClassVar[str] = "cross_entropy"
    labels: tuple[str, ...]

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Classify | None":
        """The task that the checkpoint was trained for, if it is this one."""
        config = checkpoint.hub_config
        if not checkpoint.architecture.endswith("ForSequenceClassification"):
            return None
        names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 2))}
        if len(names) < 2 or config.get("problem_type") not in (None, "single_label_classification"):
            return None
        if set(names) != set(map(str, range(len(names)))):
            raise NimbertError(f"{checkpoint.name}: id2label must number the labels from 0")
        labels = tuple(str(names[str(i)]) for i in range(len(names)))
        if len(set(labels)) < len(labels):
            raise NimbertError(f"{checkpoint.name}: id2label gives two labels one name")
        return cls(labels)

    def hub_config(self, base: Checkpoint) -> dict[str, object]:
        return {
            "architectures": [f"{base.family.architecture}ForSequenceClassification"],
            "problem_type": "single_label_classification",
            "id2label": dict(enumerate(self.labels)),
            "label2id": {label: i for i, label in enumerate(self.labels)},
        }

    def features(self, ops: Ops[Tensor], config: EncoderConfig) -> Tensor:
        return encode(ops, config, first_only=True)

    def head(self, ops: Ops[Tensor], features: Tensor, config: EncoderConfig) -> Tensor:
        text = ops.pool(features, "mean")
        hidden = ops.linear(
            text, "head.hidden", activation=config.head_activation, dropout=config.head_dropout
        )
        return ops.linear(hidden, "head.output")

    def head_shapes(self, config: EncoderConfig) -> Shapes:
        hidden = linear_shapes("head.hidden", config.width, config.width)
        return hidden | linear_shapes("head.output", config.width, len(self.labels))

    def decode(self, logits: Floats, *, all_scores: bool, unsure_below: float = 0.0) -> list[Label]:
        odds = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
        totals = odds.cumsum(axis=1)[:, -1:]  # unlike `sum`, in one order whatever the batch's shape
        if not all_scores:
            best = zip(logits.argmax(axis=1).tolist(), (1 / totals[:, 0]).tolist(), strict=True)
            return [Label(self.labels[index], score, None, score < unsure_below) for index, score in best]
        rankings = zip(np.argsort(-logits, kind="stable").tolist(), (odds / totals).tolist(), strict=True)
        return [
            Label(
                self.labels[order[0]],
                scores[order[0]],
                {self.labels[i]: scores[i] for i in order},
                scores[order[0]] < unsure_below,
            )
            for order, scores in rankings
        ]

    def changed_answers(self, exact: Floats, approximate: Floats) -> float:
        """An estimate, since a few hundred texts are too few to count events as rare as 1 in 200.

        A label changes when the error in its lead over the runner-up is negative, which it is half
        the time, and larger than the lead. The closest calls show how common small leads are.
        """
        top_two = np.argsort(exact, axis=1)[:, -2:]
        leads, rough_leads = (
            np.diff(np.take_along_axis(x, top_two, axis=1))[:, 0] for x in (exact, approximate)
        )
        closest = np.argsort(leads)[: max(5, round(_CLOSEST_SHARE * len(leads)))]
        density = len(closest) / len(leads) / max(leads[closest[-1]], 1e-12)
        return min(1.0, float(density * np.abs(rough_leads - leads)[closest].mean() / 2))
