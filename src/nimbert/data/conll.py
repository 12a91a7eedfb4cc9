"""A token per line with its tags in columns, or lists of tokens and tags: as texts with spans."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Any

from nimbert.data import names, schemes
from nimbert.data.files import TextFile
from nimbert.data.table import Columns, Record, Table, Wanted, cell_text, quoted, row_error
from nimbert.data.values import structured
from nimbert.errors import NimbertError

ENTITIES = "entities"
_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COMMENT = re.compile(r"-DOCSTART-|# ?\S.*=|# (newdoc|newpar|id )")
_FIELDS = re.compile(r"[ \t]+")
_UNSPACED = re.compile(r"[\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]")
_NUMBERED_CHARACTER = re.compile(r"\S\d+")

Line = tuple[int, list[str]]


def is_conll(head: list[str], wanted: Wanted) -> bool:
    """Single words with a class each look much the same, but do not come in sentences."""
    sentences = [[fields for _, fields in lines] for lines in _sentences(head)]
    rows = list(chain.from_iterable(sentences))
    width, agreeing = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
    if width < 2 or agreeing < 0.9 * len(rows) or any(" " in row[0] for row in rows[1:]):
        return False
    if _is_conllu(rows[0]):
        return True
    tags = [row[-1] for row in rows[_is_header(rows[0]) :]]
    marked = sum(map(schemes.has_prefix, tags))
    if (marked or wanted.task) and marked + sum(tag in ("O", "o") for tag in tags) > 0.9 * len(tags):
        return True
    recurring = len(set(tags)) < len(tags) / 2
    if wanted.task and wanted.labelled:
        return recurring or len(sentences) > 1
    punctuated = sum(not any(map(str.isalnum, lines[-1][0])) for lines in sentences)
    return recurring and len(rows) > 2 * len(sentences) and punctuated >= max(3, len(sentences) / 4)


def conll_table(file: TextFile, head: list[str], wanted: Wanted) -> Table:
    rows = [fields for lines in _sentences(head) for _, fields in lines]
    conllu, width = _is_conllu(rows[0]), Counter(map(len, rows)).most_common(1)[0][0]
    titled = _is_header(rows[0])
    headers = _CONLLU if conllu else [names.fold(cell) for cell in rows[0]] if titled else ()
    places = {str(i + 1): i for i in range(width)} | {header: i for i, header in enumerate(headers)}
    for asked in wanted.asked.names():
        if names.fold(asked) not in places:
            raise NimbertError(f"{file.name} has no column {quoted(asked)}: it has {', '.join(places)}")
    numbered = width > 2 and not headers and all(row[0].isdigit() for row in rows)
    token = places[names.fold(wanted.asked.text[0])] if wanted.asked.text else int(conllu or numbered)
    # A model remembers a column by the name that it has here.
    named = names.fold(
        wanted.asked.label or (wanted.remembered.label if wanted.remembered.conll else "") or ""
    )
    tag = places.get(named, _CONLLU.index("upos") if conllu else width - 1)
    column = named if named in places else ENTITIES

    def sentences() -> Iterator[list[Line]]:
        for lines in _sentences(file.lines(), skip=int(titled)):
            for number, fields in lines:
                if len(fields) != width:
                    raise row_error(file.name, number, f"{len(fields)} columns where {width} are expected")
            # CoNLL-U also lists contractions (3-4) and words left unsaid (8.1).
            if words := [line for line in lines if not conllu or line[1][0].isdigit()]:
                yield words

    meanings = schemes.meanings({fields[tag] for lines in sentences() for _, fields in lines})
    # Weibo's corpus follows each character with its place in the word.
    trimmed = all(_NUMBERED_CHARACTER.fullmatch(row[token]) for row in rows if len(row) > token)

    def record(lines: list[Line]) -> Record:
        tokens = [fields[token][: 1 if trimmed else None] for _, fields in lines]
        glued = ["SpaceAfter=No" in fields[-1] for _, fields in lines]
        text, spans = _as_text(tokens, [meanings[fields[tag]] for _, fields in lines], glued)
        return lines[0][0], {"text": text, column: spans}

    columns = Columns(("text",), label=column, conll=True)
    return Table(file.name, map(record, sentences()), layout=("tag", columns))


def token_lists_table(table: Table, wanted: Wanted) -> Table | None:
    """For rows such as `{"tokens": ["Hi", "Ann"], "ner_tags": ["O", "B-PER"]}`."""
    lists = [name for name in table.columns if isinstance(structured(table.sample[0].get(name)), list)]
    tokens = next((name for name in lists if names.key(name) in names.TOKENS), None)
    asked = [names.key(name) for name in (wanted.asked.label, wanted.remembered.label) if name]
    by_key = {names.key(name): name for name in lists}
    tags = next((by_key[key] for key in (*asked, *names.TAGS) if key in by_key), None)
    if tokens is None or (tags is None and wanted.labelled):
        return None
    rows = []
    for number, cells in table.records:
        words = structured(cells.get(tokens))
        marks = structured(cells.get(tags)) if tags else [schemes.OUTSIDE] * len(words or ())
        if not (isinstance(words, list) and isinstance(marks, list) and len(words) == len(marks)):
            raise row_error(table.name, number, "there must be as many tags as tokens")
        if not all(isinstance(mark, str) for mark in marks):
            raise row_error(table.name, number, "the tags must be names such as B-PER, not numbers or spans")
        rows.append((number, cells, [cell_text(word) for word in words], marks))
    meanings = schemes.meanings({mark for *_, marks in rows for mark in marks})

    def records() -> Iterator[Record]:
        for number, cells, words, marks in rows:
            text, spans = _as_text(words, [meanings[mark] for mark in marks], [False] * len(words))
            yield number, cells | {joined: text} | ({tags: spans} if tags else {})

    joined = "joined_tokens" if "text" in table.columns else "text"
    return Table(table.name, records(), layout=("tag", Columns((joined,), label=tags)))


def _sentences(lines: Iterable[str], skip: int = 0) -> Iterator[list[Line]]:
    def fields(line: str) -> list[str]:
        line = line.strip(" \t\r\n\ufeff") if line.strip() else ""
        if not line or (_COMMENT.match(line) and ("\t" not in line or line[0] == "-")):
            return []
        return [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else _FIELDS.split(line)

    for filled, run in groupby(enumerate(map(fields, lines), 1), lambda line: bool(line[1])):
        if filled:
            sentence, skip = list(run)[skip:], 0
            if sentence:
                yield sentence


def _is_header(first: list[str]) -> bool:
    return names.key(first[0]) in names.TOKENS and names.key(first[-1]) in names.TAGS


def _is_conllu(first: list[str]) -> bool:
    return len(first) == len(_CONLLU) and bool(re.fullmatch(r"1(-\d+)?", first[0]))


def _as_text(
    tokens: Sequence[str], tags: Sequence[schemes.Meaning], glued: Sequence[bool]
) -> tuple[str, list[dict[str, Any]]]:
    """Chinese gets no spaces, even between the digits of a file with a character on each line."""
    by_character = all(len(token) == 1 for token in tokens) and any(map(_UNSPACED.match, tokens))
    parts, starts, length = [], [], 0
    for index, token in enumerate(tokens):
        edges = tokens[index - 1][-1:] + token[:1]
        spaced = index and not (by_character or _UNSPACED.search(edges))
        gap = " " if spaced and (not glued[index - 1] or edges.isalnum()) else ""
        parts += [gap, token]
        starts.append(length + len(gap))
        length = starts[-1] + len(token)
    text = "".join(parts)
    spans = ((starts[a], starts[b] + len(tokens[b]), label) for a, b, label in schemes.chunks(tags))
    return text, [{"start": a, "end": b, "text": text[a:b], "label": label} for a, b, label in spans]
