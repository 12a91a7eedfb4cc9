"""From a stream of texts to a stream of the head's outputs, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from itertools import tee

import numpy as np

from nimbert.backends.ops import Floats
from nimbert.tasks.task import Task
from nimbert.text.batch import Encoded, runs

Run = Callable[[Iterable[Encoded]], Iterator[Floats]]


def in_parts(run: Run, task: Task, slabs: Iterable[Encoded]) -> Iterator[Floats]:
    """A head for each token takes a few windows at a time, however long a text is."""
    if not task.per_token:
        yield from run(slabs)
        return

    def parts() -> Iterator[tuple[Encoded, bool]]:
        for slab in slabs:
            windows = slab.by_window()
            for part in runs(windows.token_counts, task.tokens_at_once):
                yield windows.take(part), part[-1] == len(windows) - 1

    ahead, behind = tee(parts())
    gathered = []
    for outputs, (_, last) in zip(run(part for part, _ in ahead), behind, strict=True):
        gathered.append(outputs)
        if last:
            yield np.concatenate(gathered)
            gathered = []
