"""How tensors lie in a workspace, as kernels and the code that calls them both need to know."""

from collections.abc import Iterator

from nimbert.backends.cpu.codegen import I32, I64, Index, Pointer, Value, constant, loop
from nimbert.memory import round_up

LANES = 16  # the vectors that tiles are made of; LLVM splits them where registers are narrower
BLOCK = 64  # the vectors that rows are read in, and the width of the int8 rotation
SPARE_ROWS = 32  # tiles run past the last row; what they compute there is never used


def stride(width: int) -> int:
    """The distance between rows: whole blocks, and a bit so that rows fall in different cache sets."""
    return round_up(width, BLOCK) + LANES


def real_columns(first: Value, lanes: int, width: int) -> Value:
    """Which of the lanes from column `first` on are not padding."""
    return constant(list(range(lanes)), I32) + first.to(I32) < width


class Bounds:
    """A tensor's boundaries: int32 `[sequences, 0, end of the first, end of the second, ...]`."""

    def __init__(self, table: Pointer) -> None:
        self._table = table.view(I32)
        self.sequences = self._table[0].to(I64)
        self.rows = self.start(self.sequences)

    def start(self, sequence: Value) -> Value:
        return self._table[sequence + 1].to(I64)

    def span(self, sequence: Value) -> tuple[Value, Value]:
        """The sequence's first row and its length."""
        first = self.start(sequence)
        return first, self.start(sequence + 1) - first


def share(count: Index, part: Value, parts: Value) -> Iterator[Value]:
    """Loop over this part's share of `count` items."""
    return loop(part * count // parts, (part + 1) * count // parts)
