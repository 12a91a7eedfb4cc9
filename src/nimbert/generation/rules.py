"""The tokens that must, or must not, come next."""

from collections.abc import Sequence

import numpy as np

from nimbert.backends.cpu.decoding.decoder import Session
from nimbert.generation.settings import Settings

Tokens = tuple[int, ...]


class Rules:
    """For one text, which may grow from `fewest` to `most` tokens, its prompt included."""

    def __init__(self, settings: Settings, prompt: int, fewest: int, most: int) -> None:
        self._settings, self._prompt, self._fewest, self.most = settings, prompt, fewest, most

    def forced(self, length: int) -> int | None:
        settings = self._settings
        if settings.forced_last and length + 1 == self.most:
            return settings.forced_last[0]
        return settings.forced_first[0] if settings.forced_first and length == 1 else None

    def apply(self, text: Tokens, scores: Session, row: int) -> None:
        """Change a row of scores. Beams are penalised on log-probabilities, and other searches on logits."""
        settings, banned = self._settings, self._banned(text)
        whole_row = settings.temperature or (settings.renormalize and settings.beams > 1)
        if settings.repetition_penalty == 1 and not (
            banned and (whole_row or not banned.isdisjoint(scores.tokens[row]))
        ):
            return
        logits, total = scores.logits[row], scores.totals[row] if settings.beams > 1 else 0.0
        if (penalty := settings.repetition_penalty) != 1:
            used = logits[list(text)] - total
            logits[list(text)] = np.where(used < 0, used * penalty, used / penalty) + total
        logits[list(banned)] = -np.inf
        scores.rank_again(row)
        if not settings.renormalize:
            scores.totals[row] = total

    def _banned(self, text: Tokens) -> set[int]:
        settings = self._settings
        banned = {run[-1] for run in settings.banned if _ends_with(text, run[:-1])}
        if len(text) < self._fewest:
            banned.update(settings.ends)
        if len(text) == self._prompt + (self.forced(self._prompt) is not None):
            banned.update(settings.banned_first)
        if size := settings.no_repeat_ngram:
            ending = text[len(text) - size + 1 :]
            banned.update(
                text[i + size - 1] for i in range(len(text) - size + 1) if text[i : i + size - 1] == ending
            )
        return banned


def _ends_with(text: Tokens, ending: Sequence[int]) -> bool:
    return text[len(text) - len(ending) :] == ending
