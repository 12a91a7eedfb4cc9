"""CSV and its kin: which separator, and whether quotes are quoting or plain characters."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from nimbert.data.files import MAX_LINE, TextFile
from nimbert.data.grid import MAX_TITLE_ROWS, grid_table, known_headers
from nimbert.data.table import Row, Table, Wanted, row_error

ONE_COLUMN = "\x1f"  # a separator that text does not contain
_SEPARATORS = "\t,;|"
_SNIFFED_CHARACTERS = 1 << 14

Dialect = dict[str, Any]


def separated_table(file: TextFile, head: list[str], separator: str, wanted: Wanted) -> Table:
    rows = _rows(file, _dialect(file, head, separator))
    return grid_table(file.name, rows, wanted, separator=separator)


def find_separator(head: list[str], wanted: Wanted, *, declared: bool) -> str | None:
    """The separator of a file that starts with the lines `head`, or None if it is no table.

    Prose has commas too, so unless the file's name has `declared` it a table, the evidence must be strong.
    """
    lines = [line for line in head if line.strip()]
    needs_columns = wanted.labelled or bool(wanted.pairs or wanted.asked.names())
    trusted = declared or needs_columns
    for separator in _SEPARATORS:
        if _has_header(lines, separator, wanted, trusted=trusted):
            return separator
    if known_headers(_split(lines[:1], ONE_COLUMN)[0], wanted) and (declared or wanted.asked.text):
        return ONE_COLUMN
    tabbed = sum("\t" in line.strip() for line in lines)
    if tabbed > len(lines) * (0.5 if trusted else 0.9) and (trusted or (tabbed > 1 and wanted.task != "lm")):
        return "\t"
    if not trusted:
        return None
    sniffed = _sniff(head)
    for separator in ((sniffed and sniffed.delimiter) or "") + ",":
        rows = _split(lines, separator)
        width, agreeing = Counter(map(len, rows)).most_common(1)[0]
        if width < 2:
            continue
        if agreeing > len(rows) * (0.5 if declared else 0.9) and not _is_spaced(lines, separator):
            return separator
        if declared and (needs_columns or agreeing == len(rows) > 2):
            return ";" if _cuts_prose(rows) and ";" in lines[0] and _is_rectangular(lines, ";") else separator
    return ONE_COLUMN if declared and not wanted.labelled else None


def _has_header(lines: list[str], separator: str, wanted: Wanted, *, trusted: bool) -> bool:
    rows = _split(lines, separator)
    for index, cells in enumerate(rows[: MAX_TITLE_ROWS + 1 if trusted else 1]):
        known = known_headers(cells, wanted)
        if len(cells) < 2 or not known:
            continue
        below = rows[index + 1 :]
        if known == len(cells) and (below or trusted):
            return True
        # "Question, how do I pay?" is prose: its comma is followed by a space.
        fitting = sum(len(row) == len(cells) for row in below)
        if fitting > len(below) * (0.5 if trusted else 0.9) and not _is_spaced(
            [separator.join(cells)], separator
        ):
            return True
    return False


def _split(lines: list[str], separator: str) -> list[list[str]]:
    """A first look at the rows, forgiving of bad quotes."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(csv.reader(lines, delimiter=separator))
    return rows or [[]]


def _is_spaced(lines: list[str], separator: str) -> bool:
    text = "".join(lines)
    return text.count(separator + " ") > 0.9 * text.count(separator)


def _cuts_prose(rows: list[list[str]]) -> bool:
    """As a comma in every text does."""
    cells = [cell.strip() for row in rows for cell in row]
    return sum(" " in cell for cell in cells) > 0.75 * len(cells)


def _sniff(head: list[str]) -> Any:
    import clevercsv

    sample = "".join(head)[:_SNIFFED_CHARACTERS].replace("\0", "")
    with suppress(clevercsv.Error):
        return clevercsv.Detector().detect(sample[: sample.rfind("\n") + 1] or sample, delimiters=_SEPARATORS)
    return None


def _dialect(file: TextFile, head: list[str], separator: str) -> Dialect:
    """Settle quoting on the whole file: one stray quote far down would swallow the rows after it."""
    usual: Dialect = {"delimiter": separator, "skipinitialspace": _is_spaced(head, separator)}
    plain = usual | {"quoting": csv.QUOTE_NONE}
    if not file.has_quotes:
        return plain
    bad_row, joins_lines = _try_quoting(file, usual)
    if bad_row is None:
        # Two stray quotes can pair up by chance. Texts seldom hold tabs, so whole rows on every line show it.
        by_chance = separator == "\t" and joins_lines and _is_rectangular(file.lines(), separator)
        return plain if by_chance else usual
    sniffed = _sniff(head)
    if sniffed and sniffed.quotechar == '"' and sniffed.escapechar:
        escaped = usual | {"escapechar": sniffed.escapechar}
        if _try_quoting(file, escaped)[0] is None:
            return escaped
    if separator in ("\t", ONE_COLUMN) or _is_rectangular(file.lines(), separator):
        return plain
    raise row_error(
        file.name, bad_row, 'a quoted text is not closed properly (write a quote inside one as "")'
    )


def _try_quoting(file: TextFile, dialect: Dialect) -> tuple[int | None, bool]:
    """The first row that breaks the rules of quoting, and whether any row spans several lines."""
    reader = csv.reader((line.rstrip() for line in file.lines()), strict=True, **dialect)
    rows = last_line = 0
    try:
        for _ in reader:
            rows, last_line = rows + 1, reader.line_num
    except csv.Error:
        return last_line + 1, False
    return None, rows < last_line


def _is_rectangular(lines: Iterable[str], separator: str) -> bool:
    return len({line.count(separator) for line in lines if line.strip()}) == 1


def _rows(file: TextFile, dialect: Dialect) -> Iterator[Row]:
    reader = csv.reader(file.lines(), **dialect)
    if file.read(4).lower() == "sep=":  # Excel's note of the separator
        next(reader)
    number = reader.line_num + 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise row_error(file.name, number, str(error)) from error
