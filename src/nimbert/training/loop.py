"""The training loop. What is learnt depends only on the objective passed in."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from nimbert.errors import NimbertError
from nimbert.text.batch import Indexes
from nimbert.training.progress import progress
from nimbert.training.recipe import Recipe

log = logging.getLogger("nimbert")
_MOST_VALIDATIONS_SHOWN = 20


class Objective(Protocol):
    def __len__(self) -> int:
        """The number of examples."""

    def losses(self, examples: Indexes) -> Iterator[Tensor]:
        """The examples' mean loss, as terms whose graphs fit in memory one at a time."""


@dataclass(frozen=True)
class Validation:
    rank: tuple[float, ...]  # higher is better
    summary: str


def train(
    parameters: Mapping[str, Tensor],
    objective: Objective,
    recipe: Recipe,
    validate: Callable[[], Validation] | None,
) -> int:
    """Update `parameters` in place, and return the epoch that they are from: the best, or else the last."""
    steps_per_epoch = math.ceil(len(objective) / recipe.batch_size)
    steps = recipe.epochs * steps_per_epoch
    optimizer = _optimizer(parameters, recipe)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_at(step, steps, recipe.warm_up))
    best: Validation | None = None
    best_epoch, best_values = recipe.epochs, {}

    with progress(steps) as advance, torch.random.fork_rng(devices=[]):
        for epoch in range(1, recipe.epochs + 1):
            # Order and dropout follow from the seed and the epoch, not from what was drawn before.
            random = np.random.default_rng([recipe.seed, epoch])
            for examples in np.array_split(random.permutation(len(objective)), steps_per_epoch):
                torch.manual_seed(int(random.integers(1 << 62)))
                loss = 0.0
                for term in objective.losses(examples):
                    term.backward()
                    loss += term.item()
                if not math.isfinite(loss):
                    raise NimbertError(f"the loss is not finite in epoch {epoch}: try a lower --lr")
                torch.nn.utils.clip_grad_norm_(parameters.values(), recipe.max_gradient_norm, foreach=True)
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
                advance(f"Epoch {epoch}/{recipe.epochs}", loss)

            if validate is not None:
                result = validate()
                if epoch % math.ceil(recipe.epochs / _MOST_VALIDATIONS_SHOWN) == 0:
                    log.info("Epoch %d: %s", epoch, result.summary)
                if best is None or result.rank > best.rank:
                    best, best_epoch = result, epoch
                    best_values = {name: value.detach().clone() for name, value in parameters.items()}

    for name, value in best_values.items():
        parameters[name].data = value
    return best_epoch


def rate_at(step: int, steps: int, warm_up: float) -> float:
    """The share of the full learning rate: up in a line, then down in a line."""
    rising = math.ceil(warm_up * steps)
    return min((step + 1) / rising, (steps - step) / max(steps - rising, 1))


def _optimizer(parameters: Mapping[str, Tensor], recipe: Recipe) -> torch.optim.Optimizer:
    groups = [
        {
            "params": [value],
            "lr": recipe.head_lr if name.startswith("head.output") else recipe.lr,
            "weight_decay": recipe.weight_decay
            if value.ndim == 2 and not name.startswith("embeddings")
            else 0.0,
        }
        for name, value in parameters.items()
    ]
    return torch.optim.AdamW(groups, fused=True)
