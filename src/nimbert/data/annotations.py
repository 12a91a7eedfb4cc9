"""From a label's cell to what it says for each task: names, a number, spans, answers or the right text."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nimbert.data import names
from nimbert.data.examples import NO_LABEL, Example, Examples
from nimbert.data.labels import are_bracketed, lists_among, split_labels
from nimbert.data.spans import Span, mentions, nearest, placed, without_overlaps
from nimbert.data.table import cell_text, counted, log, quoted, row_error
from nimbert.data.targets import texts_in
from nimbert.data.values import structured
from nimbert.errors import NimbertError

_LEFT_OUT = object()


@dataclass
class _Notes:
    """What was mended or left out, to be told once for each kind."""

    table: Examples
    bracketed: bool  # every list of labels is
    rows: dict[str, list[int]] = field(default_factory=dict)

    def add(self, example: Example, what: str) -> None:
        self.rows.setdefault(what, []).append(example.row)

    def tell(self) -> None:
        for what, rows in self.rows.items():
            log.warning(
                "%s: %s with %s, first row %d", self.table.name, counted(len(set(rows)), "row"), what, rows[0]
            )


def annotated(table: Examples) -> tuple[str, list[Example]]:
    """The task, and every example with its label read for it."""
    examples, task = list(table), table.task
    if table.presumed:
        task = _task_of_labels(examples, table)
        if task != "multilabel" and (rows := [one.row for one in examples if not one.label.strip()]):
            raise row_error(table.name, rows[0], NO_LABEL)
    if task in ("regress", "embed"):
        examples = _without_thousands(examples, table)
    if task in _READERS:
        bracketed = task == "multilabel" and are_bracketed(example.label for example in examples)
        notes, read = _Notes(table, bracketed), []
        for example in examples:
            try:
                label = _READERS[task](example, notes)
            except ValueError as error:
                raise row_error(table.name, example.row, str(error)) from error
            read += [] if label is _LEFT_OUT else [example._replace(label=label)]
        notes.tell()
        examples = read
    if not examples:
        raise NimbertError(f"{table.name} has no rows" + (" that can be used" if task in _READERS else ""))
    if not any("".join(example.input).strip() for example in examples):
        raise NimbertError(f"{table.name}: every text is empty: name another column with --text")
    if task in ("regress", "classify") and _ends_in_a_total(examples):
        log.info("%s: skipped row %d, which sums up the others", table.name, examples.pop().row)
    return task, examples


def _task_of_labels(examples: Sequence[Example], table: Examples) -> str:
    cells = ((example.row, structured(example.label)) for example in examples)
    sets = [(row, cell) for row, cell in cells if isinstance(cell, list | tuple | set) and len(cell) != 1]
    if sets and not any(cell for _, cell in sets) and len(sets) < 0.1 * len(examples):
        raise row_error(table.name, sets[0][0], f"{NO_LABEL}, or pass --task multilabel")
    if sets:
        return "multilabel"
    classes = {names.fold_label(example.label) for example in examples} - {""}
    numbers = {label for label in classes if names.is_number(label)}
    lists = lists_among(classes)
    if set(lists) - numbers:
        return "multilabel"
    # Not half stars, and not decimals of which only some could be two labels.
    commas = [label.split(",") for label in numbers if "," in label]
    if commas and all(map(classes.issuperset, commas)) and any(parts[1] != "5" for parts in commas):
        raise NimbertError(
            f"{table.name}: {quoted(lists[0])} may be a number or two labels: "
            "pass --task regress or --task multilabel"
        )
    if len(numbers) <= max(20, 0.9 * len(classes)):
        return "classify"
    measured = not names.SCORES.isdisjoint(names.words(table.columns.label or ""))
    fractional = any("." in label or "," in label for label in numbers)
    return "regress" if measured or fractional or len(numbers) > 0.9 * len(examples) else "classify"


def _label_set(example: Example, notes: _Notes) -> tuple[str, ...]:
    flags = notes.table.columns.flags
    if not flags:
        whole = isinstance(example.label, str) and names.fold(example.label) in notes.table.known_labels
        return (example.label,) if whole else tuple(split_labels(example.label, bracketed=notes.bracketed))
    values = {name: names.fold_label(cell_text(example.cells.get(name))) for name in flags}
    for name, value in values.items():
        if value not in names.FLAGS:
            raise ValueError(f"{quoted(name)} must be 0 or 1, not {quoted(value)}")
    return tuple(name for name, value in values.items() if names.FLAGS[value])


def _without_thousands(examples: list[Example], table: Examples) -> list[Example]:
    """1,234 is read only where other rows show what the comma marks, and so is 1.234 beside 98."""
    column = table.columns.label or ""
    typed = {one.row: one.label.strip() for one in examples if isinstance(one.cells.get(column), str)}
    for mark, point, called in ((",", ".", "comma"), (".", ",", "dot")):
        marked = {row: label for row, label in typed.items() if mark in label}
        if not marked or not all(map(names.THOUSANDS[mark].fullmatch, marked.values())):
            continue
        decimals = (
            point in label and not names.THOUSANDS[point].fullmatch(label) for label in typed.values()
        )
        if any(decimals) or not all(map(names.NUMBER.fullmatch, marked.values())):
            return [
                one._replace(label=one.label.replace(mark, "")) if one.row in marked else one
                for one in examples
            ]
        if mark == "," or any(2 <= len(label) <= 3 and label.isdigit() for label in typed.values()):
            row, label = next(iter(marked.items()))
            problem = f"write {quoted(label)} without a {called}, which could mark decimals or thousands"
            raise row_error(table.name, row, f"{problem}, or with a fourth decimal")
    return examples


def _ends_in_a_total(examples: Sequence[Example]) -> bool:
    """As a spreadsheet's last row may. It would be learnt as a class, or dwarf all the other values."""
    if len(examples) < 4 or names.key(examples[-1].text) not in names.TOTALS:
        return False
    *labels, last = (str(example.label) for example in examples)
    try:
        values = [float(label.replace(",", ".")) for label in labels]
        total, readings = math.fsum(values), {float(last.replace(",", mark)) for mark in (".", "")}
    except ValueError, OverflowError:
        return False
    return any(one not in (0, *values) and math.isclose(one, total, rel_tol=0.01) for one in readings)


def _number(example: Example, _: _Notes) -> float | None:
    if example.label is None:
        return None
    text = names.fold(example.label).replace("−", "-")
    text = text.replace(" ", "") if names.SPACED.fullmatch(text) else text
    value = float(text.replace(",", ".")) if names.NUMBER.fullmatch(text) else math.nan
    if not abs(value) < 1e30:
        raise ValueError(f"{quoted(example.label)} is not a number that can be learnt")
    return value


def _entities(example: Example, notes: _Notes) -> object:
    if not isinstance(example.label, list) and not cell_text(example.label).strip():
        notes.add(example, "no annotation, left out")
        return _LEFT_OUT
    stated = mentions(example.label)
    if stated is None or not all(one.label for one in stated):
        raise ValueError(f'expected spans such as [[0, 5, "PER"]], not {quoted(cell_text(example.label))}')
    spans = [placed(example.text, one) for one in stated]
    if any(
        not one.start <= span.start < span.end <= one.end for one, span in zip(stated, spans, strict=True)
    ):
        notes.add(example, "offsets that miss their span's text, moved to it")
    if len(kept := without_overlaps(spans)) < len(set(spans)):
        notes.add(example, "overlapping spans, of which the longer is kept")
    if not spans and not notes.table.implicit:
        notes.add(example, "no spans, read as having no entities")
    return tuple(kept)


def _answers(example: Example, notes: _Notes) -> tuple[Span, ...]:
    """A span's label is the answer's text. One that is not in the context starts at -1."""
    context, spans = example.pair or "", []
    for text, stated in _stated_answers(example):
        words = text.strip()
        expected = None if stated is None else stated + text.index(words)
        start, end, _ = nearest(context, words, expected) or (-1, -1, "")
        if start >= 0 and expected not in (None, start):
            notes.add(example, "an offset that misses its answer's text, moved to it")
        spans.append(Span(start, end, words))
    if spans and all(span.start < 0 for span in spans):
        notes.add(example, "no answer that is in the context, which can be scored but not learnt")
    return tuple(spans)


def _stated_answers(example: Example) -> Iterator[tuple[str, int | None]]:
    in_context = isinstance(example.label, str) and example.label in (example.pair or "")
    value = example.label if in_context else structured(example.label)
    if not isinstance(value, Mapping | list | tuple):
        starts = (cell for name, cell in example.cells.items() if names.key(name) in names.ANSWER_STARTS)
        value = {"text": value, "answer_start": next(starts, None)}
    if (
        isinstance(value, Mapping)
        and isinstance(texts := structured(value.get("text")), list)
        and not in_context
    ):
        places = structured(value.get("answer_start"))
        places = places if isinstance(places, list) and len(places) == len(texts) else [None] * len(texts)
        value = [{"text": text, "answer_start": place} for text, place in zip(texts, places, strict=True)]
    for item in [value] if isinstance(value, Mapping) else value:
        answer = item if isinstance(item, Mapping) else {"text": item}
        if "text" not in answer:
            raise ValueError("an answer needs a text")
        start = names.fold_label(cell_text(answer.get("answer_start", answer.get("start"))))
        if (text := cell_text(answer["text"])).strip():
            yield text, int(start) if re.fullmatch(r"-?\d{1,12}", start) else None


def _right_text(example: Example, notes: _Notes) -> object:
    if example.label is None or len(example.label) == len(example.text):
        return example.label
    wrong, right = example.text.strip(), example.label.strip()
    if len(wrong) == len(right):
        return example.text.replace(wrong, right, 1)
    notes.add(example, "texts of unequal length, left out since characters are only ever replaced")
    return _LEFT_OUT


def _references(example: Example, notes: _Notes) -> object:
    cells = [example.cells.get(name) for name in notes.table.columns.flags] or [example.label]
    texts = tuple(text.strip() for cell in cells for text in texts_in(cell) if text.strip())
    if texts and example.text.strip():
        return texts
    notes.add(example, "no source or no target, left out")
    return _LEFT_OUT


_READERS: dict[str, Callable[[Example, _Notes], object]] = {
    "multilabel": _label_set,
    "regress": _number,
    "embed": _number,
    "tag": _entities,
    "answer": _answers,
    "correct": _right_text,
    "seq2seq": _references,
}
