"""What an encoder is made of, whatever its family calls it."""

from dataclasses import dataclass

from nimbert.backends.ops import Activation


@dataclass(frozen=True, kw_only=True, slots=True)
class EncoderConfig:
    vocabulary: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    positions: int
    token_types: int = 0
    task_types: int = 0  # ERNIE 3.0
    positions_after: int | None = None  # RoBERTa counts positions from its padding id
    activation: Activation = "gelu"
    head_activation: Activation = "tanh"
    norm_eps: float = 1e-12
    dropout: float = 0.1
    attention_dropout: float = 0.1
    head_dropout: float = 0.1

    @property
    def max_tokens(self) -> int:
        return self.positions if self.positions_after is None else self.positions - self.positions_after - 1
