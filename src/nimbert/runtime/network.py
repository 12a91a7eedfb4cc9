"""A task's two stages on the torch back end."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from nimbert.backends.dropout import ROW_KEYS
from nimbert.backends.torch.extra_ops import TorchExtraOps
from nimbert.backends.torch.ops import TorchOps
from nimbert.models.config import ModelConfig
from nimbert.models.transformer import TOKEN_TABLE, output_layer
from nimbert.tasks.task import Stages
from nimbert.text.batch import SOURCE, Batch, Encoded, Indexes, groups, ranges

TOKEN_BUDGET = 2048  # the most whose activations are held at once, for a model of BERT-base's size or less
_BASE_SIZE = 768 * 12
_BYTES_A_TOKEN = 1 << 20  # a bound on those activations


@dataclass(frozen=True)
class Network:
    """It runs where its weights are. Windows that carry dropout's keys get dropout."""

    task: Stages
    config: ModelConfig
    weights: Mapping[str, Tensor]
    bf16: bool = False
    sparse: Collection[str] = ()  # tables whose gradients hold only the rows looked up

    @property
    def device(self) -> torch.device:
        return next(iter(self.weights.values())).device

    @cached_property
    def budget(self) -> int:
        # Scores for the whole vocabulary would be too large for the allocator to keep, and so slow to get.
        tokens = TOKEN_BUDGET // 4 if self.task.scores_tokens else TOKEN_BUDGET
        if self.device.type == "cuda":
            tokens = torch.cuda.get_device_properties(self.device).total_memory // 2 // _BYTES_A_TOKEN
        layers = self.config.layers + self.config.decoder_layers
        return max(1, tokens * _BASE_SIZE // max(_BASE_SIZE, self.config.width * layers))

    def groups(self, lengths: Indexes) -> Iterator[Indexes]:
        return groups(lengths, self.budget)

    def features(self, windows: Batch) -> Tensor:
        """The first stage's vectors for any number of windows, in their order."""
        pieces = list(self.groups(windows.sizes))
        if len(pieces) == 1:
            return self._features(windows)
        vectors = torch.cat([self._features_to_recompute(windows.take(piece)) for piece in pieces])
        order = np.concatenate(pieces)
        if len(vectors) > len(windows):
            order = ranges(windows.bounds[order], windows.lengths[order])
        return vectors[np.argsort(order)]

    def head(self, features: Tensor, texts: Encoded) -> Tensor:
        windows, per_token = texts.windows, len(features) > len(texts.windows)
        keys, lengths = windows.arrays.get(ROW_KEYS), texts.token_counts if per_token else texts.window_counts
        keyed: slice | Indexes = slice(None) if per_token else windows.bounds[:-1]
        if self.task.per_token:
            keyed, lengths = texts.read_rows, np.array([len(texts.read_rows)])
            features = features[self._tensor(texts.read_rows)]
        inputs = {"features": features} | ({} if keys is None else {ROW_KEYS: self._tensor(keys[keyed])})
        ops = TorchOps(self.weights, inputs, lengths)
        return self.task.head(ops, ops.input("features"), self.config).rows

    def _features(self, windows: Batch) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            return self.task.features(self._ops(windows), self.config).rows

    def _features_to_recompute(self, windows: Batch) -> Tensor:
        """One text can outgrow the budget. Its windows are then computed again in the backward pass."""
        if not torch.is_grad_enabled():
            return self._features(windows)
        return checkpoint(self._features, windows, use_reentrant=False)

    def _ops(self, windows: Batch) -> TorchOps:
        inputs = {name: self._tensor(array) for name, array in windows.arrays.items()}
        if source := windows.source:
            inputs |= {SOURCE + name: self._tensor(array) for name, array in source.arrays.items()}
        return TorchExtraOps(
            self.weights, inputs, windows.lengths, self.sparse, source.lengths if source else None
        )

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self.device, non_blocking=True)


def sparse_tables(task: Stages, config: ModelConfig) -> list[str]:
    """Every row of a table has a gradient if the table also scores the next token."""
    scores = task.scores_tokens and f"{output_layer(config)}.weight" == TOKEN_TABLE
    return [] if config.spelling or scores else [TOKEN_TABLE]
