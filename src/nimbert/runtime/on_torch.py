"""One checkpoint on torch, as on a GPU, with the same face as the CPU engine's pipelines."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from nimbert.backends.ops import Floats, Weights
from nimbert.models.config import ModelConfig
from nimbert.runtime.network import Network
from nimbert.tasks.task import Task
from nimbert.text.batch import Encoded


class OnTorch:
    def __init__(self, config: ModelConfig, weights: Weights, *, bf16: bool, device: str) -> None:
        self._config, self._bf16, self._device, self._sources = config, bf16, device, weights
        self._weights: dict[str, torch.Tensor] = {}

    def outputs(self, task: Task, slabs: Iterable[Encoded]) -> Iterator[Floats]:
        """The head's outputs for each slab."""
        for name in self._sources.keys() - self._weights.keys():  # a task may have brought its head since
            self._weights[name] = torch.tensor(self._sources[name], device=self._device)
        network = Network(task, self._config, self._weights, bf16=self._bf16)
        for slab in slabs:
            with torch.no_grad():
                outputs = network.head(network.features(slab.windows), slab)
            values = outputs.cpu().numpy().astype(np.float32, copy=False)
            yield task.condense(values, slab.read("tokens")) if task.per_token else values
