"""Where a run computes, and in what precision."""

from dataclasses import dataclass
from typing import Literal

from nimbert.backends.cpu import isa
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.errors import NimbertError
from nimbert.runtime.calibration import NO_INT8, Precision

# What `python -m benchmarks.training.accuracy` has compared with fp32.
_SHOWN_HARMLESS = ("bert", "distilbert", "roberta", "gpt2", "t5", "marian", "bart")
_WIDEST, _DEEPEST = 768, 12
Arithmetic = Literal["fp32", "int8", "bf16"]


@dataclass(frozen=True)
class Hardware:
    device: Literal["cpu", "cuda"]
    precision: Arithmetic
    threads: int

    def describe(self, processes: int) -> dict[str, object]:
        """All that rounding depends on."""
        processor = isa.chosen().name if self.device == "cpu" else self.device
        return {"processor": processor, "number of threads": self.threads, "number of processes": processes}


def choose_precision(
    asked: Precision, device: str, base: Checkpoint, *, freeze: bool, max_pooled: bool
) -> Arithmetic:
    if asked == "int8" and freeze:
        raise NimbertError(
            "--freeze trains only the head, which is always in fp32: leave out --precision int8"
        )
    if asked == "int8" and max_pooled:
        raise NimbertError("int8 cannot train a model with max pooling: leave out --precision int8")
    config = base.config
    known = (
        base.hub_config["model_type"] in _SHOWN_HARMLESS
        and config.width <= _WIDEST
        and config.layers + config.decoder_layers <= _DEEPEST
    )
    return precision_for(
        asked, device, torch_only=config.needs_torch, harmless=known and not (freeze or max_pooled)
    )


def precision_for(asked: Precision, device: str, *, torch_only: bool, harmless: bool) -> Arithmetic:
    """`harmless` is said of int8."""
    if asked == "int8" and torch_only:
        raise NimbertError(NO_INT8)
    if asked != "auto":
        return asked
    if device == "cuda":
        return "bf16"
    return "int8" if harmless and not torch_only and isa.chosen().int8_is_faster else "fp32"
