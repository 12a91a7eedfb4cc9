"""Fine-tuning with the teacher's outputs and hidden states in place of labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nimbert.backends.ops import Floats, Ops
from nimbert.backends.ops import Tensor as Rows
from nimbert.compression.teaching import HINTS
from nimbert.models.blocks import Shapes, linear_shapes
from nimbert.models.config import ModelConfig
from nimbert.runtime.network import Network
from nimbert.tasks.task import Stages, Trainable
from nimbert.tasks.write import Writing
from nimbert.text.batch import Encoded
from nimbert.training.finetune import Tuning
from nimbert.training.losses import LOSSES, Loss, by_window
from nimbert.training.recipe import Choices, Recipe, plan, plan_writing
from nimbert.training.supervised import Supervised, objective_for
from nimbert.training.validation import Lessons

PROJECTION = "head.output.hints"  # from a student's states to the teacher's; it is not saved
_TEMPERATURE = 2.0
_HIGHEST_LR, _LR_TIMES_WIDTH = 1e-3, 1e-4 * 768
_RELATION_WEIGHT = 100  # cosines differ by hundredths


def _softened(loss: str, squash: Callable[[Tensor], Tensor], ours: Tensor, theirs: Tensor) -> Tensor:
    return _TEMPERATURE**2 * LOSSES[loss](ours / _TEMPERATURE, squash(theirs / _TEMPERATURE))


def _spans(ours: Tensor, theirs: Tensor) -> Tensor:
    """The teacher's third column marks where windows start."""
    both = by_window(torch.cat((ours, theirs[:, :2]), 1), theirs[:, 2])
    return torch.stack([_classes(one[:, :2].T, one[:, 2:].T).mean() for one in both])


def _relations(ours: Tensor, theirs: Tensor) -> Tensor:
    """The cosines between the batch's texts, which need no common width."""
    a, b = functional.normalize(ours), functional.normalize(theirs)
    return _RELATION_WEIGHT * (a @ a.T - b @ b.T).square().mean(1)


def _candidates(ours: Tensor, theirs: Tensor) -> Tensor:
    """The teacher's likeliest tokens, and then their probabilities."""
    tokens, shares = theirs.chunk(2, 1)
    return -(ours.log_softmax(1).gather(1, tokens.long()) * shares).sum(1)


_classes = partial(_softened, "cross_entropy", partial(torch.softmax, dim=1))
_IMITATIONS: dict[str, Loss] = {
    "classify": _classes,
    "tag": _classes,
    "multilabel": partial(_softened, "binary_cross_entropy", torch.sigmoid),
    "regress": lambda ours, theirs: LOSSES["squared_error"](ours, theirs[:, 0]),
    "answer": _spans,
    "embed": _relations,
    "fill": _candidates,
}


def imitation(task: str, ours: Tensor, theirs: Tensor) -> Tensor:
    """Both end in the hints."""
    terms = _IMITATIONS[task](ours[:, :-HINTS], theirs[:, :-HINTS])
    return terms + (ours[:, -HINTS:] - theirs[:, -HINTS:]).square().sum() / len(ours)


@dataclass(frozen=True)
class _Hinted(Stages):
    """The task's outputs, and then a guess at the teacher's hints."""

    task: Trainable

    def features(self, ops: Ops[Rows], config: ModelConfig) -> Rows:
        return self.task.features(ops, config)

    def head(self, ops: Ops[Rows], features: Rows, config: ModelConfig) -> Rows:
        states = features if self.per_token else ops.pool(features, "mean")
        return ops.join(self.task.head(ops, features, config), ops.linear(states, PROJECTION))

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return linear_shapes(PROJECTION, config.width, HINTS)


class _HintedTokens(_Hinted):
    per_token: ClassVar[bool] = True


def plan_distilling(task: Trainable, config: ModelConfig, lessons: Lessons, passes: int, seed: int) -> Recipe:
    """A teacher's outputs are less noisy than labels, so the steps can be larger."""
    rows = len(lessons.texts)
    if isinstance(task, Writing):
        characters = max(1, sum(len("".join(text)) for text in lessons.texts) // rows)
        return plan_writing(
            Choices(epochs=passes, seed=seed), config, "pretrained", rows=rows, characters=characters
        )
    choices = Choices(epochs=passes, lr=min(_HIGHEST_LR, _LR_TIMES_WIDTH / config.width), seed=seed)
    return plan(choices, config, rows=rows, classes=0, task=task.name)


class Distilling(Tuning):
    """Its lessons' targets are from `Teaching`."""

    def _scaffolding(self) -> dict[str, Floats]:
        shapes = _Hinted(self.task).head_shapes(self.base.config)
        return {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}

    def _objective(self, network: Network, texts: Encoded) -> Supervised:
        task = self.task
        hinted = replace(network, task=(_HintedTokens if task.per_token else _Hinted)(task))
        kind = objective_for(network, task.loss) if task.per_token else Supervised
        return kind(hinted, task.loss, texts, self.lessons.targets, terms=partial(imitation, task.name))
