"""Between the options that name columns and what the data layer takes and gives."""

from collections.abc import Sequence

from nimbert.data import Columns, Source
from nimbert.data.aligned import side_by_side
from nimbert.errors import NimbertError

Column = str | int  # a header, or a number from 1


def asked_columns(
    text: Column | Sequence[Column] | None,
    pair: Column | None,
    label: Column | Sequence[Column] | None = None,
    group: Column | None = None,
) -> Columns:
    """Several columns of labels each say whether a row has one of them."""
    labels = column_names(label)
    second, only, tie = (
        next(iter(column_names(one)), None) for one in (pair, labels if len(labels) == 1 else None, group)
    )
    return Columns(column_names(text), second, only, tie, labels if len(labels) > 1 else ())


def with_targets(
    data: Source, targets: Source | None, task: str | None, asked: Columns, sheet: str | None
) -> Source:
    """Sources and targets may be in a file each."""
    if targets is None:
        return data
    if task not in (None, "seq2seq"):
        raise NimbertError(f"a file of targets is for seq2seq, and the task is {task}")
    return side_by_side(data, targets, asked, sheet)


def dev_with_targets(
    dev: Source | None, targets: Source | None, task: str | None, asked: Columns
) -> Source | None:
    if dev is None and targets is not None:
        raise NimbertError("--dev-targets needs the sources that go with them, as --dev")
    return None if dev is None else with_targets(dev, targets, task, asked, None)


def column_names(columns: Column | Sequence[Column] | None) -> tuple[str, ...]:
    return tuple(map(str, [columns] if isinstance(columns, str | int) else columns or []))
