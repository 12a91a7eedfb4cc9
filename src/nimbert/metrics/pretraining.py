"""How well a model guesses hidden tokens, beside guessing by their frequency alone."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from nimbert.metrics.writing import Perplexity


@dataclass(frozen=True, kw_only=True)
class PretrainingScores(Perplexity):
    """The unigram model knows how often each of these very targets occurs."""

    headlines: ClassVar[tuple[str, ...]] = ("accuracy", "perplexity")
    accuracy: float
    unigram_perplexity: float
    unigram_accuracy: float
    next_sentence_accuracy: float | None

    @classmethod
    def counted(
        cls,
        rows: int,
        uses: NDArray[np.int64],
        guesses: float,
        loss: float,
        right: float,
        pairs: float,
        right_pairs: float,
    ) -> PretrainingScores:
        shares = uses[uses > 0] / max(int(uses.sum()), 1)
        return cls(
            rows=rows,
            tokens=int(uses.sum()),
            perplexity=Perplexity.of(rows, loss, int(guesses)).perplexity,
            accuracy=right / max(guesses, 1),
            unigram_perplexity=math.exp(-shares @ np.log(shares)),
            unigram_accuracy=float(shares.max(initial=0)),
            next_sentence_accuracy=right_pairs / pairs if pairs else None,
        )
