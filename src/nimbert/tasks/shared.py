"""The pieces that several tasks are made of."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats, Ops, Tensor
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.models.blocks import Shapes, linear_shapes, norm_shapes, with_own_biases
from nimbert.models.config import ModelConfig
from nimbert.tasks.task import Trainable
from nimbert.text.tokenizer import Text

_CLOSEST_SHARE = 0.15
_QUERY_CHARACTERS = 30


@dataclass(frozen=True)
class Pooled(Trainable):
    """transformers' head for a whole text, with an output for each label."""

    architecture: ClassVar[str] = "ForSequenceClassification"
    problem_type: ClassVar[str]
    labels: tuple[str, ...]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        return pooled_head(ops, features, config, "head.output")

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return pooled_shapes(config, "head.output", len(self.labels))

    def hub_config(self, base: Checkpoint) -> dict[str, object]:
        # transformers finds the last token of a GPT's text by where its padding starts.
        unpadded = base.config.causal and base.hub_config.get("pad_token_id") is None
        padding = {"pad_token_id": base.tokenizer.start} if unpadded else {}
        return super().hub_config(base) | padding | {"problem_type": self.problem_type}


def pooled_head(ops: Ops[Tensor], features: Tensor, config: ModelConfig, output: str) -> Tensor:
    text = ops.pool(features, "mean")
    if config.head_norm:
        return ops.linear(ops.dropout(transform(ops, text, config), "head", config.head_dropout), output)
    if config.head_activation is None:
        return ops.linear(text, output)
    hidden = ops.linear(text, "head.hidden", activation=config.head_activation, dropout=config.head_dropout)
    return ops.linear(hidden, output)


def pooled_shapes(config: ModelConfig, output: str, count: int) -> Shapes:
    if config.head_norm:
        return token_shapes(config, output, count)
    if config.head_activation is None:
        return {f"{output}.weight": (count, config.width)}
    return linear_shapes("head.hidden", config.width, config.width) | linear_shapes(
        output, config.width, count
    )


def token_head(
    ops: Ops[Tensor], features: Tensor, config: ModelConfig, output: str, dropout: float = 0
) -> Tensor:
    x = transform(ops, features, config) if config.head_norm else features
    return ops.linear(ops.dropout(x, "head", dropout), output)


def token_shapes(config: ModelConfig, output: str, count: int) -> Shapes:
    return (transform_shapes(config) if config.head_norm else {}) | linear_shapes(output, config.width, count)


def transform(ops: Ops[Tensor], x: Tensor, config: ModelConfig) -> Tensor:
    """What comes before the scores of words."""
    activation = config.head_activation if config.head_norm else config.activation
    return ops.layer_norm(
        ops.linear(x, "head.transform", activation=activation), "head.norm", config.norm_eps
    )


def transform_shapes(config: ModelConfig) -> Shapes:
    width = config.width
    return with_own_biases(
        config, linear_shapes("head.transform", width, width) | norm_shapes("head.norm", width)
    )


def softmax(logits: Floats) -> NDArray[np.float64]:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    # Unlike `sum`, this adds in one order whatever the batch's shape.
    return odds / odds.cumsum(axis=-1)[..., -1:]


def sigmoid(logits: Floats) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))


def share_overturned(leads: NDArray[Any], rough_leads: NDArray[Any]) -> float:
    """An estimate, since a few hundred texts are too few to count events as rare as 1 in 200.

    A call changes when the error in its lead is negative, which it is half the time, and larger than
    the lead. The closest calls show how common small leads are.
    """
    closest = np.argsort(leads)[: max(5, round(_CLOSEST_SHARE * len(leads)))]
    density = len(closest) / len(leads) / max(leads[closest[-1]], 1e-12)
    return min(1.0, float(density * np.abs(rough_leads - leads)[closest].mean() / 2))


def rarest(labels: Sequence[Collection[Any]]) -> list[int]:
    """A number for each row's rarest label."""
    counts = Counter(label for row in labels for label in row)
    ranks = {label: rank for rank, (label, _) in enumerate(counts.most_common())}
    return [max((ranks[label] for label in row), default=-1) for row in labels]


def as_queries(texts: list[Text]) -> list[Text]:
    """Each text after its own opening or, by turns, after another's."""
    plain = ["".join(text) for text in texts]
    return [(plain[i - i % 2][:_QUERY_CHARACTERS], text) for i, text in enumerate(plain)]
