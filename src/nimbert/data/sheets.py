"""Spreadsheets."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from functools import reduce
from typing import IO, TYPE_CHECKING, Any

from nimbert.data.files import check_unpacked_size
from nimbert.data.grid import grid_table, known_headers
from nimbert.data.names import fold
from nimbert.data.table import Row, Table, Wanted, listed, quoted
from nimbert.errors import NimbertError

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods; xls
MAX_CELLS = 100_000_000

_EXTENT = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,9})"')


def sheet_table(stream: IO[bytes], name: str, wanted: Wanted) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with stream:
            _check_size(stream, name)
            with CalamineWorkbook.from_filelike(stream) as book:
                return _choose_sheet(book, name, wanted)
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise NimbertError(f"{name} cannot be read as a spreadsheet: {error}") from error


def _check_size(stream: IO[bytes], name: str) -> None:
    """calamine holds a sheet whole, empty cells included, and ends the process if it does not fit."""
    if zipfile.is_zipfile(stream):
        packed = stream.seek(0, io.SEEK_END)
        with zipfile.ZipFile(stream) as archive:
            check_unpacked_size(
                name, packed=packed, unpacked=sum(part.file_size for part in archive.infolist())
            )
            for path in archive.namelist():
                with archive.open(path) as part:
                    extent = _EXTENT.search(part.read(4096))
                if extent and _column_number(extent[1]) * int(extent[2]) > MAX_CELLS:
                    corner = (extent[1] + extent[2]).decode()
                    raise NimbertError(
                        f"{name} has a sheet that reaches to {corner}, over {MAX_CELLS:,} cells"
                    )
    stream.seek(0)


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: number * 26 + letter - ord("A") + 1, letters, 0)


def _choose_sheet(book: CalamineWorkbook, name: str, wanted: Wanted) -> Table:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    def read(title: str) -> Table:
        where = name if len(book.sheet_names) == 1 else f"{name} (sheet {quoted(title)})"
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        return grid_table(where, _rows(sheet.to_python(skip_empty_area=False)), wanted)

    titles = listed([quoted(title) for title in book.sheet_names])
    if wanted.sheet is not None:
        numbered = {str(number): title for number, title in enumerate(book.sheet_names, 1)}
        title = (numbered | {fold(title): title for title in book.sheet_names}).get(fold(wanted.sheet))
        if title is None:
            raise NimbertError(f"{name} has no sheet {quoted(wanted.sheet)}; its sheets are {titles}")
        return read(title)
    shown = [
        read(sheet.name)
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    filled = [table for table in shown if table.sample]
    likely = [table for table in filled if known_headers(table.columns, wanted)] or filled
    if len(likely) > 1:
        raise NimbertError(
            f"{name} has several sheets: choose one of {titles} with --sheet or, "
            "for --dev or --unlabelled, save it as a file of its own"
        )
    return likely[0] if likely else Table(name, ())


def _rows(grid: list[list[Any]]) -> Iterator[Row]:
    for number, cells in enumerate(grid, 1):
        # A spreadsheet stores every number as a float, but the user typed 3, not 3.0.
        yield number, [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
