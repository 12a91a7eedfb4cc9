"""The task that a table is for, and the columns that this task gives a meaning to."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from nimbert.data import exports, names, relations, schemes, targets, tokens
from nimbert.data.columns import choose_columns, named_column
from nimbert.data.profile import Profile
from nimbert.data.spans import copies, mentions
from nimbert.data.table import Columns, Table, Wanted, cell_text
from nimbert.data.values import structured
from nimbert.errors import NimbertError
from nimbert.han import HAN

_PAIRS = {"tag": False, "relate": False, "correct": False, "fill": False, "answer": True}
_PAIRS |= {"lm": False, "seq2seq": False}
_ROWS_JUDGED = 100


def flattened(table: Table, wanted: Wanted) -> Table:
    """Nested layouts as a row for each example."""
    if table.layout or not table.columns:
        return table
    if wanted.may_be("answer") and exports.is_squad(table):
        return exports.squad_table(table)
    if any(map(wanted.may_be, ("tag", "classify", "multilabel"))) and exports.is_label_studio(table):
        return exports.label_studio_table(table)
    if wanted.task == "relate" and {"text", "entities", "relations"} <= set(table.columns):
        return relations.doccano_table(table)
    classes = None if wanted.task or wanted.asked.label else _classes(table)
    nested = wanted.may_be("seq2seq") and _mostly(table, "translation", lambda cell: isinstance(cell, dict))
    if nested and not classes and not (wanted.task is None and table.column(wanted.asked.label or "")):
        return targets.translations_table(table)
    if (
        classes
        and not schemes.look_prefixed(list(map(cell_text, _cells(table, classes))))
        and not _is_list(table, classes)
        and not tokens.numbers_sentences(table)
    ):
        return table
    return (wanted.may_be("tag") and tokens.tokens_table(table, wanted)) or table


def settle(table: Table, wanted: Wanted) -> tuple[str, Columns]:
    """Scores and delimited lists still pass for classes here, since it takes every row to tell."""
    if table.layout:
        task, columns = table.layout
        group = columns.group or (wanted.asked.group and named_column(table, wanted.asked.group))
        return task, replace(columns, group=group)
    task = wanted.task or next(_evident_tasks(table, wanted), "classify")
    pairs = True if task == "embed" and wanted.labelled else _PAIRS.get(task, wanted.pairs)
    wanted = replace(wanted, task=task, pairs=pairs)
    hints = _HINTS[task](table, wanted) if task in _HINTS else Columns()
    needs_label = not (task in ("embed", "correct", "lm") or hints.flags or wanted.asked.flags)
    columns = choose_columns(table, wanted, hints, needs_label=needs_label)
    clean = task == "correct" and wanted.labelled and columns.label is None
    if clean and not wanted.asked.text and _two_texts(table, columns):
        raise NimbertError(f"{table.name}: name the wrong text with --text and the right one with --label")
    return task, columns


def _evident_tasks(table: Table, wanted: Wanted) -> Iterator[str]:
    asked = wanted.asked
    if asked.flags:
        yield "multilabel"
    texts = (column for column in table.columns if not asked.text or column == table.column(asked.text[0]))
    if any(_mostly(table, column, lambda cell: relations.is_marked(cell_text(cell))) for column in texts):
        yield "relate"
    if _called(table, names.RELATIONS) and relations.entity_columns(table):
        yield "relate"
    # A column of classes, named so by the user or by its header, outranks what else the table holds.
    classes = table.column(asked.label) if asked.label else _classes(table)
    for task in ("tag", "answer", "correct"):
        hints = _HINTS[task](table, wanted)
        if hints.label is None or (classes not in (None, hints.label) and not _is_empty(table, str(classes))):
            continue
        if task == "tag" or (
            _quotes_contexts(table, hints) if task == "answer" else _explains_all(table, hints)
        ):
            yield task
    hints = targets.by_headers(table, wanted)
    if (
        hints.text
        and classes in (None, hints.label)
        and targets.holds_sentences(table, hints.label or hints.flags[0])
        and (asked.label or _explains_all(table, hints))
    ):
        yield "seq2seq"
    if classes is None and (hints := _flags(table, wanted)).flags and _explains_all(table, hints):
        yield "multilabel"
    if classes is None and _only_two_texts(table):
        yield "embed"


def _classes(table: Table) -> str | None:
    columns = (_profile(table, name) for name in table.columns)
    mentioned = (
        one.name for one in columns if one.repeats and one.varies and any(map(one.mentions, names.LABELS))
    )
    return _called(table, *names.LABELS) or next(
        (name for name in mentioned if not _is_flag(table, name)), None
    )


def _explains_all(table: Table, hints: Columns) -> bool:
    """Whether no other column could hold classes."""
    others = (_profile(table, name) for name in table.columns if name not in hints.names())
    return not any(one.repeats and one.varies and not (one.is_id or one.is_prose) for one in others)


def _quotes_contexts(table: Table, hints: Columns) -> bool:
    """Yes and no are classes, even under the header "answer"."""
    rows = [
        (cell_text(row.get(str(hints.pair))), structured(row.get(str(hints.label)))) for row in table.sample
    ]
    answers = [
        (context, cell_text(answer).strip())
        for context, answer in rows[:_ROWS_JUDGED]
        if cell_text(answer).strip()
    ]
    closed = {names.fold(answer) for _, answer in answers} <= {*names.FLAGS, "maybe"}
    nested = any(isinstance(answer, list | dict) for _, answer in rows)
    return nested or (not closed and 2 * sum(bool(copies(*one)) for one in answers) > len(answers))


def _spans(table: Table, wanted: Wanted) -> Columns:
    found = [name for name in table.columns if any(map(_has_labelled_span, _cells(table, name)))]
    if len(found) > 1 or (wanted.task and not found):
        remembered = frozenset([names.key(wanted.remembered.label or "")])
        return Columns(label=_called(table, remembered, names.SPANS))
    return Columns(label=found[0] if found else None)


def _has_labelled_span(cell: Any) -> bool:
    return any(one.label for one in mentions(cell) or ())


def _questions(table: Table, wanted: Wanted) -> Columns:
    question, context = _called(table, names.QUESTIONS), _called(table, *names.CONTEXTS)
    if question is None or context is None:
        return Columns()
    return Columns((question,), context, _called(table, names.ANSWERS))


def _spellings(table: Table, wanted: Wanted) -> Columns:
    """Two Chinese texts that are nearly the same. Without familiar headers, the wrong one comes first."""
    named = names.find_pair(table.columns, names.SPELLING_PAIRS)
    if named and wanted.task:
        return Columns(named[:1], label=named[1])
    rows = table.sample[:_ROWS_JUDGED]
    for wrong, right in [named] if named else combinations(table.columns[:8], 2):
        pairs = [(cell_text(row.get(wrong)), cell_text(row.get(right))) for row in rows]
        close = [
            (a, b)
            for a, b in pairs
            if len(a) == len(b) and sum(map(str.__eq__, a, b, strict=True)) > len(a) / 2
        ]
        chinese = [(a, b) for a, b in close if HAN.search(a)]
        if len(chinese) > 0.7 * sum(map(any, pairs)) and any(a != b for a, b in chinese):
            return Columns((wrong,), label=right)
    return Columns()


def _flags(table: Table, wanted: Wanted) -> Columns:
    """Columns of 0 and 1, each named after a label."""
    if wanted.asked.label or not wanted.labelled:
        return Columns()
    if wanted.labels:
        found = [name for name in table.columns if names.fold_label(name) in wanted.labels]
        flags = [name for name in found if _is_flag(table, name)]
        return Columns(flags=tuple(found) if len(flags) > 1 else ())
    found = [name for name in table.columns if _is_flag(table, name) and not _profile(table, name).is_id]
    rare = [name for name in table.columns if _is_empty(table, name)]  # in the first rows
    return Columns(flags=tuple(found + rare) if len(found) > 1 else ())


def _similarities(table: Table, wanted: Wanted) -> Columns:
    pair = names.find_pair(table.columns, names.POSITIVE_PAIRS) if wanted.pairs else None
    profiles = [_profile(table, name) for name in table.columns]
    numbers = [column for column in profiles if column.is_number and not column.is_id]
    options = (
        [column for column in numbers if column.name == wanted.remembered.label],
        [column for column in numbers if column.mentions(names.SCORES | names.LABELS[0])],
        [column for column in numbers if column.is_score],
        [
            column
            for column in numbers
            if column.repeats and (column.name.isdigit() or _is_flag(table, column.name))
        ],
    )
    scores = next(filter(None, options), []) if wanted.labelled and not wanted.asked.label else []
    if len(scores) > 1:
        raise NimbertError(f"{table.name}: cannot tell which column holds the scores: name it with --label")
    label = scores[0].name if scores else _called(table, names.LABELS[0])
    return Columns(pair[:1], pair[1], label) if pair else Columns(label=label)


_HINTS: dict[str, Callable[[Table, Wanted], Columns]] = {
    "tag": _spans,
    "answer": _questions,
    "correct": _spellings,
    "multilabel": _flags,
    "embed": _similarities,
    "seq2seq": targets.sources_and_targets,
    "lm": targets.prompts,
}


def _only_two_texts(table: Table) -> bool:
    columns = [column for name in table.columns if not (column := _profile(table, name)).is_id]
    paired = names.find_pair(table.columns, (*names.POSITIVE_PAIRS, *names.PAIRS))
    return bool(paired) and len(columns) == 2 and not any(column.repeats for column in columns[1:])


def _two_texts(table: Table, columns: Columns) -> bool:
    others = (_profile(table, name) for name in table.columns if name not in columns.text)
    return any(column.is_prose and not column.repeats for column in others)


def _is_flag(table: Table, name: str) -> bool:
    """A few other values are slips, which get a message with their row."""
    values = [value for cell in _cells(table, name) if (value := names.fold_label(cell_text(cell)))]
    others = [value for value in values if value not in names.FLAGS]
    return len(others) < 0.2 * len(values) and len(set(others)) <= 2


def _is_list(table: Table, name: str) -> bool:
    return isinstance(structured(table.sample[0].get(name)), list)


def _is_empty(table: Table, name: str) -> bool:
    return name in table.columns and all(cell in (None, "", []) for cell in _cells(table, name))


def _called(table: Table, *headers: frozenset[str]) -> str | None:
    return next((name for keys in headers for name in table.columns if names.key(name) in keys), None)


def _profile(table: Table, name: str) -> Profile:
    return Profile.of(table, name, frozenset())


def _cells(table: Table, name: str) -> list[Any]:
    return [cells.get(name) for cells in table.sample]


def _mostly(table: Table, name: str, test: Callable[[Any], bool]) -> bool:
    cells = _cells(table, name)[:_ROWS_JUDGED]
    return sum(map(test, cells)) > len(cells) / 2
