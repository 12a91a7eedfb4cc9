"""A dev set that says something true: every class in proportion, and nothing that train also holds."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from nimbert.data.examples import Example
from nimbert.data.names import fold
from nimbert.data.table import counted, log


def split_dev(
    examples: Sequence[Example],
    targets: Sequence[int],
    *,
    dev_rows: int,
    seed: int,
    ties: Sequence[Hashable] = (),
) -> tuple[list[int], list[int]]:
    """Indexes for train and for dev, about `dev_rows` of them in dev.

    Copies of a text, and rows that share a group or one of `ties`, stay on one side. Every class keeps
    a row in train, so dev may be smaller than asked, or empty.
    """
    rng = random.Random(seed)
    clusters = _clusters(examples, ties or [None] * len(examples))
    rng.shuffle(clusters)
    in_train = Counter(targets)
    room = _shares(in_train, dev_rows, rng)
    dev: set[int] = set()
    # Large clusters may fit no class's share, so a second round takes whatever brings the size closer.
    for keep_shares in (True, False):
        for cluster in clusters:
            if cluster[0] in dev or len(cluster) >= 2 * (dev_rows - len(dev)):
                continue
            sizes = Counter(targets[index] for index in cluster)
            if any(
                size >= in_train[target] or (keep_shares and size > room[target])
                for target, size in sizes.items()
            ):
                continue
            dev.update(cluster)
            in_train.subtract(sizes)
            room.subtract(sizes)
    return [index for index in range(len(examples)) if index not in dev], sorted(dev)


def fingerprint(example: Example) -> tuple[str, str]:
    """Equal for examples that differ only in letter case and spacing."""
    return fold(example.text).replace(" ", ""), fold(example.pair or "").replace(" ", "")


def report_shared(train: Sequence[Example], dev: Sequence[Example], name: str) -> None:
    """For a dev set that the user made."""
    seen = set(map(fingerprint, train))
    if shared := [example.row for example in dev if fingerprint(example) in seen]:
        log.warning(
            "%s: %s also in the training data, first row %d, so its scores will flatter the model",
            *(name, counted(len(shared), "row"), shared[0]),
        )


def _shares(sizes: Counter[int], dev_rows: int, rng: random.Random) -> Counter[int]:
    """Rows of dev for each class. Rounding a running total keeps the sum right however small the classes."""
    classes = sorted(target for target, size in sizes.items() if size > 1)
    rng.shuffle(classes)
    total = sum(sizes[target] for target in classes)
    shares: Counter[int] = Counter()
    seen = given = 0
    for target in classes:
        seen += sizes[target]
        shares[target] = round(dev_rows * seen / total) - given
        given += shares[target]
    return shares


def _clusters(examples: Sequence[Example], ties: Sequence[Hashable]) -> list[list[int]]:
    """The sets of rows that copies and groups tie together, by union-find."""
    parents = list(range(len(examples)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    firsts: dict[Hashable, int] = {}
    for index, example in enumerate(examples):
        for tie in (fingerprint(example), example.group, ties[index]):
            if tie is not None:
                parents[root(index)] = root(firsts.setdefault(tie, index))
    clusters = defaultdict(list)
    for index in range(len(examples)):
        clusters[root(index)].append(index)
    return list(clusters.values())
