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
    steps: list[Step] = field(default_factory=list)
    validations: list[Validation] = field(default_factory=list)  # one for each finished epoch, or none
    ends: list[int] = field(default_factory=list)  # the steps taken by the end of each epoch
    seconds: float = 0.0
    finished: bool = False

    @property
    def epochs(self) -> int:
        return len(self.ends)

    @property
    def best_epoch(self) -> int:
        """Counted from 1. Without validations it is the last."""
        ranks = [validation.rank for validation in self.validations]
        return ranks.index(max(ranks)) + 1 if ranks else self.epochs

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> History:
        steps = [Step(**step) for step in saved["steps"]]
        validations = [Validation(**validation) for validation in saved["validations"]]
        if each := saved.get("steps_per_epoch"):  # as in the first checkpoints
            saved = saved | {"ends": list(range(each, len(steps) + 1, each)), "seconds": 0.0}
        return cls(steps, validations, saved["ends"], saved["seconds"], saved["finished"])
