"""A text with two entities marked `<e1>` and `<e2>`, from the layouts that say which they are."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from nimbert.data import names
from nimbert.data.files import TextFile
from nimbert.data.spans import Span, copies, mention, mentions, placed
from nimbert.data.table import Columns, Record, Table, cell_text, quoted, row_error
from nimbert.data.values import structured

MARK = re.compile(r"</?e[12]>", re.IGNORECASE)
_SEMEVAL_SENTENCE = re.compile(r'\s*(\d+)\s+"(.*<e[12]>.*)"\s*', re.IGNORECASE)
_PLAIN = ("relate", Columns(("text",), label="label"))


def is_marked(text: str) -> bool:
    """Whether it has each mark once, around two separate entities."""
    marks = "".join(MARK.findall(text)).lower()
    return marks in ("<e1></e1><e2></e2>", "<e2></e2><e1></e1>")


def is_semeval(head: list[str]) -> bool:
    return bool(_SEMEVAL_SENTENCE.fullmatch(head[0]))


def semeval_table(file: TextFile) -> Table:
    """A numbered sentence in quotes, and below it perhaps a relation and a comment."""

    def records() -> Iterator[Record]:
        record: Record | None = None
        for number, line in enumerate(file.lines(), 1):
            if sentence := _SEMEVAL_SENTENCE.fullmatch(line):
                yield from [record] if record else []
                record = number, {"id": sentence[1], "text": sentence[2]}
            elif record and line.strip() and not line.lower().startswith("comment"):
                if "label" in record[1]:
                    raise row_error(file.name, number, "expected a number and a marked sentence in quotes")
                record[1]["label"] = line.strip()
        yield from [record] if record else []

    return Table(file.name, records(), layout=_PLAIN)


def doccano_table(table: Table) -> Table:
    """A row for each relation, which names two of its text's entities by id."""

    def records() -> Iterator[Record]:
        for number, cells in table.records:
            try:
                text, entities = cells["text"], {one["id"]: one for one in cells["entities"]}
                for link in cells["relations"]:
                    ends = [entities[link[end]] for end in ("from_id", "to_id")]
                    yield number, cells | {"text": _marked(text, ends), "label": link["type"]}
            except (KeyError, TypeError) as error:
                problem = "a relation needs a type, and a from_id and a to_id among the row's entities"
                raise row_error(table.name, number, problem) from error
            except ValueError as error:
                raise row_error(table.name, number, str(error)) from error

    return Table(table.name, records(), layout=_PLAIN)


def entity_columns(table: Table) -> tuple[str, ...]:
    """A column for each entity, or one that lists both, or none."""
    if found := names.find_pair(table.columns, names.ENTITY_PAIRS):
        return found
    return next(
        ((name,) for name in table.columns if len(mentions(table.sample[0].get(name)) or ()) == 2), ()
    )


def with_marks(text: str, cells: Sequence[Any]) -> str:
    """`cells` are those of `entity_columns`."""
    if not cells or not text.strip() or MARK.search(text):
        return text
    entities = structured(cells[0]) if len(cells) == 1 else cells
    if not isinstance(entities, list | tuple) or len(entities) != 2:
        raise ValueError("a relation needs exactly two entities")
    return _marked(text, entities)


def _places(text: str, cell: Any) -> list[Span]:
    """Where an entity may be: at its span, or at any copy of its text."""
    value = structured(cell)
    if isinstance(value, Mapping) and isinstance(value.get("pos"), list) and len(value["pos"]) == 2:
        value = {**value, "start": value["pos"][0], "end": value["pos"][1]}  # as OpenNRE has it
    if stated := mention(value):
        return [placed(text, stated)]
    if not (words := cell_text(value).strip()):
        raise ValueError("an entity is missing")
    if not (found := copies(text, words)):
        raise ValueError(f"the span {quoted(words)} is not in the text")
    return found


def _marked(text: str, entities: Sequence[Any]) -> str:
    for spans in product(*(_places(text, entity) for entity in entities)):
        left, right = sorted(span._replace(label=f"e{i}") for i, span in enumerate(spans, 1))
        if left.end <= right.start:
            for start, end, mark in (right, left):
                text = f"{text[:start]}<{mark}>{text[start:end]}</{mark}>{text[end:]}"
            return text
    raise ValueError("the two entities overlap")
