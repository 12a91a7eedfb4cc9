"""Which words drove a result: each is deleted in turn, and the change is its weight."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats
from nimbert.errors import NimbertError, check_choice
from nimbert.runtime.inputs import slabs
from nimbert.runtime.runner import Runner
from nimbert.tasks.classify import Classify
from nimbert.tasks.regress import Regress
from nimbert.tasks.shared import Pooled, sigmoid
from nimbert.text.tokenizer import Text, sides_of
from nimbert.text.words import word_places

if TYPE_CHECKING:
    from nimbert.runtime.model import Inspection

MOST_CHARACTERS = 20_000
MOST_DELETIONS = 128  # beyond so many words, neighbours are deleted together
MOST_TOKENS_MAPPED = 128


@dataclass(frozen=True, slots=True)
class Word:
    start: int
    end: int
    text: str
    weight: float  # how far the label's log-odds, or the value, falls without it
    side: int = 0  # 1 in the second text of a pair


@dataclass(frozen=True, slots=True)
class Explanation:
    """A model without one result for the whole text has only its attention to show."""

    texts: list[str]
    label: str | None
    score: float | None  # the label's, or the value
    words: list[Word]
    tokens: list[str]  # none if they are too many to map
    attention: Floats | None = field(repr=False, compare=False)  # (layers, heads, queries, keys)


class Occlusion:
    """`variants` are the text, and then the text without each of its words."""

    def __init__(self, runner: Runner, text: Text, label: str | None) -> None:
        self.task, self._checkpoint = runner.task(runner.default), runner.checkpoint
        weighs = isinstance(self.task, Pooled)
        problem = self.task.problem if weighs else None  # attention needs no mask to fill
        ((text,),) = slabs([text], pairs=runner.takes_pairs(self.task), problem=problem)
        self._text, self._sides, self._label = text, sides_of([text]), label
        if sum(map(len, self._sides)) > MOST_CHARACTERS:
            raise NimbertError(f"explain takes at most {MOST_CHARACTERS:,} characters")
        if label is not None:
            if not weighs or isinstance(self.task, Regress):
                raise NimbertError(
                    f"a label is for a model that gives labels, and the task is {self.task.name}"
                )
            check_choice("label", label, self.task.classes)
        if not (weighs or self._is_mapped):
            raise NimbertError(
                f"for {self.task.name}, explain shows only attention, "
                f"and only a Transformer's over at most {MOST_TOKENS_MAPPED} tokens"
            )
        places = [word_places(side) if weighs else [] for side in self._sides]
        together = math.ceil(sum(map(len, places)) / MOST_DELETIONS) or 1
        spans = [
            (side, run[0][0], run[-1][1])
            for side, words in enumerate(places)
            for run in batched(words, together, strict=False)
        ]
        # An entity's marks cannot be deleted.
        kept = {span: one for span in spans if not self.task.problem(one := self._without(*span))}
        self._spans, self.variants = list(kept), [text, *kept.values()] if weighs else []

    @property
    def _is_mapped(self) -> bool:
        checkpoint = self._checkpoint
        limit = min(MOST_TOKENS_MAPPED, checkpoint.max_tokens)
        return not (checkpoint.config.needs_torch or checkpoint.tokenizer.encode([self._text], limit).long)

    def _without(self, side: int, start: int, end: int) -> Text:
        sides = self._sides.copy()
        before, after = sides[side][:start], sides[side][end:]
        sides[side] = (before.rstrip(" ") if after[:1] == " " else before) + after
        return sides[0] if len(sides) == 1 else (sides[0], sides[1])

    def explanation(self, outputs: Sequence[Floats], inspect: Callable[[Text], Inspection]) -> Explanation:
        """`outputs` are the head's, for the variants."""
        label, score, words = None, None, []
        if outputs:
            label, score, values = self._followed(np.array(outputs, np.float64))
            words = [
                Word(start, end, self._sides[side][start:end], weight, side)
                for (side, start, end), weight in zip(
                    self._spans, (values[0] - values[1:]).tolist(), strict=True
                )
            ]
        seen = inspect(self._text) if self._is_mapped else None
        return Explanation(
            self._sides, label, score, words, seen.tokens if seen else [], seen.attention if seen else None
        )

    def _followed(self, logits: NDArray[np.float64]) -> tuple[str | None, float, NDArray[np.float64]]:
        """Log-odds, since a probability near 1 hardly moves."""
        if isinstance(self.task, Regress):
            return None, float(logits[0, 0]), logits[:, 0]
        labels = self.task.classes
        chosen = int(logits[0].argmax()) if self._label is None else labels.index(self._label)
        odds = logits[:, chosen]
        if isinstance(self.task, Classify):
            odds = odds - np.logaddexp.reduce(np.delete(logits, chosen, 1), 1)
        return labels[chosen], float(sigmoid(odds[:1].astype(np.float32))[0]), odds
