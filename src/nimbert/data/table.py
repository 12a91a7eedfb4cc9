"""The shape that every format is read into, and what a reader is told beforehand."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from nimbert.data.names import by_header
from nimbert.errors import NimbertError

log = logging.getLogger("nimbert")

SAMPLE_ROWS = 1000
MAX_COLUMNS = 16_384

# Both start with the number by which a user would find the row.
Row = tuple[int, Sequence[Any]]
Record = tuple[int, dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Columns:
    """Which columns play which part, each by header or by number from 1."""

    text: tuple[str, ...] = ()
    """Several are joined with a newline, as for subject and body."""
    pair: str | None = None
    label: str | None = None
    group: str | None = None
    """Rows that share it stay on one side of a dev split."""
    flags: tuple[str, ...] = ()
    """In place of a label: a column of 0 and 1 for each."""
    conll: bool = False
    """The label names a column of a file that has a token on each line."""

    def names(self) -> list[str]:
        parts = (*self.text, self.pair, self.label, self.group, *self.flags)
        return [name for name in parts if name is not None]


@dataclass(frozen=True, slots=True)
class Wanted:
    """What the caller is after, which settles layouts that could be read in two ways."""

    asked: Columns
    remembered: Columns
    labelled: bool
    pairs: bool | None
    labels: frozenset[str]
    """The model's labels, folded."""
    sheet: str | None
    task: str | None
    """None leaves it to the table."""

    def may_be(self, task: str) -> bool:
        return self.task in (None, task)


class Table:
    """A stream of records whose first few can be looked at beforehand."""

    def __init__(
        self,
        name: str,
        records: Iterable[Record],
        *,
        implicit: bool = False,
        layout: tuple[str, Columns] | None = None,
    ) -> None:
        stream = iter(records)
        first = list(islice(stream, SAMPLE_ROWS))
        self.name = name
        self.implicit = implicit or layout is not None  # the format itself says which column is which
        self.layout = layout  # the task and its columns, where the format allows no others
        self.sample = [cells for _, cells in first]
        self.columns = list(dict.fromkeys(chain.from_iterable(self.sample)))
        check_width(name, len(self.columns))
        self.records: Iterator[Record] = chain(first, stream)

    def column(self, name: str) -> str | None:
        """The one that a user means by this header or number."""
        numbered = {str(number): column for number, column in enumerate(self.columns, 1)}
        return by_header(name, self.columns) or numbered.get(name.strip())


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise NimbertError(f"{name} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def cell_text(value: Any) -> str:
    """A cell as a person would type it; empty where the value is missing."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value)


def is_blank(cells: Iterable[Any]) -> bool:
    for cell in cells:  # noqa: SIM110 (runs for every row, and `all` over a generator is three times slower)
        if cell_text(cell).strip():
            return False
    return True


def row_error(name: str, row: int, problem: str) -> NimbertError:
    return NimbertError(f"{name}, row {row}: {problem}")


def quoted(value: str) -> str:
    """A user's value, fit for a one-line message."""
    return repr(value if len(value) <= 40 else value[:37] + "...")


def listed(items: Sequence[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
