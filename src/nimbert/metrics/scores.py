"""What every task's scores have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import ClassVar

_TITLES = {"macro_f1": "macro-F1", "micro_f1": "micro-F1", "pearson": "Pearson", "spearman": "Spearman"}
_TITLES |= {"bleu": "BLEU", "rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeL": "ROUGE-L"}
_UNBOUNDED = ("rmse", "mae", "perplexity", "unigram_perplexity")


@dataclass(frozen=True, slots=True)
class ClassScores:
    precision: float
    recall: float
    f1: float
    rows: int  # those that have the label, or its entities

    @classmethod
    def of(cls, right: int, given: int, actual: int) -> ClassScores:
        return cls(right / max(given, 1), right / max(actual, 1), 2 * right / max(given + actual, 1), actual)


@dataclass(frozen=True, kw_only=True)
class Scores:
    headlines: ClassVar[tuple[str, ...]]  # the last of them chooses the best epoch
    rows: int
    classes: dict[str, ClassScores] = field(default_factory=dict)

    def headline(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in self.headlines}

    def overall(self) -> dict[str, float]:
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, float)}

    def flat(self) -> dict[str, float]:
        """Every score at one level, those of a class as in "f1/spam"."""
        by_class = {
            f"{name}/{label}": getattr(scores, name)
            for label, scores in self.classes.items()
            for name in ("precision", "recall", "f1")
        }
        return {"rows": self.rows} | self.overall() | by_class


def shown(scores: Mapping[str, float]) -> dict[str, str]:
    """Names and values as people read them."""
    return {title(name): format(x, ".4g" if name in _UNBOUNDED else ".1%") for name, x in scores.items()}


def title(name: str) -> str:
    if name in ("rmse", "mae", "mrr"):
        return name.upper()
    return _TITLES.get(name, name.replace("_", " ").replace("f1", "F1"))


def summary(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value}" for name, value in shown(scores).items())
