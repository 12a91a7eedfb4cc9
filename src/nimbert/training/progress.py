"""The bar that shows a run's loss and the time it has left."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import islice

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn

log = logging.getLogger("nimbert")
_SECONDS_BETWEEN_LINES = 60


@contextmanager
def progress(first: float, *, shown: bool) -> Iterator[Callable[[str, float | None, float], None]]:
    """Yield a function to call with the share that is done. A log file gets a line a minute, not a bar."""
    console = Console(stderr=True)
    live = shown and (console.is_terminal or console.is_jupyter)
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), "{task.fields[state]}")
    with Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=not live) as bar:
        task = bar.add_task("", total=1, state="")
        started = logged = time.monotonic()
        done, smoothed = 0, 0.0

        def advance(stage: str, loss: float | None, share: float) -> None:
            nonlocal done, smoothed, logged
            done, now = done + 1, time.monotonic()
            smoothed += ((loss or 0) - smoothed) / min(done, 20)
            left = timedelta(seconds=round((now - started) * (1 - share) / max(share - first, 1e-9)))
            state = f"{left} left" if loss is None else f"loss {smoothed:.3f}, {left} left"
            bar.update(task, completed=share, description=stage, state=state)
            if not live and now - logged > _SECONDS_BETWEEN_LINES:
                log.info("%s: %d%% done, %s", stage, 100 * share, state)
                logged = now

        yield advance


def tracked[Item](stage: str, items: Iterable[Item], count: int) -> Iterator[Item]:
    """The items, with a bar for work that has no loss."""
    rest = iter(items)
    yield from islice(rest, 1)  # it may wait for a model to be calibrated, which would spoil the estimate
    with progress(1 / max(count, 1), shown=True) as advance:
        for done, item in enumerate(rest, 2):
            yield item
            advance(stage, None, done / count)
