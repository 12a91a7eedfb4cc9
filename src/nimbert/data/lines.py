"""A text per line, with or without a label in front."""

import re
from collections.abc import Iterator

from nimbert.data.files import TextFile
from nimbert.data.grid import without_blank_tail
from nimbert.data.names import fold_label
from nimbert.data.table import Record, Table, Wanted, row_error
from nimbert.errors import NimbertError

_FASTTEXT = "__label__"
_LABEL_THEN_TEXT = re.compile(rf"\s*(?:{_FASTTEXT})?(\S*?)[,:]?(?:\s+(?:, )?|$)(.*)", re.DOTALL)


def is_fasttext(head: list[str]) -> bool:
    return all(line.startswith(_FASTTEXT) for line in head if line.strip())


def lines_table(file: TextFile, head: list[str], wanted: Wanted) -> Table:
    rows = without_blank_tail((number, (line.rstrip("\r\n"),)) for number, line in enumerate(file.lines(), 1))
    if is_fasttext(head) or _starts_with_labels(head, wanted):
        return Table(
            file.name, (_labelled(file.name, number, line, wanted) for number, (line,) in rows), implicit=True
        )
    if wanted.labelled and wanted.task == "seq2seq":
        raise NimbertError(
            f"{file.name} has only one text on each line: name the targets with --targets or --dev-targets"
        )
    if wanted.labelled and wanted.task != "correct":  # which can learn from clean text
        raise NimbertError(
            f"{file.name} has no labels: it should be a table, or lines that each start with a label "
            "(if they do, pass --label 1), or a token and its tag on each line (pass --task tag). "
            "For plain text, pass --task lm"
        )
    records: Iterator[Record] = ((number, {"text": line}) for number, (line,) in rows)
    return Table(file.name, records, implicit=True)


def _starts_with_labels(head: list[str], wanted: Wanted) -> bool:
    if wanted.task not in (None, "classify", "multilabel", "regress"):
        return False
    firsts = [fold_label(_cut(line)[0]) for line in head if line.strip()]
    known = sum(first in wanted.labels for first in firsts)
    if not wanted.labelled:
        # "1 card is missing" must stay whole, so a few lines prove nothing.
        return known == len(firsts) >= 10
    if known > len(firsts) / 2 or wanted.asked.label:
        return True
    # The first words of prose repeat too ("I", "The"), but many of them occur only once.
    distinct = set(firsts)
    lone = sum(firsts.count(first) == 1 for first in distinct)
    coded = all(re.search(r"[\d_:]", first) for first in distinct)
    return (coded and len(distinct) <= max(len(firsts) / 2, 5)) or lone <= len(firsts) * 0.02


def _cut(line: str) -> tuple[str, str]:
    match = _LABEL_THEN_TEXT.match(line)
    assert match, "the pattern fits any string"
    return match[1], match[2]


def _labelled(name: str, number: int, line: str, wanted: Wanted) -> Record:
    label, text = _cut(line)
    labels = [label]
    while text.startswith(_FASTTEXT):
        if not wanted.may_be("multilabel"):
            raise row_error(name, number, "several labels on one line, where each text needs exactly one")
        label, text = _cut(text)
        labels.append(label)
    return number, {"label": labels if len(labels) > 1 else label, "text": text}
