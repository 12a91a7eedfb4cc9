"""Texts whose rows line up with those of another file, so that no row may be skipped or guessed at."""

import os
import re
from pathlib import Path
from typing import Any

from nimbert.data import names
from nimbert.data.columns import named_column, no_choice
from nimbert.data.files import TextFile, file_errors, open_bytes
from nimbert.data.sources import Source, open_table
from nimbert.data.table import Columns, Table, Wanted, cell_text, row_error
from nimbert.data.values import structured

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet")


def read_aligned(
    source: Source, column: str | None, headers: tuple[str, ...], *, several: bool
) -> tuple[str, list[list[str]]]:
    """Its name, and each row's texts. `headers` are the likely ones, and may be numbered as in "summary2".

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


def _obvious(table: Table, headers: tuple[str, ...]) -> list[str]:
    if len(table.columns) <= 1:
        return table.columns
    for header in headers:
        if found := [name for name in table.columns if re.fullmatch(rf"{header}(s|\d*)", names.key(name))]:
            return found
    raise no_choice(
        table, "cannot tell which column to score: name it with --text, or for references --label"
    )


def _texts(cell: Any, name: str, row: int, several: bool) -> list[str]:
    value = structured(cell) if several else cell
    if isinstance(value, list | tuple) and all(isinstance(text, str) for text in value):
        return list(value)
    if isinstance(cell, list | tuple | dict):
        raise row_error(name, row, "expected a text or a list of texts")
    return [cell_text(cell)]
