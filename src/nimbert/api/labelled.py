"""The rows that a run trains on, and those that it holds out."""

from dataclasses import dataclass

import xxhash

from nimbert.data import (
    Columns,
    Example,
    Source,
    match_labels,
    read_examples,
    report_shared,
    split_dev,
    tidy_labels,
)
from nimbert.training.recipe import dev_rows


@dataclass(frozen=True)
class Labelled:
    columns: Columns
    labels: tuple[str, ...]
    train: list[Example]
    dev: list[Example]
    targets: list[int]  # of train, then of dev
    dev_is_split: bool  # from the training file
    digests: dict[str, str]  # of each file's examples


def read_labelled(
    train: Source, dev: Source | None, asked: Columns, sheet: str | None, seed: int
) -> Labelled:
    table = read_examples(train, asked, labelled=True, sheet=sheet)
    examples, columns = list(table), table.columns
    labels, targets = tidy_labels(examples, table.name)
    digests = {"the training data": _digest(examples), "the dev data": ""}
    if dev is None:
        kept, held = split_dev(examples, targets, dev_rows=dev_rows(len(examples)), seed=seed)
        ours, checks = ([examples[i] for i in side] for side in (kept, held))
        return Labelled(
            columns, tuple(labels), ours, checks, [targets[i] for i in kept + held], True, digests
        )
    other = read_examples(
        dev, labelled=True, remembered=columns, pairs=columns.pair is not None, known_labels=labels
    )
    checks = list(other)
    report_shared(examples, checks, other.name)
    targets += match_labels(checks, labels, other.name)
    return Labelled(
        columns, tuple(labels), examples, checks, targets, False, digests | {"the dev data": _digest(checks)}
    )


def _digest(examples: list[Example]) -> str:
    digest = xxhash.xxh3_128()
    for example in examples:
        digest.update(ascii((example.text, example.pair, example.label, example.group)).encode())
    return digest.hexdigest()
