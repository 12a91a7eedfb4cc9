"""A vector for each text, or for each token."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from nimbert.backends.ops import Floats, Ops, Tensor
from nimbert.models.blocks import Shapes
from nimbert.models.config import EncoderConfig
from nimbert.models.encoder import encode

Pooling = Literal["mean", "cls", "max", "tokens"]


@dataclass(frozen=True)
class Embed:
    name: ClassVar[str] = "embed"
    pooling: Pooling
    normalize: bool

    def features(self, ops: Ops[Tensor], config: EncoderConfig) -> Tensor:
        states = encode(ops, config, first_only=self.pooling == "cls")
        return ops.pool(states, self.pooling) if self.pooling == "mean" or self.pooling == "max" else states

    def head(self, ops: Ops[Tensor], features: Tensor, config: EncoderConfig) -> Tensor:
        if self.pooling != "tokens":
            features = ops.pool(features, "max" if self.pooling == "max" else "mean")
        return ops.normalize(features) if self.normalize else features

    def head_shapes(self, config: EncoderConfig) -> Shapes:
        return {}

    def changed_answers(self, exact: Floats, approximate: Floats) -> float:
        return 0.0  # the vectors are the answer, and every task's are checked
