"""A task's two stages on the torch back end."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from nimbert.backends.torch.ops import TorchOps
from nimbert.models.config import EncoderConfig
from nimbert.tasks.task import Task
from nimbert.text.batch import Batch, Encoded, Indexes, groups

TOKEN_BUDGET = 2048  # the most whose activations are held at once


@dataclass(frozen=True)
class Network:
    task: Task
    config: EncoderConfig
    weights: Mapping[str, Tensor]

    def features(self, windows: Batch, *, training: bool) -> Tensor:
        if windows.rows <= TOKEN_BUDGET:
            return self._features(windows, training)
        # One text can outgrow the budget. Its windows are then computed again in the backward pass.
        pieces = list(groups(windows.lengths, TOKEN_BUDGET))
        vectors = [
            checkpoint(self._features, windows.take(piece), training, use_reentrant=False) for piece in pieces
        ]
        return torch.cat(vectors)[np.argsort(np.concatenate(pieces))]

    def head(self, features: Tensor, window_counts: Indexes, *, training: bool) -> Tensor:
        ops = TorchOps(
            self.weights, {"features": features}, torch.from_numpy(window_counts), training=training
        )
        return self.task.head(ops, ops.input("features"), self.config).rows

    def outputs(self, texts: Encoded, *, training: bool) -> Iterator[tuple[Indexes, Tensor]]:
        """Which texts, and their outputs, for groups of texts within the token budget."""
        for group in groups(texts.token_counts, TOKEN_BUDGET):
            part = texts.take(group)
            yield (
                group,
                self.head(
                    self.features(part.windows, training=training), part.window_counts, training=training
                ),
            )

    def _features(self, windows: Batch, training: bool) -> Tensor:
        inputs = {name: torch.from_numpy(array) for name, array in windows.arrays.items()}
        ops = TorchOps(self.weights, inputs, torch.from_numpy(windows.lengths), training=training)
        return self.task.features(ops, self.config).rows
