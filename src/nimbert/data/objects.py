"""Data that is already in Python: DataFrames, Datasets, dicts of columns and lists."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from nimbert.data.grid import column_names
from nimbert.data.table import Record, Table, quoted, row_error
from nimbert.errors import NimbertError


def object_table(source: Any) -> Table:
    # Told apart by their methods, since importing pandas or datasets takes seconds.
    if hasattr(source, "itertuples"):
        return items_table("the DataFrame", enumerate(_frame_rows(source), 1))
    if hasattr(source, "features") and hasattr(source, "with_format"):
        return items_table("the Dataset", enumerate(_dataset_rows(source), 1))
    if isinstance(source, Mapping):
        articles = source.get("data")
        if isinstance(articles, list) and articles and isinstance(articles[0], Mapping):  # as in SQuAD
            return items_table("the data", enumerate(articles, 1))
        return columns_table("the data", source)
    if isinstance(source, bytes) or not isinstance(source, Iterable):
        raise NimbertError(f"cannot read rows from {type(source).__name__}: pass a path, a table or a list")
    return items_table("the data", enumerate(_unboxed(source), 1))


def columns_table(name: str, columns: Mapping[Any, Any]) -> Table:
    for header, values in columns.items():
        if hasattr(values, "features"):
            raise NimbertError(f"{name} holds several splits: pass one, such as data[{header!r}]")
        if isinstance(values, str) or not hasattr(values, "__len__"):
            raise NimbertError(f"{name}: column {quoted(str(header))} should be a list with a value per row")
    if len({len(values) for values in columns.values()}) > 1:
        lengths = ", ".join(
            f"{quoted(str(header))} has {len(values):,}" for header, values in columns.items()
        )
        raise NimbertError(f"{name}: the columns differ in length: {lengths}")
    rows = (
        dict(zip(columns, cells, strict=True)) for cells in zip(*map(_unboxed, columns.values()), strict=True)
    )
    return items_table(name, enumerate(rows, 1))


def items_table(name: str, items: Iterable[tuple[int, Any]]) -> Table:
    """A table of numbered dicts, tuples or strings."""
    table = Table(name, _records(name, items))
    table.implicit = table.columns == ["text"]
    return table


def _records(name: str, items: Iterable[tuple[int, Any]]) -> Iterator[Record]:
    named: bool | None = None
    for number, item in items:
        has_names = isinstance(item, dict | Mapping)
        if named is None:
            named = has_names
        if has_names != named:
            raise row_error(
                name, number, f"{quoted(str(item))} is not of the same kind as the rows before it"
            )
        if has_names:
            yield number, {str(header): cell for header, cell in item.items()}
        elif isinstance(item, list | tuple):
            headers = getattr(item, "_fields", None) or map(str, range(1, len(item) + 1))
            yield number, dict(zip(headers, item, strict=True))
        else:
            yield number, {"text": item}


def _unboxed(values: Any) -> Any:
    """A Series or an array as a list of Python's own values."""
    if hasattr(values, "notna"):
        values = _with_none(values)
    return values.tolist() if hasattr(values, "tolist") else values


def _with_none(values: Any) -> Any:
    """pandas has several marks for a missing value."""
    return values.astype(object).where(values.notna(), None)


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    unnamed = list(frame.columns) == list(range(len(frame.columns)))
    headers = column_names("" if unnamed else str(header) for header in frame.columns)
    for cells in _with_none(frame).itertuples(index=False, name=None):
        yield dict(zip(headers, cells, strict=True))


def _dataset_rows(dataset: Any) -> Iterator[dict[str, Any]]:
    features = dataset.features or {}
    classes = {header: feature.names for header, feature in features.items() if hasattr(feature, "int2str")}
    inner = {header: getattr(feature, "feature", None) for header, feature in features.items()}
    lists = {
        header: feature.names for header, feature in inner.items() if feature and hasattr(feature, "int2str")
    }
    for row in dataset.with_format(None):
        for header, labels in lists.items():
            row[header] = row[header] and [labels[number] for number in row[header]]
        for header, labels in classes.items():
            # Test splits mark their withheld labels with -1.
            row[header] = labels[row[header]] if row[header] is not None and row[header] >= 0 else None
        yield row
