"""Between the options that name columns and what the data layer takes and gives."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nimbert.checkpoints import folders
from nimbert.checkpoints.vocabulary import read_tokenizer
from nimbert.data import Columns, Examples, Source, read_examples, records
from nimbert.data.aligned import side_by_side
from nimbert.errors import NimbertError
from nimbert.runtime.model import Model
from nimbert.tasks.classify import Classify
from nimbert.tasks.multilabel import Multilabel
from nimbert.tasks.task import Task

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


def from_records(data: Source, model: object) -> Source:
    """A TFRecord file's ids are those of the model's vocabulary."""
    if not records.is_named_so(data):
        return data
    if model is None:
        raise NimbertError(
            f"{data} holds token ids: name the model whose vocabulary they are from with --model"
        )
    vocabulary, _ = read_tokenizer(folders.encoder_folder(folders.locate(str(model))))

    def spell(ids: list[int]) -> str:
        return " ".join(str(vocabulary.id_to_token(token)) for token in ids).replace(" ##", "")

    return records.classification_table(Path(str(data)).expanduser(), vocabulary.get_vocab_size(), spell)


def column_names(columns: Column | Sequence[Column] | None) -> tuple[str, ...]:
    return tuple(map(str, [columns] if isinstance(columns, str | int) else columns or []))


def read_for(
    model: Model,
    task: Task,
    data: Source,
    asked: Columns,
    sheet: str | None,
    *,
    labelled: bool,
    remembered: Columns | None = None,
) -> Examples:
    """`remembered` takes the place of the columns that the model was trained with."""
    own = remembered_columns(model) if task.name == model.checkpoint.settings.get("task") else None
    return read_examples(
        data,
        asked,
        labelled=labelled,
        remembered=remembered or own,
        pairs=model.runner.takes_pairs(task),
        known_labels=task.classes if isinstance(task, Classify | Multilabel) else (),
        sheet=sheet,
        task=task.name,
    )


def remembered_columns(model: Model) -> Columns | None:
    saved = model.checkpoint.settings.get("columns")
    return saved and replace(
        asked_columns(*map(saved.get, ("text", "pair", "label"))), conll=saved.get("conll", False)
    )
