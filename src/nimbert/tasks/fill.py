"""The likeliest tokens for each mask in a text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray

from nimbert.backends.ops import Floats, Ops, Tensor, Weights
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig
from nimbert.models.transformer import TOKEN_TABLE
from nimbert.tasks.shared import softmax, transform, transform_shapes
from nimbert.tasks.task import Detail, Outputs, Task
from nimbert.text.batch import READ, Encoded
from nimbert.text.marks import marks_of
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text

USUAL_CANDIDATES, MOST_CANDIDATES = 5, 100
_MASKS = ("[MASK]", "<mask>")
_BIASES = ("head.vocabulary.bias", "head.untied.bias")  # files may hold only one
ANY_MASK = re.compile("|".join(map(re.escape, _MASKS)))


@dataclass(frozen=True, slots=True)
class Candidate:
    text: str
    score: float


@dataclass(frozen=True, slots=True)
class Filled:
    candidates: list[list[Candidate]]  # for each mask, the likeliest first


@dataclass(frozen=True)
class Fill(Task):
    name: ClassVar[str] = "fill"
    architecture: ClassVar[str] = "ForMaskedLM"
    pairs: ClassVar[bool] = False
    per_token: ClassVar[bool] = True
    tokens_at_once: ClassVar[int] = 2048
    mask: str
    vocabulary: tokenizers.Tokenizer = field(repr=False, compare=False)

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        vocabulary = checkpoint.tokenizer.backend
        mask = marks_of(vocabulary).get("mask")
        return cls(mask, vocabulary) if mask and has_word_head(checkpoint) else None

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        return word_head(ops, features, config, "head.vocabulary")

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return transform_shapes(config)

    def borrowed_weights(self, checkpoint: Checkpoint) -> Weights:
        return dict(
            zip(
                ("head.vocabulary.weight", "head.vocabulary.bias"),
                word_outputs(checkpoint).values(),
                strict=True,
            )
        )

    def condense(self, outputs: Floats, tokens: NDArray[Any]) -> Floats:
        """The best ids, and their probabilities."""
        count = min(MOST_CANDIDATES, outputs.shape[1])
        kept = np.empty((len(outputs), 2, count), np.float32)
        for row, logits in zip(kept, outputs, strict=True):
            best = np.argpartition(logits, -count)[-count:]
            best = best[np.lexsort((best, -logits[best]))]
            row[:] = best, softmax(logits)[best]
        return kept

    def problem(self, text: Text) -> str | None:
        if ANY_MASK.search(str(text)) or not str(text).strip():
            return None
        return (
            f"there is no {self.mask} to fill in. The model has no head for labels; finetune can give it one"
        )

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        encoded = reading.locate([ANY_MASK.sub(self.mask, str(text)) for text in texts])
        masks = encoded.windows.arrays["tokens"] == self.vocabulary.token_to_id(self.mask)
        return encoded.with_arrays({READ: masks & encoded.windows.arrays["owned"]})

    def decode(self, outputs: Outputs, detail: Detail) -> list[Filled]:
        masks = [
            [Candidate(self._spelt(int(token)), score) for token, score in zip(*row, strict=True)]
            for row in outputs.values[:, :, : detail.top_k or USUAL_CANDIDATES].tolist()
        ]
        return [Filled(masks[first:last]) for first, last in pairwise(outputs.encoded.read_bounds.tolist())]

    def _spelt(self, token: int) -> str:
        return str(self.vocabulary.decode([token], skip_special_tokens=False).strip())

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return ["candidates"]


def has_word_head(checkpoint: Checkpoint) -> bool:
    return checkpoint.has("head.transform.weight") and any(map(checkpoint.has, _BIASES))


def word_head(ops: Ops[Tensor], features: Tensor, config: ModelConfig, output: str) -> Tensor:
    return ops.linear(transform(ops, features, config), output)


def word_outputs(checkpoint: Checkpoint) -> dict[str, Floats]:
    """The output layer's matrix, which is mostly the token table again, and its bias."""
    tied, size = checkpoint.config.tied, checkpoint.config.vocabulary
    matrix, width = TOKEN_TABLE if tied else "head.untied.weight", checkpoint.config.width
    biases = _BIASES[:: 1 if tied else -1]
    bias = next(filter(checkpoint.has, biases), biases[0])
    return checkpoint.weights({matrix: (size, width), bias: (size,)})
