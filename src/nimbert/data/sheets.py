"""Spreadsheets."""

import io
import zipfile
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

from nimbert.data.files import check_unpacked_size
from nimbert.data.grid import grid_table, known_headers
from nimbert.data.names import fold
from nimbert.data.table import Row, Table, Wanted, listed, quoted
from nimbert.errors import NimbertError

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # xlsx and ods; xls


def sheet_table(stream: IO[bytes], name: str, wanted: Wanted) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with stream:
            _check_size(stream, name)
            with CalamineWorkbook.from_filelike(stream) as book:
                return _choose_sheet(book, name, wanted)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise NimbertError(f"{name} cannot be read as a spreadsheet: {error}") from error


def _check_size(stream: IO[bytes], name: str) -> None:
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
        check_unpacked_size(name, packed=stream.seek(0, io.SEEK_END), unpacked=unpacked)
    stream.seek(0)


def _choose_sheet(book: "CalamineWorkbook", name: str, wanted: Wanted) -> Table:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    def read(title: str) -> Table:
        where = name if len(book.sheet_names) == 1 else f"{name} (sheet {quoted(title)})"
        return grid_table(
            where, _rows(book.get_sheet_by_name(title).to_python(skip_empty_area=False)), wanted
        )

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
        raise NimbertError(f"{name} has several sheets: choose one of {titles} with --sheet")
    return likely[0] if likely else Table(name, ())


def _rows(grid: list[list[Any]]) -> Iterator[Row]:
    for number, cells in enumerate(grid, 1):
        # A spreadsheet stores every number as a float, but the user typed 3, not 3.0.
        yield number, [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in cells]
