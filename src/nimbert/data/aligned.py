"""Texts whose rows line up with those of another file, so that no row may be skipped or guessed at."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nimbert.data import names
from nimbert.data.columns import named_column, no_choice
from nimbert.data.files import TextFile, file_errors, open_bytes
from nimbert.data.sources import Source, open_table
from nimbert.data.table import Columns, Table, Wanted, cell_text, counted, row_error
from nimbert.data.values import structured
from nimbert.errors import NimbertError

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet")
REFERENCES = ("reference", "ref", "target", "summary", "translation", "caption", "label", "text")
Aligned = tuple[str, list[list[str]]]  # its name, and each row's texts


def read_aligned(source: Source, column: str | None, headers: tuple[str, ...], *, several: bool) -> Aligned:
    """`headers` are the likely ones, and may be numbered as in "summary2".

    With `several`, a cell that is written like a list is one.
    """
    with file_errors():
        if not isinstance(source, str | os.PathLike):
            if isinstance(source, list | tuple) and not any(isinstance(row, dict) for row in source):
                source = {"text": source}
        elif column is None and not os.fspath(source).lower().removesuffix(".gz").endswith(_TABLES):
            name, path = (
                ("standard input", None) if source == "-" else (os.fspath(source), Path(source).expanduser())
            )
            return name, [[line.rstrip("\r\n")] for line in TextFile(open_bytes(path, name), name).lines()]
        asked, familiar = Columns(() if column is None else (column,)), Columns(headers)
        table = open_table(source, Wanted(asked, familiar, False, False, frozenset(), None, "score"))
        columns = [named_column(table, column)] if column else _obvious(table, headers)
        return table.name, [
            [text for name in columns for text in _texts(cells.get(name), table.name, row, several)]
            for row, cells in table.records
        ]


def common_length(sources: Sequence[Aligned]) -> int:
    """Empty lines at the end of a file are no rows, unless another file has text there."""
    count = max(
        max((n for n, row in enumerate(rows, 1) if "".join(row).strip()), default=0) for _, rows in sources
    )
    if not count:
        raise NimbertError(f"{sources[0][0]} has no rows")
    if short := next((source for source in sources if len(source[1]) < count), None):
        longest, full = next(source for source in sources if len(source[1]) >= count)
        raise NimbertError(
            f"{short[0]} has {counted(len(short[1]), 'row')} and {longest} has {len(full):,}: "
            "they must line up"
        )
    return count


def side_by_side(sources: Source, targets: Source, asked: Columns) -> Table:
    """Two files as one table. `asked` names the column of each, if they have several."""
    (name, left), (_, right) = both = (
        read_aligned(sources, next(iter(asked.text), None), ("source", "src", "text"), several=False),
        read_aligned(targets, asked.label, REFERENCES, several=True),
    )
    records = (
        (i + 1, {"text": " ".join(left[i]), "target": right[i] if any(right[i]) else ""})
        for i in range(common_length(both))
    )
    return Table(name, records, layout=("seq2seq", Columns(("text",), label="target")))


def _obvious(table: Table, headers: tuple[str, ...]) -> list[str]:
    if len(table.columns) <= 1:
        return table.columns
    for header in headers:
        if found := [name for name in table.columns if re.fullmatch(rf"{header}(s|\d*)", names.key(name))]:
            return found
    raise no_choice(
        table, "cannot tell which column to read: name it with --text or, for references or targets, --label"
    )


def _texts(cell: Any, name: str, row: int, several: bool) -> list[str]:
    value = structured(cell) if several else cell
    if isinstance(value, list | tuple) and all(isinstance(text, str) for text in value):
        return list(value)
    if isinstance(cell, list | tuple | dict):
        raise row_error(name, row, "expected a text or a list of texts")
    return [cell_text(cell)]
