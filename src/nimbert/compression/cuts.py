"""A trained model without the layers and feed-forward units that its outputs depend on least."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.memory import round_up
from nimbert.models.bodies import body_shapes
from nimbert.models.config import ModelConfig
from nimbert.models.transformer import DECODER
from nimbert.runtime.network import Network
from nimbert.tasks.catalogue import write_model
from nimbert.tasks.task import Trainable
from nimbert.text.batch import Encoded, bounds_of, runs

_LAYER_TOKENS, _TOKENS_A_PROBE = 1000, 200
_UNITS_IN_A_TILE = 64
_BLOCK = re.compile(r"(.*)blocks\.(\d+)(\..*)")


class Shape(NamedTuple):
    layers: int
    decoder_layers: int
    feed_forward: int

    @classmethod
    def of(cls, config: ModelConfig, depth: float = 1, breadth: float = 1) -> Shape:
        """With these shares of its layers and of its units. A model that writes loses only layers."""
        units = round_up(round(breadth * config.feed_forward), _UNITS_IN_A_TILE)
        return cls(
            max(1, round(depth * config.layers)),
            config.decoder_layers and max(1, round(depth * config.decoder_layers)),
            config.feed_forward if config.writes else min(units, config.feed_forward),
        )


def cut(parent: Checkpoint, task: Trainable, shape: Shape, sample: Encoded, folder: Path) -> None:
    """Importance is measured on `sample`. The result is written to `folder`."""
    arrays = parent.weights(body_shapes(parent.config) | task.head_shapes(parent.config))
    borrowed = task.borrowed_weights(parent)
    network = Network(
        task, parent.config, {name: torch.tensor(x) for name, x in {**arrays, **borrowed}.items()}
    )
    few = sample.take(np.arange(bounds_of(sample.sizes)[:-1].searchsorted(_LAYER_TOKENS)))
    with torch.no_grad():
        wanted = _outputs(network, few)
        for stack, count in (("", shape.layers), (DECODER, shape.decoder_layers)):
            while _depth(network.config, stack) > count:
                network = min(
                    _shallower(network, stack), key=lambda one: float(_outputs(one, few).dist(wanted))
                )
    if shape.feed_forward < parent.config.feed_forward:
        network = _narrower(network, sample, shape.feed_forward)

    weights = {name: x.detach().numpy() for name, x in network.weights.items() if name not in borrowed}
    write_model(
        folder,
        replace(parent, hub_config=parent.family.resized(parent.hub_config, network.config)),
        task,
        weights,
    )


def _outputs(network: Network, texts: Encoded) -> Tensor:
    return network.head(network.features(texts.windows), texts)


def _depth(config: ModelConfig, stack: str) -> int:
    return config.decoder_layers if stack else config.layers


def _shallower(network: Network, stack: str) -> Iterator[Network]:
    """The network without each of the stack's layers in turn."""
    whole, depth = network.config, _depth(network.config, stack)
    first_norm = (whole.decoder if stack else whole).first_norm
    for dropped in range(not first_norm, depth):  # no other layer can stand in for one without a norm
        kept = [layer for layer in range(depth) if layer != dropped]
        local = whole.local[:dropped] + whole.local[dropped + 1 :]
        config = (
            replace(whole, decoder_layers=len(kept))
            if stack
            else replace(whole, layers=len(kept), local=local)
        )
        yield Network(network.task, config, dict(_renumbered(network.weights, stack, kept)))


def _renumbered(
    weights: Mapping[str, Tensor], stack: str, kept: Sequence[int]
) -> Iterator[tuple[str, Tensor]]:
    for name, weight in weights.items():
        if not (found := _BLOCK.fullmatch(name)) or found[1] != stack:
            yield name, weight
        elif (layer := int(found[2])) in kept:
            yield f"{stack}blocks.{kept.index(layer)}{found[3]}", weight


def _narrower(network: Network, sample: Encoded, count: int) -> Network:
    """A unit's importance is how far the outputs would move without it, to first order.

    Its square is the mean squared slope of the outputs along random directions, which one backward pass
    gives for every unit at once.
    """
    weights, random = dict(network.weights), torch.Generator().manual_seed(0)
    names = [f"blocks.{layer}.feed_forward" for layer in range(network.config.layers)]
    downs = [weights[f"{name}.down.weight"].requires_grad_() for name in names]
    importance = torch.zeros(len(names), network.config.feed_forward)
    for part in runs(sample.sizes, _TOKENS_A_PROBE):
        with torch.enable_grad():
            outputs = _outputs(network, sample.take(part))
            slopes = torch.autograd.grad(outputs, downs, torch.randn(outputs.shape, generator=random))
        importance += torch.stack([(a.detach() * b).sum(0) for a, b in zip(downs, slopes, strict=True)]) ** 2
    for name, units in zip(names, importance.topk(count).indices.sort().values, strict=True):
        for ending, axis in (("up.weight", 0), ("up.bias", 0), ("gate.weight", 0), ("down.weight", 1)):
            if (weight := f"{name}.{ending}") in weights:
                weights[weight] = weights[weight].detach().index_select(axis, units)
    return Network(network.task, replace(network.config, feed_forward=count), weights)
