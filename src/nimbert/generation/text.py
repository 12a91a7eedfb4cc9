"""From tokens to the text that may be shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import tokenizers

Finish = Literal["end", "stop", "length"]
_CONTEXT = 4  # the prompt's tokens that may bear on how the next is spelt, as by a space before it


@dataclass(frozen=True, slots=True)
class Generated:
    text: str  # without the prompt
    finish: Finish  # the model ended it, a stop string did, or it reached the limit
    tokens: tuple[int, ...] = field(default=(), repr=False)


class Speller:
    """Spells what follows one prompt."""

    def __init__(self, vocabulary: tokenizers.Tokenizer, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._vocabulary, self._context, self._stops = vocabulary, list(prompt[-_CONTEXT:]), stops
        self._skipped = len(vocabulary.decode(self._context))

    def stopped(self, tokens: Sequence[int]) -> bool:
        return bool(self._stops) and any(map(self._spelt(tokens).__contains__, self._stops))

    def so_far(self, tokens: Sequence[int]) -> str:
        """What no later token can change: so no part of a character, and nothing that may become a stop."""
        text = self._spelt(tokens).rstrip("\ufffd")
        held = (n for stop in self._stops for n in range(1, len(stop)) if text.endswith(stop[:n]))
        return text[: len(text) - max(held, default=0)]

    def result(self, tokens: Sequence[int], *, ended: bool) -> Generated:
        text = self._spelt(tokens[:-1] if ended else tokens)
        if places := [text.index(stop) for stop in self._stops if stop in text]:
            return Generated(text[: min(places)], "stop", tuple(tokens))
        # The limit may have fallen inside a character.
        return Generated(
            text if ended else text.rstrip("\ufffd"), "end" if ended else "length", tuple(tokens)
        )

    def _spelt(self, tokens: Sequence[int]) -> str:
        return str(self._vocabulary.decode([*self._context, *tokens])[self._skipped :])
