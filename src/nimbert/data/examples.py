"""From any source to a stream of examples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nimbert.data import layouts, relations
from nimbert.data.files import file_errors
from nimbert.data.names import fold_label
from nimbert.data.sources import Source, open_table
from nimbert.data.table import Columns, Table, Wanted, cell_text, counted, is_blank, log, quoted, row_error
from nimbert.data.values import structured
from nimbert.errors import NimbertError

_UNSET = Columns()
NO_LABEL = "the label is missing: add one or remove the row"
_STRUCTURED = ("multilabel", "tag", "answer", "seq2seq")  # their labels may be several values, or none


class Example(NamedTuple):
    text: str
    pair: str | None
    label: Any
    """Its cell, until `annotated` has read that for the task."""
    group: str | None
    cells: dict[str, Any]
    """Every input column, for predictions to carry through."""
    row: int
    """The row or line number by which a user would find it."""

    @property
    def input(self) -> str | tuple[str, str]:
        return self.text if self.pair is None else (self.text, self.pair)


class Examples:
    """A table's rows in order, read as they are needed. It can be iterated once."""

    def __init__(self, table: Table, task: str, columns: Columns, wanted: Wanted, *, labelled: bool) -> None:
        self.name, self.implicit = table.name, table.implicit
        self.task, self.known_labels = task, wanted.labels
        self.columns = columns
        self.headers = table.columns
        self._records = table.records
        self._labelled = labelled
        self.presumed = wanted.task is None and task == "classify"  # its labels may yet prove to be lists
        self._entities = relations.entity_columns(table) if task == "relate" and table.columns else ()

    def __iter__(self) -> Iterator[Example]:
        with file_errors():
            empty = first_empty = 0
            for example in self._with_labels() if self._labelled else self._all():
                if not example.text or example.text.isspace():
                    empty, first_empty = empty + 1, first_empty or example.row
                yield example
        if empty:
            log.warning(
                "%s: %s with an empty text, first row %d", self.name, counted(empty, "row"), first_empty
            )

    def _all(self) -> Iterator[Example]:
        columns, read = self.columns, self._read
        label_column, as_it_is = columns.label if self._labelled else None, self.task in _STRUCTURED
        for row, cells in self._records:
            if len(columns.text) == 1:
                text = read(cells, columns.text[0], row)
            else:
                text = "\n".join(part for name in columns.text if (part := read(cells, name, row)).strip())
            pair = None if columns.pair is None else read(cells, columns.pair, row)
            if self._entities:
                text = self._marked(text, cells, row)
            label = label_column and cells.get(label_column)
            if label_column and not (as_it_is or (self.presumed and _is_a_set(label))):
                label = read(cells, label_column, row)
            group = None if columns.group is None else cell_text(cells.get(columns.group)).strip() or None
            yield Example(text, pair, label, group, cells, row)

    def _with_labels(self) -> Iterator[Example]:
        needed = self.columns.label is not None and self.task not in _STRUCTURED and not self.presumed
        for example in self._all():
            if not needed or not example.label or example.label.isspace():
                if is_blank(example.cells.values()):
                    continue
                if needed:
                    raise row_error(self.name, example.row, NO_LABEL)
            yield example

    def _marked(self, text: str, cells: dict[str, Any], row: int) -> str:
        try:
            return relations.with_marks(text, [cells.get(column) for column in self._entities])
        except ValueError as error:
            raise row_error(self.name, row, str(error)) from error

    def _read(self, cells: dict[str, Any], column: str, row: int) -> str:
        value = cells.get(column)
        if type(value) is str:
            return value
        sentences = isinstance(value, list | tuple) and all(isinstance(one, str) for one in value)
        if sentences and self.task in ("lm", "seq2seq"):
            return " ".join(map(str.strip, value or ()))
        if isinstance(value, list | tuple) and len(value) < 2:
            value = value[0] if value else None
        if isinstance(value, list | tuple | dict | set):
            raise row_error(self.name, row, f"{quoted(column)} holds several values where one is expected")
        return cell_text(value)


def read_examples(
    source: Source,
    asked: Columns = _UNSET,
    *,
    labelled: bool,
    remembered: Columns | None = None,
    pairs: bool | None = None,
    known_labels: Sequence[str] = (),
    sheet: str | None = None,
    task: str | None = "classify",
) -> Examples:
    """Open `source` and settle its columns.

    Args:
        source: A path, "-" for standard input, or data in Python.
        asked: The columns that the user named. The others are worked out.
        labelled: Whether every row must have a label. If not, every row is kept, empty ones too.
        remembered: The columns that the model was trained with, used where this table has them.
        pairs: Whether the model takes pairs of texts; None leaves it to the table.
        known_labels: The model's labels, which help to find the header and the label column.
        sheet: A spreadsheet's sheet, by name or by number from 1.
        task: What the rows are for; None leaves it to the table.
    """
    labels = frozenset(map(fold_label, known_labels))
    wanted = Wanted(asked, remembered or _UNSET, labelled and task != "lm", pairs, labels, sheet, task)
    with file_errors():
        table = layouts.flattened(open_table(source, wanted), wanted)
    if table.columns:
        return Examples(
            table, *layouts.settle(table, replace(wanted, labelled=labelled)), wanted, labelled=labelled
        )
    if labelled or table.sample:
        raise NimbertError(f"{table.name} has no rows")
    return Examples(table, task or "classify", Columns(("text",)), wanted, labelled=False)


def _is_a_set(cell: Any) -> bool:
    return (
        not isinstance(cell, str)
        and isinstance(value := structured(cell), list | tuple | set)
        and len(value) != 1
    )
