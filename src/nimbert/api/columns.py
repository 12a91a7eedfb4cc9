"""Between the options that name columns and what the data layer takes and gives."""

from collections.abc import Sequence
from pathlib import Path

from nimbert.checkpoints import folders
from nimbert.checkpoints.vocabulary import read_tokenizer
from nimbert.data import Columns, Source, records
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
