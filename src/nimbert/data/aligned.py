"""Texts whose rows line up with those of another file, so that no row may be skipped or guessed at."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nimbert.data import names
from nimbert.data.columns import named_column, no_choice
from nimbert.data.files import TextFile, file_errors, open_bytes
from nimbert.data.jsonfiles import json_table
from nimbert.data.profile import Profile
from nimbert.data.sources import Source, open_table
from nimbert.data.table import Columns, Table, Wanted, counted, log, quoted, row_error
from nimbert.data.targets import texts_in
from nimbert.data.values import structured
from nimbert.errors import NimbertError

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".parquet")
_TRUTHS = ("reference", "ref", "target", "tgt", "gold", "human", "label")
REFERENCES = (
    *_TRUTHS[:-1],
    *dict.fromkeys(target for _, target in names.WRITING_PAIRS),
    "caption",
    "label",
    "text",
)
CANDIDATES = (
    "predictedtext",
    "prediction",
    "candidate",
    "hypothesis",
    "hypotheses",
    "hyp",
    "generated",
    "mt",
    "output",
    "text",
)
_SOURCES = ("source", "src", "text")
Aligned = tuple[str, list[list[str]]]  # its name, and each row's texts


def read_aligned(
    source: Source, columns: tuple[str, ...], headers: tuple[str, ...], sheet: str | None = None
) -> Aligned:
    """`headers` are the likely ones, and may be numbered as in "summary2"."""
    with file_errors():
        if not isinstance(source, str | os.PathLike):
            if isinstance(source, list | tuple) and not any(isinstance(row, dict) for row in source):
                source = {"text": source}
        elif not columns and not os.fspath(source).lower().removesuffix(".gz").endswith(_TABLES):
            name, path = (
                ("standard input", None) if source == "-" else (os.fspath(source), Path(source).expanduser())
            )
            file = TextFile(open_bytes(path, name), name)
            lines = [line.rstrip("\r\n") for line in file.lines()]
            if not (any(lines) and all(isinstance(structured(line), dict) for line in lines if line)):
                return name, [[line] for line in lines]
            source = json_table(file, ".jsonl")
        likely = Columns((*headers, *(f"{header}s" for header in headers)))
        table = open_table(
            source, Wanted(Columns(columns), likely, False, False, frozenset(), sheet, "score")
        )
        chosen = [named_column(table, column) for column in columns] or _obvious(table, headers)
        rows = []
        for row, cells in table.records:
            try:
                rows.append([text for name in chosen for text in _texts(cells.get(name), headers)])
            except ValueError as error:
                raise row_error(table.name, row, str(error)) from error
        return table.name, rows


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


def side_by_side(sources: Source, targets: Source, asked: Columns, sheet: str | None) -> Table:
    """Two files as one table. `asked` names the columns of each, if they have several."""
    (name, left), (_, right) = both = (
        read_aligned(sources, asked.text, _SOURCES, sheet),
        read_aligned(targets, (asked.label,) if asked.label else asked.flags, REFERENCES, sheet),
    )
    records = (
        (i + 1, {"text": " ".join(left[i]), "target": right[i] if any(right[i]) else ""})
        for i in range(common_length(both))
    )
    return Table(name, records, layout=("seq2seq", Columns(("text",), label="target")))


def _obvious(table: Table, headers: tuple[str, ...]) -> list[str]:
    if len(table.columns) <= 1:
        return table.columns
    written = headers is CANDIDATES and "finish" in table.columns  # as `generate` leaves it
    for header in ("predictedtext", "text") if written else headers:
        found = [name for name in table.columns if re.fullmatch(rf"{header}(s|\d*)", names.key(name))]
        if found and (
            header != "text" or written or headers is _SOURCES or not _has_rivals(table, found, headers)
        ):
            log.info("%s: reading %s", table.name, ", ".join(map(quoted, found)))
            return found
    raise no_choice(
        table, "cannot tell which column to read: name it with --text or, for references or targets, --label"
    )


def _has_rivals(table: Table, found: list[str], headers: tuple[str, ...]) -> bool:
    """Beside other prose, a column called "text" is as likely the source."""
    settled = _TRUTHS if headers is CANDIDATES else CANDIDATES
    others = (name for name in table.columns if name not in found and not names.key(name).startswith(settled))
    return any(Profile.of(table, name, frozenset()).is_prose for name in others)


def _texts(cell: Any, headers: tuple[str, ...]) -> list[str]:
    """Only references may be a list that is written as text."""
    return [cell] if isinstance(cell, str) and headers is not REFERENCES else texts_in(cell)
