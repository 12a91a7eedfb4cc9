"""Opening a model, and saying what it and this machine are."""

import os
from dataclasses import dataclass
from importlib.util import find_spec

from nimbert import cache
from nimbert.backends.cpu import isa
from nimbert.backends.cpu.threads import thread_count
from nimbert.checkpoints.folders import Name
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.model import Model, ModelInfo
from nimbert.version import __version__


@dataclass(frozen=True, slots=True)
class Info:
    version: str
    instruction_set: str
    threads: int
    can_train: bool
    cache: str
    model: ModelInfo | None


def load(
    model: Name,
    *,
    task: str | None = None,
    precision: Precision = "auto",
    threads: int | None = None,
    device: Device = "auto",
) -> Model:
    """Open a folder or a hub model.

    Under "auto", int8 is used wherever it has been checked against fp32 for this very model.
    `task` is what `predict` does, by default what the model was trained for.
    """
    return Model(os.fspath(model), task=task, precision=precision, threads=threads, device=device)


def opened(model: Name | Model, precision: Precision, threads: int | None, device: Device) -> Model:
    """A model that is already loaded keeps its own precision, threads and device."""
    return (
        model
        if isinstance(model, Model)
        else load(model, precision=precision, threads=threads, device=device)
    )


def info(
    model: Name | Model | None = None,
    *,
    precision: Precision = "auto",
    threads: int | None = None,
    device: Device = "auto",
) -> Info:
    """This installation and, if one is given, a model with the figures of its int8 check."""
    return Info(
        version=__version__,
        instruction_set=isa.chosen().name,
        threads=thread_count(threads),
        can_train=find_spec("torch") is not None,
        cache=str(cache.folder().parent),
        model=None if model is None else opened(model, precision, threads, device).info(),
    )
