"""Results into a file of the kind that its suffix names."""

import csv
import io
import pickle
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nimbert.atomic import check_destination, new_file
from nimbert.data.names import NUMBER
from nimbert.data.table import counted, log, quoted
from nimbert.data.values import flat_cells, to_json, to_text
from nimbert.errors import NimbertError, require

XLSX_ROWS = 1_048_576
XLSX_COLUMNS = 16_384
XLSX_CELL = 32_767

_BATCH = 4096

Rows = Iterable[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class _Sheet:
    types: dict[str, set[type]]
    """Every column, with the types found in it."""
    rows: Iterator[list[Any]]


def write_rows(rows: Rows, out: Path | None, *, overwrite: bool = False) -> int:
    """Write to `out`, or as JSON Lines to standard output, and return the number of rows.

    Whatever is wrong with `out` is found before the first row is asked for.
    """
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        count = _write_json_lines(rows, sys.stdout.write)
        sys.stdout.flush()
        return count
    suffix = out.suffix.lower()
    if suffix not in _WRITERS:
        raise NimbertError(f"cannot tell the format of {out}: end its name in one of {' '.join(_WRITERS)}")
    if suffix == ".parquet":
        require("pyarrow", extra="parquet", purpose="Writing Parquet")
    check_destination(out, overwrite=overwrite)
    try:
        with new_file(out) as draft:
            return _WRITERS[suffix](_within_xlsx_limits(rows, out) if suffix == ".xlsx" else rows, draft)
    except OSError as error:
        raise NimbertError(f"cannot write {out}: {error.strerror or error}") from error


def _write_json_lines(rows: Rows, write: Callable[[str], object]) -> int:
    count = 0
    for row in rows:
        write(to_json(row) + "\n")
        count += 1
    return count


def _jsonl(rows: Rows, path: Path) -> int:
    with path.open("w", encoding="utf-8", newline="") as file:
        return _write_json_lines(rows, file.write)


def _json(rows: Rows, path: Path) -> int:
    count = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write("[")
        for count, row in enumerate(rows, 1):
            file.write(("\n" if count == 1 else ",\n") + to_json(row))
        file.write("\n]\n")
    return count


def _as_sheet(write: Callable[[_Sheet, Path], None], rows: Rows, path: Path) -> int:
    """The header comes first but the last row may add a column, so rows wait in a nameless file."""
    types: dict[str, set[type]] = defaultdict(set)
    count = 0
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        for row in rows:
            cells = dict(flat_cells(row))
            for column, value in cells.items():
                types[column].add(type(value))
            pickle.dump(cells, waiting)
            count += 1
        waiting.seek(0)
        write(_Sheet(types, (list(map(pickle.load(waiting).get, types)) for _ in range(count))), path)
    return count


def _separated(sheet: _Sheet, path: Path, separator: str) -> None:
    # Without the byte-order mark, Excel reads UTF-8 as the local code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer, defused = csv.writer(file, delimiter=separator), 0
        for row in chain([list(sheet.types)] if sheet.types else [], sheet.rows):
            texts = list(map(to_text, row))
            for index, text in enumerate(texts):
                # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
                if text.lstrip().startswith(("=", "+", "-", "@")) and not NUMBER.fullmatch(text.strip()):
                    texts[index], defused = "'" + text, defused + 1
            writer.writerow(texts)
    if defused:
        log.warning(
            "Put ' before %s that a spreadsheet would run as a formula; the other formats keep text exact",
            counted(defused, "cell"),
        )


def _within_xlsx_limits(rows: Rows, out: Path) -> Iterator[dict[str, Any]]:
    def too_large(problem: str) -> NimbertError:
        return NimbertError(f"cannot write {out}: {problem}; write .csv or .jsonl instead")

    columns: set[str] = set()
    for number, row in enumerate(rows, 1):
        cells = dict(flat_cells(row))
        columns.update(cells)
        if number >= XLSX_ROWS or len(columns) > XLSX_COLUMNS:
            raise too_large(f"a sheet holds at most {XLSX_ROWS:,} rows and {XLSX_COLUMNS:,} columns")
        for column, value in cells.items():
            if isinstance(value, str) and len(value) > XLSX_CELL:
                raise too_large(f"{quoted(column)} in row {number} is over a cell's {XLSX_CELL:,} characters")
        yield cells


def _xlsx(sheet: _Sheet, path: Path) -> None:
    import xlsxwriter

    with (
        path.open("wb") as file,
        xlsxwriter.Workbook(file, {"constant_memory": True, "use_zip64": True}) as book,
    ):
        page = book.add_worksheet()
        page.freeze_panes(1, 0)
        dates = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss"}
        formats = {kind: book.add_format({"num_format": pattern}) for kind, pattern in dates.items()}
        for row, cells in enumerate(chain([list(sheet.types)], sheet.rows)):
            for column, value in enumerate(cells):
                if isinstance(value, bool):
                    page.write_boolean(row, column, value)
                elif isinstance(value, int | float):
                    page.write_number(row, column, value)
                elif type(value) in formats and value.year >= 1900:
                    page.write_datetime(row, column, value, formats[type(value)])
                elif (text := to_text(value)).startswith("<r>") and text.endswith("</r>"):
                    page.write_rich_string(row, column, *text[:2], text[2:])  # whole, it would pass as markup
                elif text:
                    page.write_string(row, column, text)


def _parquet(sheet: _Sheet, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    known = {
        frozenset([bool]): pa.bool_(),
        frozenset([int]): pa.int64(),
        frozenset([float]): pa.float64(),
        frozenset([int, float]): pa.float64(),
        frozenset([date]): pa.date32(),
        frozenset([datetime]): pa.timestamp("us"),
    }
    kinds = [known.get(frozenset(types - {type(None)}), pa.string()) for types in sheet.types.values()]
    schema = pa.schema(zip(sheet.types, kinds, strict=True))
    with pyarrow.parquet.ParquetWriter(path, schema) as writer:
        while batch := list(islice(sheet.rows, _BATCH)):
            columns = [
                [None if value is None else to_text(value) for value in values]
                if kind == pa.string()
                else values
                for kind, values in zip(kinds, zip(*batch, strict=True), strict=True)
            ]
            writer.write_batch(pa.record_batch(columns, schema=schema))


_WRITERS: dict[str, Callable[[Rows, Path], int]] = {
    ".jsonl": _jsonl,
    ".json": _json,
    ".csv": partial(_as_sheet, partial(_separated, separator=",")),
    ".tsv": partial(_as_sheet, partial(_separated, separator="\t")),
    ".xlsx": partial(_as_sheet, _xlsx),
    ".parquet": partial(_as_sheet, _parquet),
}
