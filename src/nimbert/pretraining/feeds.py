"""An endless supply of examples, each of which follows from its number."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from nimbert.data.records import Features, read_records
from nimbert.data.table import row_error
from nimbert.pretraining import masking
from nimbert.pretraining.pretexts import IS_RANDOM, Pretext
from nimbert.pretraining.store import Arrays, Entry, side_of
from nimbert.text.batch import Batch, Encoded, Indexes, ranges

_RECORDED = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights", "next_sentence_labels")


@dataclass(frozen=True)
class Feed:
    pretext: Pretext
    store: Arrays
    seed: int

    def __len__(self) -> int:
        """The examples in one pass."""
        return (
            len(self.store["ends"])
            if "targets" in self.store
            else -(-len(self.store["tokens"]) // self.pretext.room)
        )

    def examples(self, first: int, count: int) -> Encoded:
        """A pass strides through the store by the golden ratio. That spreads a batch, and takes no memory."""
        size, random = len(self), np.random.default_rng([self.seed, first])
        stride = next(step for step in range(round(size * 0.618), 2 * size + 1) if math.gcd(step, size) == 1)
        places, shifts = [], []
        for turn, index in (divmod(number, size) for number in range(first, first + count)):
            places.append((index * stride + self.seed + turn) % size)
            shifts.append(turn * 37)  # each pass is cut elsewhere
        if "targets" in self.store:
            return self._recorded(np.array(places))
        return self._posed(np.array(places), np.array(shifts), random)

    def _posed(self, places: Indexes, shifts: Indexes, random: Generator) -> Encoded:
        room = self.pretext.room
        return self.pretext.pose(
            self.store, (places * room + shifts % room) % len(self.store["tokens"]), random
        )

    def _recorded(self, places: Indexes) -> Encoded:
        ends = self.store["ends"]
        starts = np.where(places > 0, ends[places - 1], 0)
        arrays = {
            name: values[ranges(starts, ends[places] - starts)]
            for name, values in self.store.items()
            if name != "ends"
        }
        batch = self.pretext.base.tokenizer.complete(
            Batch.packed(arrays["tokens"], ends[places] - starts), {}
        )
        rows = np.flatnonzero(arrays["targets"] >= 0)
        batch = batch.with_arrays({"types": arrays["types"], IS_RANDOM: arrays["random"]})
        return Encoded(masking.with_targets(batch, rows, arrays["targets"][rows]), np.arange(len(places) + 1))


def recorded_entries(path: Path, pretext: Pretext, dev_share: float) -> Iterator[Entry]:
    """A TFRecord file's examples, with the masks that they have."""
    for row, features in read_records(path, _RECORDED, pretext.base.config.vocabulary):
        tokens = np.array(features["input_ids"], np.int32)
        places, words, weights, (label, *_) = (np.array(features[name]) for name in _RECORDED)
        if len(tokens) > pretext.length:
            raise row_error(str(path), row, f"it has {len(tokens)} tokens, and --length is {pretext.length}")
        if (
            not len(places) == len(words) == len(weights)
            or not ((places >= 0) & (places < len(tokens))).all()
        ):
            raise row_error(str(path), row, "its masks do not line up with its tokens")
        targets = np.full(len(tokens), -1, np.int32)
        targets[places[weights > 0]] = words[weights > 0]
        arrays = {
            "tokens": tokens,
            "targets": targets,
            "types": np.array(features["segment_ids"], np.int32).clip(0, 1),
            "random": np.full(len(tokens), bool(label)),
            "ends": np.array([len(tokens)], np.int64),
        }
        yield side_of(np.where(targets < 0, tokens, targets).tobytes(), dev_share), arrays


def as_records(batch: Batch, length: int) -> Iterator[Features]:
    """Pairs, padded as Google's scripts expect them."""
    picked, most = batch.source, math.ceil(masking.SHARE * length)
    assert picked
    scored = np.flatnonzero(picked.arrays[masking.SCORED])
    for number, rows in enumerate(np.split(scored, scored.searchsorted(picked.bounds[1:-1]))):
        tokens = slice(*batch.bounds[number : number + 2])
        features = {
            "input_ids": (batch.arrays["tokens"][tokens], length),
            "input_mask": (np.ones(batch.lengths[number], int), length),
            "segment_ids": (batch.arrays["types"][tokens], length),
            "masked_lm_positions": (picked.arrays["places"][rows], most),
            "masked_lm_ids": (picked.arrays["tokens"][rows], most),
            "masked_lm_weights": (np.ones(len(rows)), most),
            "next_sentence_labels": (batch.arrays[IS_RANDOM][tokens].astype(int), 1),
        }
        yield {
            name: np.append(x, np.zeros(size, x.dtype))[:size].tolist()
            for name, (x, size) in features.items()
        }
