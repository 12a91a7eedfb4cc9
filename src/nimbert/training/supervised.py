"""The objectives for texts with targets: one for each text, for each token, or for each pair of texts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nimbert.backends import dropout
from nimbert.runtime.network import Network
from nimbert.text.batch import SOURCE, Encoded, Indexes, ranges
from nimbert.training.losses import LOSSES, Loss

_PAIRS_AT_ONCE = 32  # on dev, where there are no batches to take rivals from


class Supervised:
    """`targets` has a row for each of the head's, and `importance` weighs each one's loss.

    A `frozen` encoder reads every text once, here. `terms` takes the place of the named loss.
    """

    def __init__(
        self,
        network: Network,
        loss: str,
        texts: Encoded,
        targets: Tensor,
        importance: Tensor | None = None,
        *,
        frozen: bool = False,
        terms: Loss | None = None,
    ) -> None:
        self._terms = terms or LOSSES[loss]
        self._network, self._loss, self._examples = network, loss, texts
        self._texts = texts.by_window() if network.task.per_token else texts
        self._targets = targets.to(network.device)
        self._importance = None if importance is None else importance.to(network.device)
        with torch.no_grad():
            self._features = network.features(texts.windows) if frozen else None

    def __len__(self) -> int:
        return len(self._examples)

    def count(self, examples: Indexes) -> int:
        return len(examples)

    def losses(self, examples: Indexes, stream: object) -> Iterator[Tensor]:
        for part in self._parts(examples, training=True):
            rows, outputs = self._outputs(part, self._with_dropout(part, stream))
            terms = self._terms(outputs, self._targets[rows])
            yield (terms if self._importance is None else terms * self._importance[rows]).sum()

    @torch.no_grad()
    def predict(self, examples: Indexes) -> Iterator[tuple[Indexes, Tensor, float]]:
        """A part at a time, without dropout: which rows of outputs, those outputs, and their summed loss."""
        for part in self._parts(examples, training=False):
            rows, outputs = self._outputs(part, self._texts.take(part))
            yield rows, outputs, self._terms(outputs, self._targets[rows]).sum().item()

    def _with_dropout(self, part: Indexes, stream: object) -> Encoded:
        texts = self._texts.take(part).with_arrays(
            {dropout.ROW_KEYS: dropout.keys(stream, self._texts.places(part))}
        )
        if (every := self._texts.windows.source) and (own := texts.windows.source):
            keys = dropout.keys((stream, SOURCE), ranges(every.bounds[part], own.lengths))
            return replace(
                texts, windows=replace(texts.windows, source=own.with_arrays({dropout.ROW_KEYS: keys}))
            )
        return texts

    def _parts(self, examples: Indexes, *, training: bool) -> Iterator[Indexes]:
        """The texts that go through the network together."""
        return self._within_budget(examples, self._texts.sizes[examples])

    def _rows(self, part: Indexes) -> Indexes:
        return part

    def _within_budget(self, items: Indexes, tokens: Indexes) -> Iterator[Indexes]:
        if self._features is None or self._network.task.per_token:
            yield from (items[group] for group in self._network.groups(tokens))
        elif len(items):
            yield items

    def _outputs(self, part: Indexes, texts: Encoded) -> tuple[Indexes, Tensor]:
        if self._features is None:
            features = self._network.features(texts.windows)
        elif self._network.task.per_token:
            features = self._features[self._texts.places(part)]
        else:
            features = self._features[ranges(self._texts.bounds[part], texts.window_counts)]
        return self._rows(part), self._network.head(features, texts)


class _ByToken(Supervised):
    """No window depends on another, so a long text needs no more memory than a short one."""

    def count(self, examples: Indexes) -> int:
        bounds = self._examples.bounds if self._loss == "span" else self._examples.read_bounds
        return max(1, int((bounds[examples + 1] - bounds[examples]).sum()))

    def _parts(self, examples: Indexes, *, training: bool) -> Iterator[Indexes]:
        windows = ranges(self._examples.bounds[examples], self._examples.window_counts[examples])
        windows = windows[self._texts.read_bounds[windows + 1] > self._texts.read_bounds[windows]]
        return super()._parts(windows, training=training)

    def _rows(self, part: Indexes) -> Indexes:
        bounds = self._texts.read_bounds
        return ranges(bounds[part], bounds[part + 1] - bounds[part])


class _ByPair(Supervised):
    """Example `i` is texts `2i` and `2i + 1`."""

    def __len__(self) -> int:
        return len(self._texts) // 2

    def _parts(self, examples: Indexes, *, training: bool) -> Iterator[Indexes]:
        sides = np.column_stack((2 * examples, 2 * examples + 1))
        if self._loss != "in_batch":
            parts = list(self._within_budget(sides, self._texts.token_counts[sides].sum(1)))
        else:
            parts = np.array_split(sides, 1 if training else 1 + len(sides) // _PAIRS_AT_ONCE)
        return (part.ravel() for part in parts if len(part))


def objective_for(network: Network, loss: str) -> type[Supervised]:
    return _ByToken if network.task.per_token else _ByPair if loss in ("cosine", "in_batch") else Supervised
