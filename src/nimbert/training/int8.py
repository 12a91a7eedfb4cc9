"""A network whose encoder runs on the int8 engine, as one node of torch's autograd graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nimbert.backends.cpu.learning.learner import Learner
from nimbert.backends.ops import Weights
from nimbert.models.config import EncoderConfig
from nimbert.models.encoder import TOKEN_TABLE
from nimbert.runtime.network import Network
from nimbert.tasks.task import Task
from nimbert.text.batch import Batch, Indexes, runs

TOKEN_BUDGET = 1024
STEPS_BETWEEN_CALIBRATIONS = 100


@dataclass(frozen=True, kw_only=True)
class Int8Network(Network):
    """`weights` are the tables and the head. The engine holds the rest, with their gradients."""

    engine: Learner

    @classmethod
    def of(cls, task: Task, config: EncoderConfig, initial: Weights, threads: int) -> "Int8Network":
        capacity = max(TOKEN_BUDGET, config.max_tokens)
        engine = Learner(
            lambda ops: task.features(ops, config), initial, config.max_tokens, capacity, threads
        )
        held = engine.weights
        tensors = {name: torch.tensor(weight) for name, weight in initial.items() if name not in held}
        return cls(task, config, tensors, sparse=[TOKEN_TABLE], engine=engine)

    def groups(self, lengths: Indexes) -> Iterator[Indexes]:
        return runs(lengths, TOKEN_BUDGET)

    def recalibrate_if_due(self, steps: int, windows: Batch) -> None:
        """Outliers drift as a model learns, so the conditioning follows them."""
        if steps % STEPS_BETWEEN_CALIBRATIONS:
            return
        drawn = np.random.default_rng(steps).choice(
            len(windows), min(len(windows), TOKEN_BUDGET), replace=False
        )
        sample = windows.take(drawn[next(self.groups(windows.lengths[drawn]))])
        for _ in range(1 if steps else 2):  # the very first pass has no conditioning to measure through
            with torch.no_grad():
                self._features(sample)
            self.engine.recalibrate()

    def _features(self, windows: Batch) -> Tensor:
        ops = self._ops(windows)
        embedded = ops.embed({table: ops.input(ids) for table, ids in self.engine.lookups.items()})
        return _OnEngine.apply(embedded.rows, self.engine, windows)  # type: ignore[no-any-return]

    _features_to_recompute = _features


class _OnEngine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, embedded: Tensor, engine: Learner, windows: Batch) -> Tensor:
        context.saved = engine, windows, embedded.detach().numpy()
        return torch.from_numpy(engine.forward(windows, embedded.detach().numpy()))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        engine, windows, embedded = context.saved
        if engine.batch is not windows:  # other windows have been through since
            engine.forward(windows, embedded)
        return torch.from_numpy(engine.backward(gradient.numpy())), None, None
