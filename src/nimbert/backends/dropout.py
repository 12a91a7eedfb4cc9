"""Dropout masks that are a function of where they fall, not of what was drawn before.

Every row and every column has an odd 32-bit key, and a value is kept if their product, wrapped to
int32, reaches a threshold. So a mask is the same however a batch is split, on any back end, and the
backward pass can make it again for the price of a multiplication.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import xxhash
from numpy.typing import NDArray

from nimbert.text.batch import SOURCE, Batch

Keys = NDArray[np.int32]
ROW_KEYS = "row_keys"  # the batch's array that turns dropout on


def keys(stream: object, places: NDArray[np.int64]) -> Keys:
    """A key for each place, by SplitMix64. `repr(stream)` is the seed."""
    seed = np.uint64(xxhash.xxh3_64_intdigest(repr(stream).encode()))
    x = places.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + seed
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(multiplier)
    return (x >> np.uint64(32)).astype(np.int32) | np.int32(1)


@cache
def column_keys(site: str, count: int) -> Keys:
    """Attention's columns are (keys × heads)."""
    return keys(site, np.arange(count))


def threshold(rate: float) -> int:
    return int(rate * 2**32) - 2**31


def with_keys(batch: Batch, stream: object) -> Batch:
    """Keyed by where each row lies in this batch."""
    keyed = batch.with_arrays({ROW_KEYS: keys(stream, np.arange(batch.rows))})
    return replace(keyed, source=batch.source and with_keys(batch.source, (stream, SOURCE)))
