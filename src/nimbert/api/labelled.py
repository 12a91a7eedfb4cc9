"""The rows that a run trains on, and those that it holds out."""

import logging
from dataclasses import dataclass, replace

import xxhash

from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Columns, Example, Source, annotated, read_examples, report_shared, split_dev
from nimbert.tasks.catalogue import TASKS, TRAINABLE
from nimbert.tasks.task import Trainable
from nimbert.training.recipe import dev_rows

log = logging.getLogger("nimbert")


@dataclass(frozen=True)
class Labelled:
    task: Trainable
    columns: Columns
    train: list[Example]
    dev: list[Example]
    dev_is_split: bool  # from the training file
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
    digests = {"the training data": _digest(examples), "the dev data": ""}
    if dev is None:
        ties = [task.group(example) for example in examples]
        sides = split_dev(
            examples, task.strata(truths), dev_rows=dev_rows(len(examples)), seed=seed, ties=ties
        )
        ours, checks = ([examples[i] for i in side] for side in sides)
        return Labelled(task, columns, ours, checks, True, digests, (table.name, table.name))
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
        False,
        digests | {"the dev data": _digest(checks)},
        (table.name, other.name),
    )


def _digest(examples: list[Example]) -> str:
    digest = xxhash.xxh3_128()
    for example in examples:
        digest.update(ascii((example.text, example.pair, example.label, example.group)).encode())
    return digest.hexdigest()
