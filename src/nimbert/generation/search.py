"""One text that is being written, as the loop sees it."""

from abc import ABC, abstractmethod

from nimbert.backends.cpu.decoding.cache import Lease
from nimbert.backends.cpu.decoding.decoder import NOWHERE, Place, Session, Step
from nimbert.generation.rules import Rules, Tokens
from nimbert.generation.settings import Settings
from nimbert.generation.text import Generated, Speller


class Search(ABC):
    """With a `source`, the prompt is only the token that starts every text."""

    def __init__(
        self, settings: Settings, prompt: Tokens, source: Tokens, rules: Rules, speller: Speller
    ) -> None:
        self.settings, self._prompt, self._source = settings, prompt, source
        self._rules, self._speller = rules, speller
        self.size = max(len(prompt), len(source))  # of its first step
        self.slots = len(source) + len(prompt) + settings.beams * (rules.most - len(prompt))  # at most
        self.result: Generated | None = None
        self._row = 0  # the first of its rows of scores

    def start(self, step: Step, lease: Lease) -> Place:
        """Add the source and the prompt, and return the place of the prompt's end."""
        self.lease, self._used, self._row = lease, 0, step.runs
        self._source_end = (
            step.add_source(self._source, self._slots(len(self._source))) if self._source else None
        )
        return self._add(step, self._prompt, NOWHERE)

    @abstractmethod
    def feed(self, step: Step, spare_rows: int) -> None:
        """Add the tokens that were chosen last. `spare_rows` more would cost next to nothing."""

    @abstractmethod
    def choose(self, scores: Session) -> None:
        """After a step. It may set `result`."""

    @property
    def settled(self) -> str:
        """The start of the text that it will give."""
        return self.result.text if self.result else ""

    def _add(self, step: Step, tokens: Tokens, after: Place) -> Place:
        return step.add(tokens, self._slots(len(tokens)), after, self._source_end)

    def _slots(self, count: int) -> list[int]:
        self._used += count
        return list(map(self.lease.slot, range(self._used - count, self._used)))

    def _is_complete(self, text: Tokens) -> bool:
        settings = self.settings
        return (
            text[-1] in settings.ends
            or len(text) == self._rules.most
            or (bool(settings.stops) and self._speller.stopped(text[len(self._prompt) :]))
        )

    def _finish(self, text: Tokens) -> None:
        ended = text[-1] in self.settings.ends and self._rules.forced(len(text) - 1) is None
        self.result = self._speller.result(text[len(self._prompt) :], ended=ended)
