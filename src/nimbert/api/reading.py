"""Reading a table as a given model needs it."""

from dataclasses import replace
from pathlib import Path

from nimbert.api.columns import asked_columns
from nimbert.checkpoints import folders
from nimbert.checkpoints.vocabulary import read_tokenizer
from nimbert.data import Columns, Examples, Source, read_examples, records
from nimbert.errors import NimbertError
from nimbert.runtime.model import Model
from nimbert.tasks.classify import Classify
from nimbert.tasks.multilabel import Multilabel
from nimbert.tasks.task import Task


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
        asked_columns(*map(saved.get, ("text", "pair", "label"))),
        flags=tuple(saved.get("flags") or ()),
        conll=saved.get("conll", False),
    )
