"""The objective for texts with targets."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from nimbert.backends import dropout
from nimbert.runtime.network import Network
from nimbert.text.batch import Encoded, Indexes, ranges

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
        self._network, self._loss, self._texts = network, LOSSES[loss], texts
        self._targets, self._importance = targets.to(network.device), importance.to(network.device)
        with torch.no_grad():
            self._features = network.features(texts.windows) if frozen else None

    def __len__(self) -> int:
        return len(self._texts)

    def losses(self, examples: Indexes, stream: object) -> Iterator[Tensor]:
        keys = dropout.keys(stream, self._texts.places(examples))
        texts = self._texts.take(examples).with_arrays({dropout.ROW_KEYS: keys})
        for rows, outputs in self._outputs(examples, texts):
            yield (self._loss(outputs, self._targets[rows]) * self._importance[rows]).sum()

    @torch.no_grad()
    def predict(self, examples: Indexes) -> Iterator[tuple[Indexes, Tensor]]:
        """Which examples, and their outputs without dropout, a group at a time."""
        yield from self._outputs(examples, self._texts.take(examples))

    def mean_loss(self, outputs: Tensor) -> float:
        return self._loss(outputs, self._targets).mean().item()

    def _outputs(self, examples: Indexes, texts: Encoded) -> Iterator[tuple[Indexes, Tensor]]:
        if self._features is None:
            yield from ((examples[group], outputs) for group, outputs in self._network.outputs(texts))
        elif len(examples):
            windows = ranges(self._texts.bounds[examples], texts.window_counts)
            yield examples, self._network.head(self._features[windows], texts)
