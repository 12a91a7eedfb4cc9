"""Filling in masks whose words are known, so that a masked language model can be taught and scored."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Weights
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Example
from nimbert.errors import NimbertError
from nimbert.metrics.scores import Scores
from nimbert.models.transformer import TOKEN_TABLE
from nimbert.tasks.fill import ANY_MASK, Fill, Filled, word_outputs
from nimbert.tasks.task import Mistake, Rows, Trainable
from nimbert.text.batch import Encoded
from nimbert.text.tokenizer import Text
from nimbert.text.words import replaced

_MASKED_SHARE = 0.15


@dataclass(frozen=True, kw_only=True)
class ClozeScores(Scores):
    headlines: ClassVar[tuple[str, ...]] = ("accuracy",)
    accuracy: float


@dataclass(frozen=True)
class Cloze(Fill, Trainable):
    """An example's text has masks, and its label is the words that they hide."""

    loss: ClassVar[str] = "cross_entropy"
    frozen: ClassVar = (TOKEN_TABLE,)

    @classmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        raise NimbertError("fill is learnt from raw text, by pretrain")

    def masked(self, base: Checkpoint, examples: Sequence[Example], seed: int) -> list[Example]:
        """Only words of one token are hidden. A text without any is left out."""
        texts, draw, found = [ANY_MASK.sub(" ", one.text) for one in examples], random.Random(seed), []
        encoded = base.tokenizer.locate(texts, base.max_tokens)
        arrays, bounds = encoded.windows.arrays, encoded.windows.bounds[encoded.bounds]
        whole = np.flatnonzero(arrays["opens"] & arrays["closes"] & arrays["owned"])
        spans = list(zip(arrays["starts"][whole].tolist(), arrays["ends"][whole].tolist(), strict=True))
        for example, text, (a, b) in zip(examples, texts, pairwise(whole.searchsorted(bounds)), strict=True):
            if a < b:
                hidden = sorted(draw.sample(spans[a:b], max(1, round(_MASKED_SHARE * (b - a)))))
                words = [text[start:end] for start, end in hidden]
                found.append(
                    example._replace(text=replaced(text, dict.fromkeys(hidden, self.mask)), label=words)
                )
        return found

    def prepare(self, base: Checkpoint, rows: Rows, seed: int) -> tuple[Self, Rows]:
        if (task := self.of(base)) is None:
            raise NimbertError(f"{base.name} has no head for the task fill")
        return task, rows

    def truths(self, examples: Sequence[Example], name: str) -> list[list[str]]:
        return [example.label for example in examples]

    def targets(self, truths: Sequence[list[str]], encoded: Encoded) -> NDArray[Any]:
        raise NimbertError("fill is learnt from raw text, by pretrain")

    def evaluate(self, truths: Sequence[list[str]], results: Sequence[Filled]) -> ClozeScores:
        right = [hit for pair in zip(truths, results, strict=True) for hit in _hits(*pair)]
        return ClozeScores(rows=len(truths), accuracy=sum(right) / max(len(right), 1))

    def mistake(self, text: Text, truth: list[str], result: Filled) -> Mistake | None:
        best = [candidates[0] for candidates in result.candidates]
        wrong = [one.score for one, hit in zip(best, _hits(truth, result), strict=True) if not hit]
        return Mistake(", ".join(truth), ", ".join(one.text for one in best), max(wrong)) if wrong else None

    def weights_to_save(self, trained: Weights, base: Checkpoint) -> Weights:
        return {**trained, **word_outputs(base)}


def _hits(words: list[str], result: Filled) -> list[bool]:
    return [
        word.casefold() == candidates[0].text.casefold()
        for word, candidates in zip(words, result.candidates, strict=True)
    ]
