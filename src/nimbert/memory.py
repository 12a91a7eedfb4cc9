"""Arrays for code that works with raw addresses."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

CACHE_LINE = 64


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """A flat array that starts on a cache line. Its pages cost nothing until they are touched."""
    size = count * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return memory[start : start + size].view(dtype)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
