"""A token on each line with its tags in columns, and an empty line after each sentence."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from statistics import median

from nimbert.data import names, schemes
from nimbert.data.files import TextFile
from nimbert.data.table import Columns, Record, Table, Wanted, log, quoted, row_error
from nimbert.data.tokens import ENTITIES, as_text, read_tags
from nimbert.errors import NimbertError

_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COMMENT = re.compile(r"-DOCSTART-|# ?\S.*=|# (newdoc|newpar|id )")
_FIELDS = re.compile(r"[ \t]+")
_NUMBERED = re.compile(r"(\S+?)\d+")
_LONGEST_USUAL_TOKEN = 10

Line = tuple[int, list[str]]


def is_conll(head: list[str], wanted: Wanted) -> bool:
    """Single words, or Chinese texts, with a class each look much the same, but do not come in sentences."""
    sentences = [[fields for _, fields in lines] for lines in _sentences(head)]
    every = list(chain.from_iterable(sentences))
    width = _width(every)
    rows = [row for row in every if len(row) == width]
    if (
        width < 2
        or len(rows) < min(0.9 * len(every), len(every) - 2)
        or names.key(rows[0][0]) in names.TEXTS[0]
    ):
        return False
    if _is_conllu(rows[0]):
        return True
    numbered = {str(index + 1): index for index in range(width)}
    column = numbered.get(wanted.asked.label or wanted.remembered.label or "", -1)
    firsts, tags = [row[column == 0] for row in rows], [row[column] for row in rows[_is_header(rows[0]) :]]
    if median(map(len, firsts)) > _LONGEST_USUAL_TOKEN or 10 * sum(" " in one for one in firsts) > len(rows):
        return False
    if schemes.look_prefixed(tags) or (wanted.task and set(tags) == {schemes.OUTSIDE}):
        return len(sentences) > 1 or bool(wanted.task) or any(tag[0] in "OBI" for tag in tags if tag)
    recurring = len(set(tags)) < len(tags) / 2
    if wanted.task and wanted.labelled:
        return (recurring or len(sentences) > 1) and not any(tag.startswith("[") and tag[1:] for tag in tags)
    punctuated = sum(not any(map(str.isalnum, lines[-1][0])) for lines in sentences)
    return recurring and len(rows) > 2 * len(sentences) and punctuated >= max(3, len(sentences) / 4)


def conll_table(file: TextFile, head: list[str], wanted: Wanted) -> Table:
    sample = list(chain.from_iterable(_sentences(head)))
    width = _width([fields for _, fields in sample])
    rows = [fields for _, fields in sample if len(fields) == width]
    top = next(number for number, fields in sample if len(fields) == width)
    if top > sample[0][0]:
        log.info("%s: skipped the titles above row %d", file.name, top)
    top += _is_header(rows[0])
    conllu = _is_conllu(rows[0])
    columns, places = _columns(file.name, rows, wanted)

    def sentences() -> Iterator[list[Line]]:
        for lines in _sentences(file.lines()):
            for number, fields in lines:
                if len(fields) != width and number > top and not fields[0].startswith("#"):
                    raise row_error(file.name, number, f"{len(fields)} columns where {width} are expected")
            lines = [(number, fields) for number, fields in lines if len(fields) == width and number >= top]
            # CoNLL-U also lists contractions (3-4) and words left unsaid (8.1).
            if words := [line for line in lines if not conllu or line[1][0].isdigit()]:
                yield words

    token, tag = places[columns.text[0]], places[str(columns.label)]
    first_rows: dict[str, int] = {}
    for number, fields in chain.from_iterable(sentences()):
        first_rows.setdefault(fields[tag], number)
    meanings = read_tags(first_rows, file.name)
    # Weibo's corpus follows each character with its place in the word.
    trimmed = sum(bool(re.fullmatch(r"[^\0-\x7f]\d+", row[token])) for row in rows) > len(rows) / 2

    def record(lines: list[Line]) -> Record:
        tokens = [
            _NUMBERED.sub(r"\1", fields[token], count=1) if trimmed else fields[token] for _, fields in lines
        ]
        glued = ["SpaceAfter=No" in fields[-1] for _, fields in lines]
        text, spans = as_text(tokens, [meanings[fields[tag]] for _, fields in lines], glued)
        group = {columns.group: lines[0][1][places[columns.group]]} if columns.group else {}
        return lines[0][0], {**group, columns.text[0]: text, str(columns.label): spans}

    return Table(file.name, map(record, sentences()), layout=("tag", columns))


def _columns(name: str, rows: list[list[str]], wanted: Wanted) -> tuple[Columns, dict[str, int]]:
    """A column that the user chose keeps that name, so that the model remembers it."""
    width, conllu = len(rows[0]), _is_conllu(rows[0])
    headers = _CONLLU if conllu else list(map(names.fold, rows[0])) if _is_header(rows[0]) else ()
    places = {str(i + 1): i for i in range(width)} | {header: i for i, header in enumerate(headers)}
    for asked in wanted.asked.names():
        if names.fold(asked) not in places:
            raise NimbertError(f"{name} has no column {quoted(asked)}: it has {', '.join(places)}")
    numbered = width > 2 and not headers and all(row[0].isdigit() for row in rows)
    places |= {"text": int(conllu or numbered), ENTITIES: _CONLLU.index("upos") if conllu else width - 1}

    def first(*choices: str | None) -> str | None:
        return next((names.fold(one) for one in choices if one and names.fold(one) in places), None)

    asked_for, remembered = wanted.asked, wanted.remembered if wanted.remembered.conll else Columns()
    label = first(asked_for.label, remembered.label) or ENTITIES
    places["text"] += places["text"] == places[label]  # the tags come first
    recalled = (one for one in remembered.text if places.get(one) != places[label])
    return Columns(
        (first(*asked_for.text, *recalled) or "text",), None, label, first(asked_for.group), conll=True
    ), places


def _sentences(lines: Iterable[str]) -> Iterator[list[Line]]:
    def fields(line: str) -> list[str]:
        line = line.strip(" \t\r\n") if line.strip() else ""
        if not line or (_COMMENT.match(line) and ("\t" not in line or line[0] == "-")):
            return []
        return [cell.strip(" ") for cell in line.split("\t")] if "\t" in line else _FIELDS.split(line)

    runs = groupby(enumerate(map(fields, lines), 1), lambda line: bool(line[1]))
    return (list(run) for filled, run in runs if filled)


def _width(rows: list[list[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0] if rows else 0


def _is_header(first: list[str]) -> bool:
    return names.key(first[0]) in names.TOKENS and names.key(first[-1]) in names.TAGS


def _is_conllu(first: list[str]) -> bool:
    return len(first) == len(_CONLLU) and bool(re.fullmatch(r"1(-\d+)?", first[0])) and "_" in first
