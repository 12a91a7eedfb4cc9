"""How right the answers are if only the surest are taken."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SHARES = (0.25, 0.5, 0.7, 0.8, 0.9, 0.95, 1.0)


@dataclass(frozen=True, slots=True)
class Coverage:
    threshold: float  # the lowest score that is taken
    coverage: float  # the share of rows taken
    precision: float  # the share of those that are right


class Cuts:
    """Every way to cut the answers by score. Equal scores fall on one side."""

    def __init__(self, scores: Sequence[float], right: Sequence[bool]) -> None:
        order = np.argsort(-np.asarray(scores), kind="stable")
        ranked = np.asarray(scores)[order]
        last = np.flatnonzero(np.append(ranked[1:] < ranked[:-1], True))
        self._thresholds, self._taken = ranked[last], last + 1
        self._precisions = np.asarray(right)[order].cumsum()[last] / self._taken

    def curve(self, shares: Sequence[float] = _SHARES) -> list[Coverage]:
        """The cuts that first reach these shares of the rows."""
        cuts = self._taken.searchsorted(np.round(np.asarray(shares) * self._taken[-1], 6))
        return [self._cut(index) for index in np.unique(cuts)]

    def at(self, threshold: float) -> Coverage:
        count = int((self._thresholds >= threshold).sum())
        cut = self._cut(count - 1) if count else Coverage(threshold, 0.0, 0.0)
        return Coverage(threshold, cut.coverage, cut.precision)

    def widest(self, precision: float) -> Coverage | None:
        """The cut that takes most rows and still reaches `precision`, with a margin for new data.

        The best cut on these rows is partly luck, so it must hold one standard error lower (Wilson's bound).
        """
        p, n = self._precisions, self._taken
        bounds = (p + 0.5 / n - np.sqrt(p * (1 - p) / n + 0.25 / n**2)) / (1 + 1 / n)
        reached = np.flatnonzero(bounds >= precision)
        return self._cut(int(reached[-1])) if len(reached) else None

    def _cut(self, index: int) -> Coverage:
        share = self._taken[index] / self._taken[-1]
        return Coverage(float(self._thresholds[index]), float(share), float(self._precisions[index]))
