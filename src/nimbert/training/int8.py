"""A network whose encoder runs on the int8 engine, as one node of torch's autograd graph."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nimbert.backends.cpu.learning.learner import Learner
from nimbert.backends.ops import Weights
from nimbert.models.config import ModelConfig
from nimbert.runtime.network import Network, sparse_tables
from nimbert.tasks.task import Stages
from nimbert.text.batch import Batch, Indexes, runs

TOKEN_BUDGET = 1024
STEPS_BETWEEN_CALIBRATIONS = 100


@dataclass(frozen=True, kw_only=True)
class Int8Network(Network):
    """`weights` are the tables and the head. The engine holds the rest, with their gradients."""

    engine: Learner

    @classmethod
    def of(cls, task: Stages, config: ModelConfig, initial: Weights, threads: int) -> Int8Network:
        capacity = max(TOKEN_BUDGET, config.max_tokens)
        # The engine reads the tables in place, and copies the weights that it trains.
        tables = {name: np.array(initial[name], order="C") for name in initial if "embeddings." in name}
        engine = Learner(
            lambda ops: task.features(ops, config),
            {**initial, **tables},
            config.max_tokens,
            capacity,
            threads,
        )
        held = engine.weights
        tensors = {
            name: torch.from_numpy(tables[name]) if name in tables else torch.tensor(weight)
            for name, weight in initial.items()
            if name not in held
        }
        return cls(task, config, tensors, sparse=sparse_tables(task, config), engine=engine)

    @cached_property
    def tables(self) -> dict[str, Tensor]:
        return {name: weight for name, weight in self.weights.items() if "embeddings." in name}

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def groups(self, lengths: Indexes) -> Iterator[Indexes]:
        return runs(lengths, TOKEN_BUDGET * self.engine.lanes)

    def recalibrate_if_due(self, steps: int, windows: Batch) -> None:
        """Outliers drift as a model learns, so the conditioning follows them."""
        if steps % STEPS_BETWEEN_CALIBRATIONS:
            return
        drawn = np.random.default_rng(steps).choice(
            len(windows), min(len(windows), TOKEN_BUDGET), replace=False
        )
        sample = windows.take(drawn[next(self.groups(windows.sizes[drawn]))])
        for _ in range(1 if steps else 2):  # the very first pass has no conditioning to measure through
            with torch.no_grad():
                self._features(sample)
            self.engine.recalibrate()

    def _features(self, windows: Batch) -> Tensor:
        anchor = torch.zeros(
            (), requires_grad=True
        )  # so that there is a backward pass even if no table learns
        return _OnEngine.apply(self, windows, anchor, *self.tables.values())  # type: ignore[no-any-return]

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
        parts = defaultdict(list)
        for table, ids, rows in network.engine.backward(gradient.contiguous().numpy()):
            parts[f"{table}.weight"].append((torch.from_numpy(ids), torch.from_numpy(rows)))
        gradients = []
        for name, table in network.tables.items():
            places, values = map(torch.cat, zip(*parts[name], strict=True))
            if name in network.sparse:
                gradients.append(
                    torch.sparse_coo_tensor(places[None], values, table.shape, check_invariants=False)
                )
            else:
                gradients.append(values.new_zeros(table.shape).index_add_(0, places, values))
        return None, None, None, *gradients
