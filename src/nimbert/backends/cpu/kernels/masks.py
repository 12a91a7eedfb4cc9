"""Dropout as the kernels apply it. `backends/dropout.py` defines the masks."""

from dataclasses import dataclass

from nimbert.backends.cpu.codegen import F32, I32, Index, Pointer, Value, blocks, select
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, Bounds, share, stride

MASK_HEADER = LANES  # a site's table: the threshold, the gain of what is kept, a gap, the columns' keys


class Mask:
    def __init__(self, table: Pointer, row_keys: Pointer) -> None:
        self._threshold, self.gain = table.view(I32)[0], table.view(F32)[1]
        self.rows, self.columns = row_keys.view(I32), table.view(I32) + MASK_HEADER

    def keep(self, x: Value, rows: Value, columns: Value) -> Value:
        return select(rows * columns < self._threshold, 0.0, x)

    def apply(self, x: Value, row: Index, column: Index) -> Value:
        """To a piece of one row."""
        return self.keep(x * self.gain, self.rows[row], self.columns.load(column, x.lanes))


@dataclass(frozen=True)
class Dropout:
    """Its own backward pass, too."""

    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, table, row_keys, x, out = arguments.addresses(I32, I32, I32, F32, F32)
        mask = Mask(table, row_keys)
        for row in share(Bounds(bounds).rows, part, parts):
            start = row * stride(self.width)
            for at, count in blocks(self.width, BLOCK):
                out.store(start + at, mask.apply(x.load(start + at, BLOCK, count), row, at), count)
