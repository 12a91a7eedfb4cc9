"""Each loss, by the name that a task gives. It returns a term for every target."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor], Tensor]
_SHARPNESS = 20  # of the softmax over cosines
_SMOOTHING = 0.1


def binary_cross_entropy(logits: Tensor, present: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(
        logits, present.to(logits.dtype), reduction="none"
    ).sum(1)


def squared_error(outputs: Tensor, values: Tensor) -> Tensor:
    return (outputs[:, 0] - values).square()


def by_window(rows: Tensor, openings: Tensor) -> tuple[Tensor, ...]:
    return rows.tensor_split(openings.nonzero()[1:, 0].tolist())


def span(logits: Tensor, flags: Tensor) -> Tensor:
    """For each window, the mean cross-entropy of its start and its end."""
    log_scores = torch.cat([window.log_softmax(0) for window in by_window(logits, flags[:, 2])])
    return -(log_scores[flags[:, 0], 0] + log_scores[flags[:, 1], 1]) / 2


def cosine(vectors: Tensor, scores: Tensor) -> Tensor:
    """The rows are the two texts of one pair, then of the next."""
    return (functional.cosine_similarity(vectors[0::2], vectors[1::2]) - scores[0::2]).square()


def in_batch(vectors: Tensor, texts: Tensor) -> Tensor:
    """Each first text must pick its own second one. A pair that shares a text with its own is no rival."""
    firsts, seconds = functional.normalize(vectors[0::2]), functional.normalize(vectors[1::2])
    pairs = texts.view(-1, 2)
    related = (pairs[:, None, :, None] == pairs[None, :, None, :]).flatten(2).any(2).fill_diagonal_(False)
    logits = (_SHARPNESS * firsts @ seconds.T).masked_fill(related, -torch.inf)
    return -logits.log_softmax(1).diagonal()


def next_token(surprise: Tensor, _: Tensor) -> Tensor:
    return surprise[:, 0]


def smoothed_next_token(surprise: Tensor, _: Tensor) -> Tensor:
    return surprise[:, 0].lerp(surprise[:, 1], _SMOOTHING)


LOSSES: dict[str, Loss] = {
    "cross_entropy": partial(functional.cross_entropy, reduction="none"),
    **{
        loss.__name__: loss
        for loss in (
            binary_cross_entropy,
            squared_error,
            span,
            cosine,
            in_batch,
            next_token,
            smoothed_next_token,
        )
    },
}
