"""What a run has done so far."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Validation:
    rank: list[float]  # higher is better
    scores: dict[str, float]
    summary: str
    fitted: dict[str, Any] = field(default_factory=dict)  # such as thresholds


@dataclass(frozen=True)
class Step:
    loss: float
    lr: float
    gradient_norm: float
    time: float  # seconds since 1970


@dataclass
class History:
    steps_per_epoch: int
    steps: list[Step] = field(default_factory=list)
    validations: list[Validation] = field(default_factory=list)  # one for each finished epoch, or none
    finished: bool = False

    @property
    def epochs(self) -> int:
        return len(self.steps) // self.steps_per_epoch

    @property
    def best_epoch(self) -> int:
        """Counted from 1. Without validations it is the last."""
        ranks = [validation.rank for validation in self.validations]
        return ranks.index(max(ranks)) + 1 if ranks else self.epochs

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "History":
        steps = [Step(**step) for step in saved["steps"]]
        validations = [Validation(**validation) for validation in saved["validations"]]
        return cls(saved["steps_per_epoch"], steps, validations, saved["finished"])
