"""Following one line of text: the likeliest token each time, or one drawn at random."""

import random
from functools import cached_property

import numpy as np

from nimbert.backends.cpu.decoding.cache import Lease
from nimbert.backends.cpu.decoding.decoder import Place, Session, Step
from nimbert.backends.ops import Floats
from nimbert.generation.rules import Tokens
from nimbert.generation.search import Search
from nimbert.generation.settings import Settings


class Single(Search):
    """With rows to spare, it guesses that the text will repeat itself, and checks that in the same step.

    A guess that holds saves a step, and none changes the result.
    """

    def start(self, step: Step, lease: Lease) -> Place:
        self._text, self._guess = self._prompt, Tokens()
        self._places = [super().start(step, lease)]
        return self._places[0]

    def feed(self, step: Step, spare_rows: int) -> None:
        room = min(spare_rows, self._rules.most - len(self._text) - 1)
        self._guess = repetition(self._text, room) if room and not self.settings.temperature else ()
        self._row, place, self._places = step.runs, self._places[0], []
        for token in (self._text[-1], *self._guess):
            self._places.append(place := self._add(step, (token,), place))

    def choose(self, scores: Session) -> None:
        for right, guess in enumerate((*self._guess, None)):
            self._text += (token := self._next(scores, self._row + right),)
            if self._is_complete(self._text):
                self._finish(self._text)
            if self.result or token != guess:
                self._places, self._used = [self._places[right]], self._used - (len(self._guess) - right)
                return

    @property
    def settled(self) -> str:
        return self.result.text if self.result else self._speller.so_far(self._text[len(self._prompt) :])

    @cached_property
    def _random(self) -> random.Random:
        """Its own stream, which no other text in the batch can move."""
        return random.Random(repr((self.settings.seed, self._prompt, self._source)))

    def _next(self, scores: Session, row: int) -> int:
        if (forced := self._rules.forced(len(self._text))) is not None:
            return forced
        self._rules.apply(self._text, scores, row)
        if self.settings.temperature and scores.values[row][0] > -np.inf:
            return draw(scores.logits[row], self.settings, self._random.random())
        return scores.tokens[row][0]


def draw(logits: Floats, settings: Settings, chance: float) -> int:
    """By temperature, from the `top_k` likeliest tokens, and of those the fewest that add up to `top_p`."""
    least = (
        np.partition(logits, -settings.top_k)[-settings.top_k]
        if 0 < settings.top_k < len(logits)
        else -np.inf
    )
    tokens = np.flatnonzero(logits >= least)
    if settings.top_p < 1:
        tokens = tokens[np.argsort(-logits[tokens])]
    totals = np.exp((logits[tokens] - logits.max()).astype(np.float64) / settings.temperature).cumsum()
    kept = totals[totals.searchsorted(settings.top_p * totals[-1])]
    return int(tokens[totals.searchsorted(chance * kept, "right")])


def repetition(text: Tokens, count: int) -> Tokens:
    """What followed the last time that the text had its last two tokens."""
    for end in range(len(text) - 1, 1, -1):
        if text[end - 1] == text[-1] and text[end - 2] == text[-2]:
            return (text[end : end + count] * count)[:count]
    return ()
