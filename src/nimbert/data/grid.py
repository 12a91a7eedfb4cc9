"""Rows of cells, from a sheet or a separated file: find the header, if there is one, and name the cells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count, islice, zip_longest
from statistics import mode

from nimbert.data import names
from nimbert.data.table import (
    MAX_COLUMNS,
    SAMPLE_ROWS,
    Record,
    Row,
    Table,
    Wanted,
    cell_text,
    check_width,
    counted,
    is_blank,
    log,
    row_error,
)

MAX_TITLE_ROWS = 20

# What people put for a missing or doubtful value, and nobody for a header.
_NO_VALUE = re.compile(r"n/?a|nan|null|none|unknown|-?inf(inity)?|#\S+|[-?]+|.* [\d.,]+", re.IGNORECASE)


def grid_table(name: str, rows: Iterable[Row], wanted: Wanted, *, separator: str | None = None) -> Table:
    stream = without_blank_tail(rows)
    first = list(islice(stream, SAMPLE_ROWS))
    check_width(name, max((len(cells) for _, cells in first), default=0))
    sample = [[cell_text(cell).strip() for cell in cells] for _, cells in first]
    header = _find_header(sample, wanted)
    if header is None:
        start, headers = 0, [""] * mode([len(cells) for cells in sample if any(cells)] or [0])
    else:
        start, headers = header + 1, sample[header]
        if any(map(any, sample[:header])):
            _refuse_data_above(name, first, sample, header)
            titles = counted(sum(map(any, sample[:header])), "row")
            log.info("%s: skipped %s of titles above the header in row %d", name, titles, first[header][0])
        elif not known_headers(headers, wanted):
            log.info("%s: took row %d as the header", name, first[header][0])
    # Separators at the end of every line make no columns.
    headers = headers[: max((max(compress(count(1), cells), default=0) for cells in sample), default=0)]
    # A surplus cell is mostly a separator inside a text, which shifts the columns after it.
    # Only headerless tab-separated files are commonly ragged on purpose.
    ragged = separator is None or (separator == "\t" and header is None)
    body: Iterable[Row] = chain(first[start:], stream)
    if header is not None and len(headers) > 1:
        body = _without_repeats(name, first[header][1], body)
    return Table(name, _records(name, column_names(headers), body, None if ragged else separator))


def column_names(headers: Iterable[str]) -> list[str]:
    """Distinct names: a column without a header goes by its number."""
    taken: dict[str, None] = {}
    for number, header in enumerate(headers, 1):
        stem = header or str(number)
        choices = chain([stem], (f"{stem}_{copy}" for copy in count(2)))
        taken[next(choice for choice in choices if choice not in taken)] = None
    return list(taken)


def without_blank_tail(rows: Iterable[Row]) -> Iterator[Row]:
    blanks: list[Row] = []
    for row in rows:
        if is_blank(row[1]):
            blanks.append(row)
            continue
        if blanks:
            yield from blanks
            blanks.clear()
        yield row


def known_headers(cells: Iterable[str], wanted: Wanted) -> int:
    """How many of these cells are common headers, or ones that the user or the model named."""
    named = _named(wanted)
    keys = [names.key(cell) for cell in islice(cells, MAX_COLUMNS) if 0 < len(cell) < 300]
    named.update(names.find_pair(keys, names.HEADER_PAIRS) or ())
    return sum(key in names.HEADERS or key in named for key in keys)


def _named(wanted: Wanted) -> set[str]:
    return {
        names.key(name) for name in wanted.asked.names() + wanted.remembered.names() if not name.isdigit()
    }


def _refuse_data_above(name: str, rows: list[Row], sample: list[list[str]], header: int) -> None:
    """A title may fill a row, as in `Exported,2 May`, but does not share the values of the rows below."""
    full = [
        index for index in range(header) if sum(map(bool, sample[index])) >= sum(map(bool, sample[header]))
    ]
    for index in full:
        alike = (
            cell in values or all(map(names.NUMBER.fullmatch, [cell, *values]))
            for cell, values in _columns(sample[index], sample[header + 1 :])
            if values
        )
        if any(alike) or (len(full) > 2 and header - 1 in full):
            problem = (
                f"this looks like data, yet the header is in row {rows[header][0]}: move that to the top"
            )
            raise row_error(name, rows[index][0], problem)


def _without_repeats(name: str, header: Sequence[object], rows: Iterable[Row]) -> Iterator[Row]:
    """Files that were joined end to end each bring their header."""
    for row in rows:
        if row[1] == header:
            log.info("%s: skipped row %d, which repeats the header", name, row[0])
        else:
            yield row


def _find_header(sample: list[list[str]], wanted: Wanted) -> int | None:
    filled = [sum(map(bool, cells)) for cells in sample]
    known = [known_headers(cells, wanted) for cells in sample[: MAX_TITLE_ROWS + 1]]
    for index in sorted(range(len(known)), key=lambda index: (-known[index], -filled[index])):
        # Below other rows, one familiar word is not enough: those rows must not look like data.
        under_titles = max(filled[:index], default=0) < filled[index]
        set_apart = filled[index] > 1 and not filled[index - 1]
        if not known[index] or not (known[index] > 1 or under_titles or set_apart):
            continue
        if not _looks_like_data(sample[index], sample[index + 1 :], wanted):
            return index
    usual = mode([width for width in filled if width] or [0])
    index = next((index for index, width in enumerate(filled) if width >= min(usual, 2)), 0)
    if usual and index <= MAX_TITLE_ROWS and _stands_out(sample[index], sample[index + 1 :], wanted):
        return index
    return None


def _columns(top: Sequence[str], below: list[list[str]]) -> Iterator[tuple[str, list[str]]]:
    for index, cell in enumerate(top):
        if cell:
            yield cell, [row[index] for row in below if index < len(row) and row[index] and row != top]


def _looks_like_data(top: list[str], below: list[list[str]], wanted: Wanted) -> bool:
    """`question` is a header unless it is one of the labels, as in `Why not?,question`."""
    if known_headers(top, wanted) == sum(map(bool, top)):
        return False
    belongs, unlikely_texts = False, _named(wanted).union(names.TEXTS[0], names.BODIES, names.IDS)
    for cell, values in _columns(top, below):
        if cell in values or _is_among_labels(cell, values, wanted):
            belongs = True
        elif len(set(values)) > max(2, 0.7 * len(values)) and names.key(cell) in unlikely_texts:
            return False  # as in `Message,Spam`
    return belongs


def _is_among_labels(cell: str, values: list[str], wanted: Wanted) -> bool:
    """Over other values, such as 0 and 1, a label's name is a header."""
    return names.fold_label(cell) in wanted.labels and (
        not values or not wanted.labels.isdisjoint(map(names.fold_label, values))
    )


def _stands_out(top: list[str], below: list[list[str]], wanted: Wanted) -> bool:
    """Whether a row of unfamiliar words differs in kind from the rows under it."""
    if _looks_like_data(top, below, wanted) or any(map(names.NUMBER.fullmatch, top)):
        return False
    terse = all(len(cell.encode()) <= 30 and not cell.endswith(tuple(".?!。？！")) for cell in top)
    several = sum(map(bool, top)) > 1
    for cell, values in _columns(top, below):
        if not values or _NO_VALUE.fullmatch(cell):
            continue
        over_numbers = all(map(names.NUMBER.fullmatch, values))
        over_known_labels = terse and all(names.fold_label(value) in wanted.labels for value in values)
        # The more often labels repeat, the less likely that the top one is a class of its own.
        over_classes = several and len(values) >= len(set(values)) * (2 if terse else 20)
        one_word = terse and cell.isidentifier() and cell.isascii() and (several or "_" in cell)
        over_sentences = one_word and sum(" " in value for value in values) > max(1, 0.9 * len(values))
        if over_numbers or over_known_labels or over_classes or over_sentences:
            return True
    return False


def _records(name: str, columns: list[str], rows: Iterable[Row], separator: str | None) -> Iterator[Record]:
    """Name each row's cells. A surplus cell is an error that blames `separator`, or else is kept."""
    width, warned = len(columns), False
    for number, cells in rows:
        if len(cells) == width:
            yield number, dict(zip(columns, cells))  # noqa: B905 (lengths checked above; `strict` is slow)
        elif len(cells) < 2 <= width and is_blank(cells):
            continue  # an empty line between rows is not a row
        elif is_blank(cells[width:]):
            yield number, dict(zip_longest(columns, cells[:width], fillvalue=""))
        elif separator:
            problem = f"{len(cells)} cells where {width} are expected"
            raise row_error(name, number, f"{problem}: put texts that contain {separator!r} in double quotes")
        else:
            if not warned:
                log.warning("%s: some rows have more than %d cells, first row %d", name, width, number)
                warned = True
            yield number, dict(zip(column_names(columns + [""] * (len(cells) - width)), cells, strict=True))
