"""A network and its optimiser, on the hardware that a run has."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from nimbert.backends.ops import Weights
from nimbert.models.config import ModelConfig
from nimbert.runtime.network import Network, sparse_tables
from nimbert.tasks.task import Stages
from nimbert.training.hardware import Hardware
from nimbert.training.int8 import Int8Network
from nimbert.training.optimizer import Optimizer
from nimbert.training.processes import Processes
from nimbert.training.recipe import Recipe


def with_dropout(config: ModelConfig, rate: float | None, hardware: Hardware) -> ModelConfig:
    if rate is not None:
        inner = rate if config.activation_dropout else 0.0
        return replace(
            config, dropout=rate, attention_dropout=rate, head_dropout=rate, activation_dropout=inner
        )
    # The GPU's attention without padding has no dropout.
    return replace(config, attention_dropout=0.0) if hardware.precision == "bf16" else config


def network_for(task: Stages, config: ModelConfig, weights: Weights, hardware: Hardware) -> Network:
    if hardware.precision == "int8":
        return Int8Network.of(task, config, weights, hardware.threads)
    tensors = {name: torch.tensor(value, device=hardware.device) for name, value in weights.items()}
    return Network(
        task, config, tensors, bf16=hardware.precision == "bf16", sparse=sparse_tables(task, config)
    )


def optimizer_for(network: Network, learnt: Iterable[str], recipe: Recipe, processes: Processes) -> Optimizer:
    """`learnt` are among the weights that torch holds."""
    parameters = {name: network.weights[name].requires_grad_() for name in learnt}
    engine = network.engine if isinstance(network, Int8Network) else None
    return Optimizer(parameters, recipe, processes, network.sparse, engine)


@contextmanager
def torch_threads(hardware: Hardware) -> Iterator[None]:
    """Beside the int8 engine torch gets one: its idle threads would spin on the engine's cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if hardware.precision == "int8" else hardware.threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
