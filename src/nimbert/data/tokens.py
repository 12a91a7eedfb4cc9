"""Tagged tokens as a text with spans, and the tables that hold them as lists or as a row each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from nimbert.data import names, schemes
from nimbert.data.profile import Profile
from nimbert.data.table import Columns, Record, Table, Wanted, cell_text, is_blank, quoted, row_error
from nimbert.data.values import structured

ENTITIES = "entities"
_NUMBERING = names.SENTENCES | names.IDS | {"no", "num", "number"}
_UNSPACED = re.compile(r"[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")


def read_tags(first_rows: Mapping[str, int], name: str) -> dict[str, schemes.Meaning]:
    """The meaning of each tag in a file. Among prefixed tags, one without is a slip."""
    meanings = schemes.meanings(first_rows)
    inside = [tag for tag, meaning in meanings.items() if meaning.label]
    strays = [tag for tag in inside if not schemes.has_prefix(tag)]
    if 0 < len(strays) < len(inside) / 2:
        raise row_error(name, first_rows[strays[0]], f"the tag {quoted(strays[0])} lacks a prefix such as B-")
    return meanings


def as_text(
    tokens: Sequence[str], tags: Sequence[schemes.Meaning] = (), glued: Sequence[bool] = ()
) -> tuple[str, list[dict[str, Any]]]:
    """Chinese gets no spaces, even between the digits of a file with a character on each line."""
    by_character = all(len(token) == 1 for token in tokens) and any(map(_UNSPACED.match, tokens))
    parts, starts, length = [], [], 0
    for index, token in enumerate(tokens):
        edges = tokens[index - 1][-1:] + token[:1]
        spaced = index and not (by_character or _UNSPACED.search(edges))
        gap = " " if spaced and (not glued or not glued[index - 1] or edges.isalnum()) else ""
        parts += [gap, token]
        starts.append(length + len(gap))
        length = starts[-1] + len(token)
    text = "".join(parts)
    spans = ((starts[a], starts[b] + len(tokens[b]), label) for a, b, label in schemes.chunks(tags))
    return text, [{"start": a, "end": b, "text": text[a:b], "label": label} for a, b, label in spans]


def tokens_table(table: Table, wanted: Wanted) -> Table | None:
    """None unless the table has tokens, and the user has not named another text or label."""
    tokens = next((name for name in table.columns if names.key(name) in names.TOKENS), None)
    if tokens is None or any(table.column(name) != tokens for name in wanted.asked.text):
        return None
    if wanted.asked.label:
        tags = table.column(wanted.asked.label)
    else:
        by_key = {names.key(name): name for name in table.columns}
        keys = (names.key(wanted.remembered.label or ""), *names.TAGS)
        tags = next((by_key[key] for key in keys if key in by_key), None)
    first, marks = (structured(table.sample[0].get(name or "")) for name in (tokens, tags))
    if not isinstance(first, list):
        column = [cell_text(cells.get(tags or "")).strip() for cells in table.sample]
        plain = _lacks_prose(table) if wanted.task == "tag" else numbers_sentences(table)
        return _rows_table(table, tokens, tags) if tags and (plain or schemes.look_prefixed(column)) else None
    if not all(isinstance(token, str) for token in first):
        return None
    if not wanted.labelled:
        return None if "text" in table.columns else _lists_table(table, tokens, None)
    return _lists_table(table, tokens, tags) if isinstance(marks, list) else None


def numbers_sentences(table: Table) -> bool:
    """Without that, words with tags such as NOUN are as likely texts with classes."""
    if (counter := _counter(table)) is None or not set(names.words(counter)) <= _NUMBERING:
        return False
    numbers = filter(None, (names.fold_label(cell_text(cells.get(counter))) for cells in table.sample))
    runs = [number for number, _ in groupby(numbers)]
    return 1 < len(runs) == len(set(runs)) < 0.7 * len(table.sample) and _lacks_prose(table)


def _counter(table: Table) -> str | None:
    return next((name for name in table.columns if names.SENTENCES & set(names.words(name))), None)


def _lacks_prose(table: Table) -> bool:
    return not any(Profile.of(table, name, frozenset()).is_prose for name in table.columns)


def _lists_table(table: Table, tokens: str, tags: str | None) -> Table:
    """For rows such as `{"tokens": ["Hi", "Ann"], "ner_tags": ["O", "B-PER"]}`."""
    rows, first_rows = [], dict[str, int]()
    for number, cells in table.records:
        words, marks = structured(cells.get(tokens)) or [], structured(cells.get(tags)) or [] if tags else []
        if not (isinstance(words, list) and isinstance(marks, list)) or (tags and len(words) != len(marks)):
            raise row_error(table.name, number, "expected a list of tokens, and as many tags")
        for mark in marks:
            if not isinstance(mark, str):
                raise row_error(
                    table.name, number, "the tags must be names such as B-PER, not numbers or spans"
                )
            first_rows.setdefault(mark, number)
        rows.append((number, cells, list(map(cell_text, words)), marks))
    meanings = read_tags(first_rows, table.name)

    def records() -> Iterator[Record]:
        for number, cells, words, marks in rows:
            text, spans = as_text(words, [meanings[mark] for mark in marks])
            yield number, cells | {"text": text} | ({tags: spans} if tags and words else {})

    return Table(table.name, records(), layout=("tag", Columns(("text",), label=tags)))


def _rows_table(table: Table, tokens: str, tags: str) -> Table:
    """A sentence ends at an empty row, or where the column that numbers sentences changes."""
    counter = _counter(table)
    sentences: list[list[Record]] = []
    first_rows: dict[str, int] = {}
    previous, current = -1, ""
    for number, cells in table.records:
        if is_blank(cells.values()):
            continue
        sentence = names.fold_label(cell_text(cells.get(counter or ""))) or current
        if sentence != current or not sentences or (number != previous + 1 and not counter):
            sentences.append([])
        sentences[-1].append((number, cells))
        first_rows.setdefault(cell_text(cells.get(tags)).strip(), number)
        previous, current = number, sentence
    meanings = read_tags(first_rows, table.name)

    def record(rows: list[Record]) -> Record:
        words, marks = ([cell_text(cells.get(name)).strip() for _, cells in rows] for name in (tokens, tags))
        text, spans = as_text(words, [meanings[mark] for mark in marks])
        others = {name: cell for name, cell in rows[0][1].items() if name != tokens}
        return rows[0][0], others | {"text": text, tags: spans}

    return Table(table.name, map(record, sentences), layout=("tag", Columns(("text",), label=tags)))
