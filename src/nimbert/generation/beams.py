"""Beam search, which makes the same choices as transformers'."""

from math import inf
from operator import itemgetter
from typing import NamedTuple

from nimbert.backends.cpu.decoding.cache import Lease
from nimbert.backends.cpu.decoding.decoder import Place, Session, Step
from nimbert.generation.rules import Tokens
from nimbert.generation.search import Search


class _Beam(NamedTuple):
    score: float  # the log-probability
    text: Tokens
    place: Place  # of its last token that the model has read


class Beams(Search):
    def start(self, step: Step, lease: Lease) -> Place:
        self._beams = [_Beam(0.0, self._prompt, super().start(step, lease))]
        self._complete: list[tuple[float, Tokens]] = []  # best first, with the length penalty
        return self._beams[0].place

    def feed(self, step: Step, spare_rows: int) -> None:
        self._row = step.runs
        self._beams = [
            _Beam(score, text, self._add(step, text[-1:], place)) for score, text, place in self._beams
        ]

    def choose(self, scores: Session) -> None:
        width, candidates, leader = self.settings.beams, self._candidates(scores), self._beams[0]
        self._beams, written = [], len(leader.text) + 1 - len(self._prompt)
        for rank, (score, token, beam) in enumerate(candidates):
            text = (*beam.text, token)
            if not self._is_complete(text):
                self._beams.append(_Beam(score, text, beam.place))
                if len(self._beams) == width:
                    break
            elif rank < width:
                self._complete.append((score / written**self.settings.length_penalty, text))
        self._complete = sorted(self._complete, key=itemgetter(0), reverse=True)[:width]
        if not self._beams or (len(self._complete) == width and not self._may_improve(written)):
            self._finish(self._complete[0][1] if self._complete else leader.text)

    def _candidates(self, scores: Session) -> list[tuple[float, int, _Beam]]:
        """Best first."""
        if (forced := self._rules.forced(len(self._beams[0].text))) is not None:
            return [(beam.score, forced, beam) for beam in self._beams]
        found = []
        for row, beam in enumerate(self._beams, self._row):
            self._rules.apply(beam.text, scores, row)
            base = beam.score - scores.totals[row]
            found += [
                (base + x, token, beam)
                for token, x in zip(scores.tokens[row], scores.values[row], strict=True)
                if x > -inf
            ]
        return sorted(found, key=itemgetter(0), reverse=True)[: self.settings.candidates]

    def _may_improve(self, written: int) -> bool:
        settings = self.settings
        if settings.early_stopping == "never" and settings.length_penalty > 0:
            written = self._rules.most - len(self._prompt)
        best: float = self._beams[0].score / written**settings.length_penalty
        return settings.early_stopping is not True and best > self._complete[-1][0]
