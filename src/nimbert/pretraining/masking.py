"""Choosing the tokens to predict, and hiding them."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from nimbert.text.batch import Batch, Indexes, bounds_of

SHARE = 0.15
SCORED = "scored"  # the array that tells targets from rows picked only to stand for their sequence
Flags = NDArray[np.bool_]


def choose(batch: Batch, eligible: Flags, joined: Flags, random: Generator) -> tuple[Indexes, Indexes]:
    """Whole units, and at least one of each sequence that has any. Return their rows, and each row's unit."""
    rows = np.flatnonzero(eligible)
    sequences = batch.bounds.searchsorted(rows, "right") - 1
    opens = ~joined[rows] | (np.diff(sequences, prepend=-1) > 0) | (np.diff(rows, prepend=-2) > 1)
    units, owners = opens.cumsum() - 1, sequences[opens]
    sizes, totals = np.bincount(units), np.bincount(sequences, minlength=len(batch))
    order = np.argsort(owners + random.random(len(owners)))
    before = bounds_of(sizes[order])[:-1] - bounds_of(totals)[owners]
    # A unit that would overrun is taken by chance, so that the share is right on average.
    taken = np.zeros(len(owners), bool)
    taken[order] = (before + sizes[order] * random.random(len(batch))[owners] < SHARE * totals[owners]) | (
        before == 0
    )
    return rows[taken[units]], units[taken[units]]


def hidden(
    tokens: NDArray[np.int32], units: Indexes, mask: int, words: Indexes, random: Generator
) -> NDArray[np.int32]:
    """Of the units, 80% become masks, 10% random words, and 10% stay."""
    chances = random.random(units.max(initial=0) + 1)[units]
    swapped = np.where(chances < 0.9, random.choice(words, len(tokens)), tokens)
    return np.where(chances < 0.8, mask, swapped).astype(np.int32)


def with_targets(batch: Batch, rows: Indexes, targets: NDArray[np.int32]) -> Batch:
    """Each sequence's first row is picked too, so that none is left without."""
    wanted = np.full(batch.rows, -1, np.int32)
    wanted[rows] = targets
    picked = np.union1d(rows, batch.bounds[:-1])
    bounds = picked.searchsorted(batch.bounds)
    places = (picked - batch.bounds[:-1].repeat(np.diff(bounds))).astype(np.int32)
    arrays = {"places": places, "tokens": wanted[picked].clip(0), SCORED: wanted[picked] >= 0}
    return replace(batch, source=Batch(bounds, arrays))
