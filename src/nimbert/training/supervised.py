"""The objective for texts with targets."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nimbert.text.batch import Encoded, Indexes, ranges
from nimbert.training.network import Network

# By the name that a task gives. Each returns a loss for every example.
LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cross_entropy": partial(functional.cross_entropy, reduction="none"),
}


class Supervised:
    """`importance` weighs each example's loss. A `frozen` encoder reads every text once, here."""

    def __init__(
        self,
        network: Network,
        loss: str,
        texts: Encoded,
        targets: Tensor,
        importance: Tensor,
        *,
        frozen: bool,
    ) -> None:
        self.targets = targets
        self._network, self._loss, self._texts, self._importance = network, LOSSES[loss], texts, importance
        with torch.no_grad():
            self._features = network.features(texts.windows, training=False) if frozen else None

    def __len__(self) -> int:
        return len(self._texts)

    def losses(self, examples: Indexes) -> Iterator[Tensor]:
        # Each term is divided by the whole step's count, so the terms add up to the batch's mean.
        for group, outputs in self._outputs(examples, training=True):
            rows = examples[group]
            yield (self._loss(outputs, self.targets[rows]) * self._importance[rows]).sum() / len(examples)

    @torch.no_grad()
    def predict(self) -> tuple[Tensor, float]:
        """Every example's outputs, and their mean loss."""
        order, parts = zip(*self._outputs(np.arange(len(self)), training=False), strict=True)
        outputs = torch.cat(parts)[np.argsort(np.concatenate(order))]
        return outputs, self._loss(outputs, self.targets).mean().item()

    def _outputs(self, examples: Indexes, *, training: bool) -> Iterator[tuple[Indexes, Tensor]]:
        if self._features is None:
            yield from self._network.outputs(self._texts.take(examples), training=training)
        else:
            counts = self._texts.window_counts[examples]
            features = self._features[ranges(self._texts.bounds[examples], counts)]
            yield np.arange(len(examples)), self._network.head(features, counts, training=training)
