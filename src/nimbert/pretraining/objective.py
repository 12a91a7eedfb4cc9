"""A pretext's loss for the loop, and its scores on held-out text."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nimbert.backends import dropout
from nimbert.backends.ops import SURPRISES
from nimbert.metrics.pretraining import PretrainingScores
from nimbert.pretraining.feeds import Feed
from nimbert.pretraining.masking import SCORED
from nimbert.pretraining.pretexts import IS_RANDOM, Pretext
from nimbert.runtime.network import Network
from nimbert.text.batch import Batch, Encoded, Indexes
from nimbert.training.processes import Processes

_SCORED_AT_ONCE = 64  # examples


class Guesses(NamedTuple):
    surprises: Tensor  # a row for each target
    pair_logits: Tensor | None
    pair_labels: Tensor | None


def guesses(network: Network, pretext: Pretext, windows: Batch) -> Iterator[Guesses]:
    """In parts that fit in memory."""
    for batch in map(windows.take, network.groups(windows.sizes)):
        features, picked = network.features(batch), batch.source
        assert picked
        scored = torch.from_numpy(np.flatnonzero(picked.arrays[SCORED])).to(features.device)
        surprises = features[:, : SURPRISES * pretext.guesses].index_select(0, scored).view(-1, SURPRISES)
        if not pretext.pairs:
            yield Guesses(surprises, None, None)
            continue
        firsts = features[picked.bounds[:-1].tolist(), SURPRISES:]
        labels = torch.from_numpy(batch.arrays[IS_RANDOM][batch.bounds[:-1]]).to(features.device).long()
        yield Guesses(surprises, network.head(firsts, Encoded(batch, np.arange(len(batch) + 1))), labels)


class Pretraining:
    """Step `n` takes the examples from `n * batch_size` on. The loss is the targets' mean plus the pairs'."""

    def __init__(self, network: Network, feed: Feed, batch_size: int) -> None:
        self._network, self._pretext, self._size = network, feed.pretext, batch_size
        self.batch = lru_cache(1)(lambda step: feed.examples(step * batch_size, batch_size))

    def examples(self, step: int) -> Indexes:
        return np.arange(step * self._size, (step + 1) * self._size)

    def count(self, examples: Indexes) -> int:
        picked = self.batch(examples[0] // self._size).windows.source
        assert picked
        return max(1, int(picked.arrays[SCORED].sum()) * self._pretext.guesses)

    def losses(self, examples: Indexes, stream: object) -> Iterator[Tensor]:
        if not len(examples):
            return
        whole = self.batch(examples[0] // self._size)
        keyed = Encoded(dropout.with_keys(whole.windows, stream), whole.bounds)
        for found in guesses(self._network, self._pretext, keyed.take(examples % self._size).windows):
            loss = found.surprises[:, 0].sum()
            if found.pair_logits is not None and found.pair_labels is not None:
                pairs = functional.cross_entropy(found.pair_logits, found.pair_labels, reduction="sum")
                loss = loss + pairs * (self.count(examples) / self._size)
            yield loss


@torch.no_grad()
def score(network: Network, feed: Feed, processes: Processes, most: int | None = None) -> PretrainingScores:
    """On one pass, or on `most` examples spread over it."""
    size, sums = min(len(feed), most or len(feed)), torch.zeros(5, dtype=torch.float64)
    uses = torch.zeros(network.config.vocabulary, dtype=torch.int64)
    for first in processes.share(np.arange(0, size, _SCORED_AT_ONCE)).tolist():
        windows = feed.examples(first, min(_SCORED_AT_ONCE, size - first)).windows
        assert windows.source
        targets = windows.source.arrays["tokens"][windows.source.arrays[SCORED]]
        uses += torch.from_numpy(np.bincount(targets, minlength=len(uses)))
        for surprises, logits, labels in guesses(network, feed.pretext, windows):
            own, _, least = surprises.T
            right = torch.zeros(0) if logits is None or labels is None else logits.argmax(1) == labels
            sums += torch.tensor([len(own), own.sum(), (own <= least).sum(), len(right), right.sum()])
    return PretrainingScores.counted(size, processes.sum(uses).numpy(), *processes.sum(sums).tolist())
