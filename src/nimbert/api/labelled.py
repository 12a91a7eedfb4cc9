"""The rows that a run trains on, and those that it holds out."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import xxhash

from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Columns, Example, Source, annotated, read_examples, report_shared, split_dev
from nimbert.tasks.catalogue import TASKS, TRAINABLE
from nimbert.tasks.task import Rows, Trainable
from nimbert.training.recipe import dev_rows

log = logging.getLogger("nimbert")


@dataclass(frozen=True)
class Labelled:
    task: Trainable
    columns: Columns
    train: list[Example]
    dev: list[Example]
    split_of: str | None  # `texts_digest` of the file that both sides are from, if they are
    digests: dict[str, str]  # of each file's examples
    names: tuple[str, str]  # of the files that `train` and `dev` are from

    def prepared(self, base: Checkpoint, seed: int) -> Labelled:
        task, (train, dev) = self.task.prepare(base, (self.train, self.dev), seed)
        return replace(self, task=task, train=train, dev=dev)


def read_labelled(
    train: Source, dev: Source | None, asked_task: str | None, asked: Columns, sheet: str | None, seed: int
) -> Labelled:
    pairs = TASKS[asked_task].pairs if asked_task else None
    table = read_examples(train, asked, labelled=True, pairs=pairs, sheet=sheet, task=asked_task)
    name, examples = annotated(table)
    if asked_task is None:
        log.info("Task: %s", name)
    task, columns = TRAINABLE[name].for_examples(examples, table.name), table.columns
    truths = task.truths(examples, table.name)
    digests = {"the training data": digest(examples), "the dev data": ""}
    if dev is None:
        ours, checks = split(task, examples, truths, seed)
        return Labelled(
            task, columns, ours, checks, texts_digest(examples), digests, (table.name, table.name)
        )
    other = read_examples(
        dev,
        labelled=True,
        remembered=columns,
        pairs=columns.pair is not None,
        known_labels=task.classes,
        task=name,
    )
    _, checks = annotated(other)
    report_shared(examples, checks, other.name)
    task.truths(checks, other.name)
    return Labelled(
        task,
        columns,
        examples,
        checks,
        None,
        digests | {"the dev data": digest(checks)},
        (table.name, other.name),
    )


def split(task: Trainable, examples: list[Example], truths: Sequence[Any], seed: int) -> Rows:
    ties = [task.group(example) for example in examples]
    ours, checks = split_dev(
        examples, task.strata(truths), dev_rows=dev_rows(len(examples)), seed=seed, ties=ties
    )
    return [examples[i] for i in ours], [examples[i] for i in checks]


def digest(examples: Iterable[Example]) -> str:
    state = xxhash.xxh3_128()
    for example in examples:
        state.update(ascii((example.text, example.pair, example.label, example.group)).encode())
    return state.hexdigest()


def texts_digest(examples: Iterable[Example]) -> str:
    """It stays the same when labels are corrected."""
    return digest(example._replace(label=example.row, group=None) for example in examples)
