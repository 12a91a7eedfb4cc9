"""What is known about a model in int8: how to condition each site, and which ones may be used."""

import base64
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np

from nimbert.backends.cpu.packing import Conditioning
from nimbert.backends.ops import Floats

NO_INT8 = "XLNet and ELMo run on torch, not in int8: leave out --precision int8"
Precision = Literal["auto", "fp32", "int8"]

# Tighter than the promised 0.999 and 0.5%, to leave room for texts unlike those of the check.
LEAST_COSINE = 0.9992
MOST_CHANGED = 0.004
MOST_PERPLEXITY = 0.008  # and than the promised 1%
ARITHMETIC_VERSION = 1  # raise it when int8 is rounded more coarsely anywhere, so that saved checks lapse


@dataclass(frozen=True, slots=True)
class Check:
    """int8 against fp32, on texts that calibration did not see."""

    texts: int
    int8_share: float  # of the linear layers' multiplications
    cosine: float | None = None  # the mean, over the encoder's output vectors
    changed_answers: float = 0.0  # the estimated share
    perplexity_change: float | None = None  # in place of those two, for a model that writes

    @property
    def passed(self) -> bool:
        if self.cosine is None:
            return (self.perplexity_change or 0) <= MOST_PERPLEXITY
        return self.cosine >= LEAST_COSINE and self.changed_answers <= MOST_CHANGED


@dataclass(frozen=True)
class Calibration:
    source: str  # whose texts
    conditioning: dict[str, Conditioning]  # by site
    kept_in_fp32: list[str]  # under "auto"
    checks: dict[str, Check]  # for "auto" and "int8"

    def int8_sites(self, precision: Precision) -> dict[str, Conditioning]:
        kept = self.kept_in_fp32 if precision == "auto" else []
        return {site: conditioning for site, conditioning in self.conditioning.items() if site not in kept}

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "checks": {precision: asdict(check) for precision, check in self.checks.items()},
            "kept_in_fp32": self.kept_in_fp32,
            "sites": {site: [_to_text(c.centre), _to_text(c.gain)] for site, c in self.conditioning.items()},
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Calibration:
        conditioning = {site: Conditioning(*map(_from_text, pair)) for site, pair in saved["sites"].items()}
        checks = {precision: Check(**check) for precision, check in saved["checks"].items()}
        return cls(saved["source"], conditioning, saved["kept_in_fp32"], checks)


def _to_text(values: Floats) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def _from_text(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text), "<f4")
