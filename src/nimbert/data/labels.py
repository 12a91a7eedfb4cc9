"""From labels as people typed them to class numbers."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from nimbert.data.examples import Example
from nimbert.data.names import NUMBER, are_scores, fold_label
from nimbert.data.split import fingerprint
from nimbert.data.table import cell_text, counted, listed, log, quoted, row_error
from nimbert.data.values import structured
from nimbert.errors import NimbertError

_SEPARATORS = re.compile(r"[,;|，；、]")
_BRACKETED = re.compile(r"\[[^][]*\]|\{[^{}]*\}|\([^()]*\)")
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^,;\s][^,;]*)""")


def tidy_labels(examples: Sequence[Example], name: str) -> tuple[list[str], list[int]]:
    """The sorted class names, and each example's index among them."""
    _check_classes(
        list(dict.fromkeys(fold_label(example.label) for example in examples)), len(examples), name
    )
    labels = label_names((example.label for example in examples), name)
    targets = match_labels(examples, labels, name)
    if lone := [quoted(labels[target]) for target, size in Counter(targets).items() if size == 1]:
        log.warning("%s: only one row has the label %s", name, listed(lone, 5))
    _report_conflicts(examples, targets, name)
    return labels, targets


def label_names(typed: Iterable[str], name: str) -> list[str]:
    """Sorted, and each in its commonest spelling."""
    spellings: dict[str, list[str]] = defaultdict(list)
    for spelling, _ in Counter(typed).most_common():
        spellings[fold_label(spelling)].append(spelling)
    labels, merged = [], []
    for folded, found in spellings.items():
        label = folded if len(found) > 1 and NUMBER.fullmatch(folded) else found[0].strip()
        labels.append(label)
        if len(found) > 1:
            merged += [f"{quoted(other)} as {quoted(label)}" for other in found if other != label]
    if merged:
        log.info("%s: read the label %s", name, listed(merged))
    return sorted(labels, key=_order)


class LabelIndex:
    """Finds a label among a model's by name, and never by position."""

    def __init__(self, labels: Sequence[str], name: str) -> None:
        self._labels, self._name = labels, name
        self._indexes = {label: index for index, label in enumerate(labels)}
        self._alike: dict[str, list[int]] = defaultdict(list)
        for index, label in enumerate(labels):
            self._alike[fold_label(label)].append(index)

    def __call__(self, label: str, row: int) -> int:
        if label not in self._indexes:
            matches = self._alike[fold_label(label)]
            if len(matches) != 1:
                known = listed([quoted(label) for label in self._labels])
                raise row_error(
                    self._name, row, f"the label {quoted(label)} is not one of the model's: {known}"
                )
            self._indexes[label] = matches[0]
        return self._indexes[label]


def match_labels(examples: Sequence[Example], labels: Sequence[str], name: str) -> list[int]:
    index = LabelIndex(labels, name)
    return [index(example.label, example.row) for example in examples]


def are_bracketed(cells: Iterable[Any]) -> bool:
    """As Java and Postgres print lists, and Python tuples. Otherwise brackets are a part of some names."""
    return all(_BRACKETED.fullmatch(text) for cell in cells if (text := cell_text(cell).strip()))


def split_labels(cell: Any, *, bracketed: bool) -> list[str]:
    value = structured(cell)
    if isinstance(value, list | tuple | set):
        parts = value
    elif bracketed:
        parts = list(map("".join, _ITEM.findall(cell_text(value).strip()[1:-1])))
    else:
        parts = _SEPARATORS.split(cell_text(value))
    return [text for part in parts if (text := cell_text(part).strip())]


def lists_among(classes: Collection[str]) -> list[str]:
    """Those whose parts also occur apart. A name may well have a comma, so that needs more evidence."""
    bracketed = are_bracketed(classes)
    every = {label: split_labels(label, bracketed=bracketed) for label in sorted(classes)}
    known = {parts[0] for parts in every.values() if len(parts) == 1}
    split = {label: parts for label, parts in every.items() if len(parts) > 1}
    uses = Counter(part for parts in split.values() for part in parts)
    return [
        label
        for label, parts in split.items()
        if len(uses) < len(split) or (all if "," in label else any)(part in known for part in parts)
    ]


def _check_classes(classes: list[str], rows: int, name: str) -> None:
    some = listed([quoted(label) for label in classes], 3)
    if not classes:
        raise NimbertError(f"{name} has no rows")
    if len(classes) == 1:
        raise NimbertError(
            f"{name}: every row has the label {some}, and a classifier needs at least two classes"
        )
    if are_scores(classes):
        raise NimbertError(
            f"{name}: the labels are scores, not classes ({some}): name another column with --label, "
            "or pass --task regress"
        )
    if rows >= 20 and len(classes) > 0.9 * rows:
        raise NimbertError(
            f"{name}: nearly every row has a label of its own ({some}), so these are not classes: "
            "name another column with --label"
        )
    if lists := lists_among(classes):
        log.warning(
            "%s: labels such as %s look like lists, but each counts as one class", name, quoted(lists[0])
        )


def _order(label: str) -> tuple[bool, float, str]:
    number = NUMBER.fullmatch(label)
    return not number, float(label.replace(",", ".")) if number else 0, label


def _report_conflicts(examples: Sequence[Example], targets: Sequence[int], name: str) -> None:
    firsts: dict[tuple[str, str], int] = {}
    conflicts: dict[int, int] = {}
    for index, example in enumerate(examples):
        first = firsts.setdefault(fingerprint(example), index)
        if targets[first] != targets[index]:
            conflicts.setdefault(first, index)
    if conflicts:
        rows = [examples[index].row for index in next(iter(conflicts.items()))]
        log.warning(
            "%s: conflicting labels on %s, as in rows %d and %d", name, counted(len(conflicts), "text"), *rows
        )
