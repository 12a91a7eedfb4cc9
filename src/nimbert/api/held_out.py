"""For `compress`: the rows to teach with, and those that neither teacher nor student trains on."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from nimbert.api.labelled import Labelled, digest, split, texts_digest
from nimbert.api.reading import read_for
from nimbert.data import Columns, Example, Source, annotated
from nimbert.data.split import fingerprint
from nimbert.data.table import counted
from nimbert.errors import NimbertError
from nimbert.runtime.model import Model
from nimbert.tasks.cloze import Cloze
from nimbert.tasks.embed import Embed
from nimbert.tasks.regress import Regress
from nimbert.tasks.task import Rows, Trainable
from nimbert.tasks.write import Continue

log = logging.getLogger("nimbert")
_FEWEST_DEV_ROWS, _FEWEST_DEV_GROUPS = 20, 5


def read_for_teacher(
    teacher: Model, own: Trainable, train: Source, dev: Source | None, asked: Columns, sheet: str | None
) -> Labelled:
    """`own` is the teacher's task. That of the result is for students, who keep its labels."""
    reader = _reader(own)
    table = read_for(teacher, reader, train, asked, sheet, labelled=True)
    examples, names = annotated(table)[1], (table.name, table.name)
    keeps = isinstance(own, Cloze) or (own.classes and not isinstance(own, Regress))
    task = own if keeps else own.for_examples(examples, table.name)
    if dev is None:
        ours, checks = _held_out(teacher, task, examples, table.name)
    else:
        other = read_for(teacher, reader, dev, Columns(), None, labelled=True, remembered=table.columns)
        ours, names = examples, (table.name, other.name)
        checks = _apart(
            annotated(other)[1], examples, other.name, "the training data", lambda one: [fingerprint(one)]
        )
    if column := teacher.checkpoint.settings.get("columns", {}).get("group"):
        checks = [one._replace(group=str(one.cells.get(column) or "").strip() or None) for one in checks]
    if len(checks) < _FEWEST_DEV_ROWS:
        raise NimbertError(
            f"{counted(len(checks), 'dev row')} cannot show what a student loses: "
            f"give --dev a file of at least {_FEWEST_DEV_ROWS}, and better a thousand"
        )
    if (groups := len(set(ties_of(task, checks)))) < _FEWEST_DEV_GROUPS:
        raise NimbertError(
            f"the dev rows fall into only {counted(groups, 'group')}, such as contexts, and cannot show what "
            f"a student loses: give --dev a file of at least {_FEWEST_DEV_GROUPS}"
        )
    task.truths(checks, names[1])
    digests = {"the training data": digest(ours), "the dev data": digest(checks)}
    return Labelled(
        task, table.columns, ours, checks, texts_digest(examples) if dev is None else None, digests, names
    )


def read_unlabelled(teacher: Model, own: Trainable, source: Source, data: Labelled) -> list[Example]:
    table = read_for(
        teacher,
        _reader(own),
        source,
        Columns(),
        None,
        labelled=False,
        remembered=replace(data.columns, label=None),
    )
    rows = [example._replace(cells={}) for example in table if example.text.strip()]

    def marks(example: Example) -> list[object]:
        """An embedder reads a pair's texts apart."""
        sides = list(filter(None, fingerprint(example)))
        return [*sides] if isinstance(own, Embed) else [tuple(sides), *filter(None, [own.group(example)])]

    return _apart(rows, data.dev, table.name, "the dev data", marks)


def ties_of(task: Trainable, rows: Sequence[Example]) -> list[object]:
    """Equal for rows that are not independent."""
    return [one.group or task.group(one) or place for place, one in enumerate(rows)]


def _reader(task: Trainable) -> Trainable:
    return Continue() if isinstance(task, Cloze) else task


def _held_out(teacher: Model, task: Trainable, examples: list[Example], name: str) -> Rows:
    training, model = teacher.checkpoint.settings.get("training"), teacher.checkpoint.name
    if training is None:
        log.warning("Holding out a tenth of %s. If %s was trained on those rows, pass --dev", name, model)
        return split(task, examples, task.truths(examples, name), 0)
    if not (rows := set(training.get("dev_rows", ()))):
        raise NimbertError(
            f"{model} held no rows out of its training file: pass --dev, with rows that it never trained on"
        )
    ours, checks = ([one for one in examples if (one.row in rows) == held] for held in (False, True))
    same = (
        training["split_of"] == texts_digest(examples)
        if "split_of" in training
        else len(ours) == training["rows"]
    )
    if not same:
        raise NimbertError(
            f"{name} is not the file that {model} was trained on, so its dev rows cannot be found: "
            "give that file, or pass --dev"
        )
    return ours, checks


def _apart(
    examples: list[Example],
    others: list[Example],
    name: str,
    where: str,
    marks: Callable[[Example], list[object]],
) -> list[Example]:
    seen = {mark for example in others for mark in marks(example)}
    kept = [example for example in examples if seen.isdisjoint(marks(example))]
    if shared := len(examples) - len(kept):
        log.info("%s: leaving out %s also in %s", name, counted(shared, "row"), where)
    return kept
