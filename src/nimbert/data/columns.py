"""Which column is the text and which the label: as asked, else as remembered, else the obvious one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from nimbert.data import names
from nimbert.data.profile import Profile
from nimbert.data.table import Columns, Table, Wanted, listed, log, quoted
from nimbert.errors import NimbertError


def choose_columns(table: Table, wanted: Wanted, hints: Columns, *, needs_label: bool) -> Columns:
    """`hints` are the columns that the task finds obvious."""
    asked = _as_asked(table, wanted)
    known = _with_hints(asked, hints)
    taken = replace(known, group=None).names()  # rows may well be grouped by one of their texts
    free = [Profile.of(table, name, wanted.labels) for name in table.columns if name not in taken]
    chosen = _with_texts(known, free, replace(wanted, labelled=wanted.labelled and needs_label))
    if not chosen.text:
        raise no_choice(table, "cannot tell which column holds the text: name it with --text")
    if wanted.pairs and chosen.pair is None:
        raise no_choice(table, "this model takes pairs of texts: name the columns with --text and --pair")
    if not wanted.labelled:
        chosen = replace(chosen, label=None)
    elif needs_label and chosen.label is None:
        rest = [column for column in free if column.name not in chosen.names()]
        label = _only(_label_guesses(rest, wanted, few_rows=len(table.sample) < 20))
        if label is None:
            raise no_choice(table, "cannot tell which column holds the labels: name it with --label")
        chosen = replace(chosen, label=label)
    if chosen != asked and not table.implicit:
        parts = {"text": chosen.text, "pair": (chosen.pair,), "label": chosen.flags or (chosen.label,)}
        said = (f"{part} from {' + '.join(map(_shown, found))}" for part, found in parts.items() if found[0])
        log.info("%s: %s", table.name, ", ".join(said))
    return chosen


def _with_hints(asked: Columns, hints: Columns) -> Columns:
    taken = replace(asked, group=None).names()

    def free(*hinted: str | None) -> tuple[str, ...]:
        return tuple(name for name in hinted if name is not None and name not in taken)

    return replace(
        asked,
        text=asked.text or free(*hints.text),
        pair=asked.pair or next(iter(free(hints.pair)), None),
        label=asked.label or next(iter(free(hints.label)), None),
        flags=asked.flags or free(*hints.flags),
    )


def _shown(name: str | None) -> str:
    return f"column {name}" if str(name).isdigit() else quoted(str(name))


def no_choice(table: Table, problem: str) -> NimbertError:
    described = [
        f"{number}{'' if name == str(number) else ' ' + quoted(name)}"
        f" ({quoted(Profile.of(table, name, frozenset()).example)})"
        for number, name in enumerate(table.columns, 1)
    ]
    return NimbertError(f"{table.name}: {problem}. Its columns are {listed(described, 30)}")


def named_column(table: Table, name: str) -> str:
    column = table.column(name)
    if column is None:
        raise no_choice(table, f"there is no column {quoted(name)}")
    return column


def _as_asked(table: Table, wanted: Wanted) -> Columns:
    find = partial(named_column, table)
    asked = wanted.asked
    if asked.pair is not None and wanted.pairs is False:
        raise NimbertError(
            "this model takes single texts: leave out --pair, or repeat --text to join columns"
        )
    pair, label, group = (
        None if name is None else find(name) for name in (asked.pair, asked.label, asked.group)
    )
    found = Columns(tuple(map(find, asked.text)), pair, label, group, tuple(map(find, asked.flags)))
    if label is not None and label in (*found.text, pair):
        raise no_choice(table, f"{_shown(label)} cannot be both a text and the label")
    return found


def _with_texts(asked: Columns, free: list[Profile], wanted: Wanted) -> Columns:
    if asked.text and (asked.pair is not None or not wanted.pairs):
        return asked
    if asked.text:
        remembered = _recall([wanted.remembered.pair or ""], free)
        return replace(asked, pair=remembered[0] if remembered else _only(_text_guesses(free)))
    if asked.pair is None and wanted.pairs is not False and (pair := _pair(free, wanted)):
        return replace(asked, text=tuple(pair[:-1]), pair=pair[-1])
    if text := _recall(wanted.remembered.text, free) or _heading_and_body(free):
        return replace(asked, text=tuple(text))
    guess = _only(_text_guesses(free))
    if guess is None and wanted.labelled and [column.name for column in free if column.words] == ["1", "2"]:
        guess = "1"  # nothing tells them apart, and (text, label) is the usual order
    return asked if guess is None else replace(asked, text=(guess,))


def _recall(remembered: Iterable[str], free: list[Profile]) -> list[str]:
    """The text columns that the model was trained on, if this table has them all."""
    profiles = {column.name: column for column in free}
    found = []
    for name in remembered:
        column = names.by_header(name, list(profiles))
        # A number means little in another file: column 1 may now hold ids.
        if column is None or (name.isdigit() and not profiles[column].is_prose):
            return []
        found.append(column)
    return found


def _pair(free: list[Profile], wanted: Wanted) -> list[str]:
    remembered = wanted.remembered
    if remembered.pair is not None and (found := _recall([*remembered.text, remembered.pair], free)):
        return found
    if remembered.pair is None and not wanted.pairs and _recall(remembered.text, free):
        return []
    if named := names.find_pair((column.name for column in free), names.PAIRS):
        return list(named)
    prose = [column for column in free if column.is_prose]
    label_due = wanted.labelled and wanted.asked.label is None
    if wanted.pairs:
        options = [
            prose,
            _varied(prose),
            [column for column in free if column.words and not column.holds_known_labels],
        ]
    elif all(column.name.isdigit() for column in free) and len(free) >= 2 + label_due:
        options = [_varied(prose)]  # with headers, two texts are as likely a name and an address
    else:
        options = []
    return next(([column.name for column in option] for option in options if len(option) == 2), [])


def _heading_and_body(free: list[Profile]) -> list[str]:
    headings = [column for column in free if column.is_called(names.HEADINGS) and not column.repeats]
    bodies = [column for column in free if column.is_called(names.BODIES)]
    plain = any(column.is_called(names.TEXTS[0]) for column in free)
    return [headings[0].name, bodies[0].name] if len(headings) == len(bodies) == 1 and not plain else []


def _text_guesses(free: list[Profile]) -> Iterator[list[Profile]]:
    if len(free) == 1:
        yield free
    yield [column for column in free if column.is_called(names.TEXTS[0])]
    free = [column for column in free if not any(map(column.is_called, names.LABELS))]
    worded = [
        column for column in free if column.words and not column.holds_known_labels and not column.is_id
    ]
    prose = _varied([column for column in worded if column.is_prose])
    yield [column for column in prose or worded if column.is_called(names.TEXTS[1])]
    yield [column for column in prose if any(map(column.mentions, names.TEXTS))]
    likely = prose or _varied(worded)
    # Beside a column of articles, one of names or places is no rival.
    yield [
        column for column in likely if column.words >= 4 or column.words * 3 > max(c.words for c in likely)
    ]


def _label_guesses(free: list[Profile], wanted: Wanted, *, few_rows: bool) -> Iterator[list[Profile]]:
    scores = [column for column in free if column.is_score and not column.is_id]
    if wanted.task == "regress":
        free = [column for column in free if column.is_number or column.is_called(names.LABELS[0])]
    remembered = names.by_header(wanted.remembered.label or "", [column.name for column in free])
    known = [column for column in free if column.holds_known_labels]
    recurring = [column for column in free if column.repeats and column.varies]
    for column in free:
        if column.name == remembered and (
            not remembered.isdigit() or column in (known or recurring + scores)
        ):
            yield [column]
    for keys in names.LABELS:
        yield [column for column in known if column.is_called(keys)]
    yield [column for column in known if not column.is_id]
    for keys in names.LABELS:
        yield [column for column in free if column.is_called(keys)]
    if wanted.task == "relate":
        yield [column for column in free if column.is_called(names.RELATIONS)]
    if wanted.task == "regress":
        yield [column for column in free if column.mentions(names.SCORES)]
        yield scores
    yield [column for column in recurring if any(map(column.mentions, names.LABELS))]
    yield [column for column in recurring if not column.is_id and not column.is_score]
    yield scores
    yield [column for column in free if column.is_number and column.mentions(names.SCORES)]
    if few_rows or wanted.task in ("regress", "multilabel"):
        yield [column for column in free if not column.is_id and column.example]


def _varied(columns: list[Profile]) -> list[Profile]:
    return [column for column in columns if not column.repeats] or columns


def _only(guesses: Iterable[list[Profile]]) -> str | None:
    """The column that the first guess to find any found; None if it found several."""
    found = next(filter(None, guesses), [])
    return found[0].name if len(found) == 1 else None
