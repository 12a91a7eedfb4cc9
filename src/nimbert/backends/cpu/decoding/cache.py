"""Where keys and values are kept.

Each token has a slot, and each slot names the one before it. So the tokens form a tree, and beams
share their past without copying it. Slots are lent in pages, laid out as (layer, head, slot, key and value).
"""

from dataclasses import dataclass

import numpy as np

from nimbert.backends.cpu.kernels.layout import LANES
from nimbert.memory import aligned_zeros, round_up

PAGE_SLOTS = 16
BUDGET_BYTES = 512 << 20  # more only if one text needs it


@dataclass(frozen=True)
class PageLayout:
    """Sizes are counted in values."""

    layers: int
    heads: int
    head_width: int
    halves: bool  # 16-bit floats

    @property
    def lanes(self) -> int:
        return round_up(self.head_width, LANES)

    @property
    def head_size(self) -> int:
        return PAGE_SLOTS * 2 * self.lanes

    @property
    def size(self) -> int:
        return self.layers * self.heads * self.head_size


class Cache:
    """Its memory costs nothing until it is used, and the pages that were used last are lent first."""

    def __init__(self, layout: PageLayout, least_slots: int = 0) -> None:
        dtype = np.dtype(np.float16 if layout.halves else np.float32)
        pages = max(BUDGET_BYTES // (layout.size * dtype.itemsize), _pages_for(least_slots))
        self.values = aligned_zeros(pages * layout.size, dtype)
        self.previous = np.zeros(pages * PAGE_SLOTS, np.int32)
        self.free, self.unpromised = list(range(pages))[::-1], pages

    def lease(self, slots: int) -> Lease | None:
        """None if so many slots cannot be promised now."""
        return Lease(self, _pages_for(slots)) if _pages_for(slots) <= self.unpromised else None


class Lease:
    def __init__(self, cache: Cache, pages: int) -> None:
        self._cache, self._promised, self._pages = cache, pages, list[int]()
        cache.unpromised -= pages

    def slot(self, index: int) -> int:
        page, place = divmod(index, PAGE_SLOTS)
        while page >= len(self._pages):
            self._pages.append(self._cache.free.pop())
        return self._pages[page] * PAGE_SLOTS + place

    def end(self) -> None:
        self._cache.free += reversed(self._pages)
        self._cache.unpromised += self._promised


def _pages_for(slots: int) -> int:
    return -(-slots // PAGE_SLOTS)
