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
from nimbert.models.encoder import TOKEN_TABLE, table_shapes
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
        # The engine reads the tables in place, and copies the weights that it trains.
        tables = {name: initial[name].copy() for name in table_shapes(config)}
        engine = Learner(
            lambda ops: task.features(ops, config),
            {**initial, **tables},
            config.max_tokens,
            capacity,
            threads,
        )
        tensors = {name: torch.from_numpy(table) for name, table in tables.items()}
        tensors |= {name: torch.tensor(initial[name]) for name in initial if name.startswith("head.")}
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
        tables = [self.weights[f"{table}.weight"] for table in self.engine.lookups]
        return _OnEngine.apply(self, windows, *tables)  # type: ignore[no-any-return, no-untyped-call]

    _features_to_recompute = _features


class _OnEngine(torch.autograd.Function):
    """Of the encoder's gradients, autograd sees those of the tables. The rest add up inside the engine."""

    @staticmethod
    def forward(context: Any, network: Int8Network, windows: Batch, *_: Tensor) -> Tensor:
        context.saved = network, windows
        return torch.from_numpy(network.engine.forward(windows))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        network, windows = context.saved
        if network.engine.batch is not windows:  # other windows have been through since
            network.engine.forward(windows)
        rows = torch.from_numpy(network.engine.backward(gradient.numpy()))
        gradients = []
        for table, array in network.engine.lookups.items():
            ids = torch.from_numpy(windows.arrays[array]).long()
            shape = network.weights[f"{table}.weight"].shape
            if f"{table}.weight" in network.sparse:
                gradients.append(torch.sparse_coo_tensor(ids[None], rows, shape, check_invariants=False))
            else:
                gradients.append(rows.new_zeros(shape).index_add_(0, ids, rows))
        return None, None, *gradients
