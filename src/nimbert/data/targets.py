"""Which columns hold what a model reads and what it should write."""

from collections.abc import Iterable, Iterator
from typing import Any

from nimbert.data import names
from nimbert.data.columns import no_choice
from nimbert.data.profile import Profile
from nimbert.data.table import Columns, Record, Table, Wanted, cell_text, row_error
from nimbert.data.values import structured
from nimbert.han import HAN


def by_headers(
    table: Table, wanted: Wanted, pairs: Iterable[tuple[str, str]] = names.WRITING_PAIRS
) -> Columns:
    """Numbered headers, such as "summary2", are several references. An instruction goes before its input."""
    stems = {name: names.key(name).rstrip("0123456789") for name in table.columns}

    def called(*keys: str) -> tuple[str, ...]:
        return tuple(name for name in stems if stems[name] in keys)

    for source, target in pairs:
        sources, targets = called(source), called(target)
        if len(sources) != 1 or not targets:
            continue
        if called("instruction") and source in ("instruction", "input", "context"):
            sources = called("instruction") + called("input", "context")
        elif len(_worded(table)) > 1 + len(targets) and _holds_names(table, sources[0]):
            continue
        several = len(targets) > 1 and not wanted.asked.label
        return Columns(sources, flags=targets) if several else Columns(sources, label=targets[0])
    return Columns()


def sources_and_targets(table: Table, wanted: Wanted) -> Columns:
    """Of just two texts, the source comes first."""
    asked, remembered = wanted.asked, wanted.remembered
    recalled = [names.by_header(name, table.columns) for name in (*remembered.text, remembered.label or "")]
    if remembered.label and all(recalled):
        return Columns(tuple(map(str, recalled[:-1])), label=recalled[-1])
    if (named := by_headers(table, wanted)).text:
        return named if wanted.labelled else Columns(named.text)
    has_targets = bool(asked.label or asked.flags)
    if not wanted.labelled or (asked.text and has_targets):
        return Columns()
    taken = set(map(table.column, asked.names()))
    free = [name for name in _worded(table) if name not in taken]
    if len(free) != (not asked.text) + (not has_targets):
        advice = (
            "name the sources with --text, and the targets with --label or, if in another file, --targets"
        )
        raise no_choice(table, advice)
    return Columns(() if asked.text else (free[0],), label=None if has_targets else free[-1])


def prompts(table: Table, wanted: Wanted) -> Columns:
    """A language model learns a prompt with its response, and is then given the prompt alone."""
    named = by_headers(table, wanted, names.PROMPT_PAIRS)
    return Columns((*named.text, named.label) if wanted.labelled and named.label else named.text)


def holds_sentences(table: Table, name: str) -> bool:
    texts = [cell_text(cells.get(name)) for cells in table.sample]
    sentences = sum(" " in text or len(HAN.findall(text)) > 3 for text in texts)
    return len(set(texts)) > 0.8 * len(texts) and 2 * sentences > len(texts)


def translations_table(table: Table) -> Table:
    """With a column for each language in the nested `translation`."""

    def records() -> Iterator[Record]:
        for row, cells in table.records:
            nested = cells.pop("translation", None) or {}
            if not isinstance(nested, dict):
                raise row_error(
                    table.name, row, "the translation must be an object with a text for each language"
                )
            yield row, cells | nested

    return Table(table.name, records())


def texts_in(cell: Any) -> list[str]:
    """A text, or a list of them, even if a sheet holds that as text."""
    value = structured(cell)
    if isinstance(value, list | tuple) and all(isinstance(text, str) for text in value):
        return list(value)
    if isinstance(cell, list | tuple | dict):
        raise ValueError("expected a text or a list of texts")
    return [cell_text(cell)]


def _worded(table: Table) -> list[str]:
    columns = (Profile.of(table, name, frozenset()) for name in table.columns)
    return [column.name for column in columns if not (column.is_id or column.is_number)]


def _holds_names(table: Table, name: str) -> bool:
    """As a column called "source" may, of newspapers."""
    column = Profile.of(table, name, frozenset())
    return column.repeats and column.words < 4
