"""The scores of models that write."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from nimbert.errors import require
from nimbert.metrics import overlap
from nimbert.metrics.scores import Scores


@dataclass(frozen=True, kw_only=True)
class Perplexity(Scores):
    headlines: ClassVar[tuple[str, ...]] = ("perplexity",)
    perplexity: float
    tokens: int

    @classmethod
    def of(cls, rows: int, loss: float, tokens: int) -> Perplexity:
        return cls(rows=rows, perplexity=math.exp(min(loss / max(tokens, 1), 700)), tokens=tokens)


@dataclass(frozen=True, kw_only=True)
class Resemblance(Scores):
    headlines: ClassVar[tuple[str, ...]] = ("rouge1", "rouge2", "rougeL", "bleu")
    bleu: float
    rouge1: float
    rouge2: float
    rougeL: float
    signatures: dict[str, str] = field(default_factory=dict)

    def flat(self) -> dict[str, Any]:
        return super().flat() | {f"signature/{metric}": text for metric, text in self.signatures.items()}


def require_metrics() -> None:
    """To be called before the long work whose results they score."""
    for module in ("sacrebleu", "rapidfuzz"):
        require(module, extra="metrics", purpose="scoring what a model writes")


def resemblance(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Resemblance:
    corpus = overlap.Corpus(candidates, references)
    (bleu, first), (rouge, second) = overlap.bleu(corpus), overlap.rouge(corpus)
    return Resemblance(
        rows=len(candidates), signatures={"bleu": first, "rouge": second}, classes={}, **bleu, **rouge
    )
