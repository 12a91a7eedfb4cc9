"""What a Transformer is made of, whatever its family calls it."""

from dataclasses import dataclass, replace
from typing import Literal

from nimbert.backends.ops import Activation


@dataclass(frozen=True, kw_only=True, slots=True)
class Spelling:
    """What only ELMo has."""

    characters: int  # in a word, with its marks
    character_width: int
    filters: tuple[tuple[int, int], ...]  # how wide, and how many
    highways: int
    activation: str
    clips: tuple[float, float]  # of an LSTM's cell and output
    skips: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class ModelConfig:
    """The defaults are BERT's."""

    vocabulary: int
    width: int
    layers: int
    heads: int
    feed_forward: int
    positions: int
    body: Literal["transformer", "xlnet", "elmo"] = "transformer"
    spelling: Spelling | None = None
    decoder_layers: int = 0  # of a second stack, which reads the first
    plain_decoder: bool = False  # it is mBART's, with a token table of its own, whatever the first stack is
    causal: bool = False  # in the first stack, as in GPT
    head_width: int | None = None  # if the heads do not just share the width
    token_types: int = 0
    task_types: int = 0  # ERNIE 3.0
    position_kind: Literal["learnt", "sinusoidal", "relative", "rotary"] = "learnt"
    positions_after: int | None = None  # RoBERTa counts positions from its padding id
    buckets: int = 0  # of distances, each with its own bias in attention
    farthest: int = 128  # the distance from which all share the last bucket
    local: tuple[bool, ...] = ()  # for each layer, whether it sees only the tokens within `reach`
    reach: int = 0
    rotary_bases: tuple[float, float] = (0, 0)  # of the other layers, and of the local ones
    norm_first: bool = False  # before each sub-layer and at the end, not after each
    first_norm: bool = True  # ModernBERT's first sub-layer makes do with the embeddings' norm
    embedding_norm: bool = True
    rms_norm: bool = False
    biases: bool = True
    gated: bool = False
    scaled_attention: bool = True
    scaled_embeddings: bool = False  # up, by the root of the width
    scaled_outputs: bool = False  # down, by the same
    tied: bool = True  # the token table also scores the next token
    output_bias: bool = False
    activation: Activation = "gelu"
    head_activation: Activation | None = "tanh"  # of a classifier's hidden layer, if it has one
    head_norm: bool = False  # every head starts as the one for words does: with a layer and a norm
    head_pooling: Literal["first", "mean"] = "first"
    norm_eps: float = 1e-12
    dropout: float = 0.1
    attention_dropout: float = 0.1
    activation_dropout: float = 0.0
    head_dropout: float = 0.1

    @property
    def max_tokens(self) -> int:
        return self.positions if self.positions_after is None else self.positions - self.positions_after - 1

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width if self.head_width else self.width

    @property
    def decoder(self) -> ModelConfig:
        """What the second stack is made of."""
        if not self.plain_decoder:
            return self
        return replace(self, position_kind="learnt", biases=True, gated=False, first_norm=True, norm_eps=1e-5)

    @property
    def needs_torch(self) -> bool:
        return self.body != "transformer"

    @property
    def writes(self) -> bool:
        return self.causal or self.decoder_layers > 0
