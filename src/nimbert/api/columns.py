"""Between the options that name columns and what the data layer takes and gives."""

from collections.abc import Sequence

from nimbert.data import Columns, Example
from nimbert.text.tokenizer import Text

Column = str | int  # a header, or a number from 1


def asked_columns(
    text: Column | Sequence[Column] | None,
    pair: Column | None,
    label: Column | None = None,
    group: Column | None = None,
) -> Columns:
    texts = [text] if isinstance(text, str | int) else text or []
    return Columns(
        tuple(map(str, texts)), *(None if column is None else str(column) for column in (pair, label, group))
    )


def text_of(example: Example) -> Text:
    return example.text if example.pair is None else (example.text, example.pair)
