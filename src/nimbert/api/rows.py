"""Rows of results: the input's own cells with fields beside them, returned or written."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nimbert.checkpoints.folders import Name
from nimbert.data import write_rows

Row = dict[str, Any]
Joined = tuple[Row, Row, Sequence[str]]  # cells, fields, and the headers of the cells' table


def beside(rows: Iterable[Joined]) -> Iterator[Row]:
    """Cells and fields as one row. A field whose name is taken gets a prefix."""
    names: list[str] = []
    for cells, fields, headers in rows:
        if not names:
            names = [_free_name(field, [*headers, *cells]) for field in fields]
        elif not cells.keys().isdisjoint(names):  # JSON Lines can bring a new key at any row
            names = [_free_name(name, cells) for name in names]
        yield cells | dict(zip(names, fields.values(), strict=True))


def delivered(rows: Iterable[Row], out: Name | None, overwrite: bool) -> list[Row] | None:
    """As a list, or else streamed to `out`: a file, or "-" for JSON Lines on standard output."""
    if out is None:
        return list(rows)
    write_rows(rows, None if out == "-" else Path(out).expanduser(), overwrite=overwrite)
    return None


def plain(value: Any) -> Any:
    """A result's field as JSON has it."""
    if isinstance(value, list):
        return list(map(plain, value))
    if slots := getattr(value, "__slots__", None):
        return {name: field for name in slots if (field := getattr(value, name)) is not None}
    return value.tolist() if isinstance(value, np.ndarray) else value


def _free_name(name: str, taken: Iterable[str]) -> str:
    """Spreadsheets and databases ignore the case of a header, so this does too."""
    folded = {header.casefold() for header in taken}
    while name in folded:
        name = f"predicted_{name}"
    return name
