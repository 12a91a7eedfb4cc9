"""nimbert says what it chose and what it is doing, through the logger of that name."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _UnlessConfigured(logging.Handler):
    """Writes to standard error, until the application sets up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            print(self.format(record), file=sys.stderr)


def show_by_default() -> None:
    log = logging.getLogger("nimbert")
    log.addHandler(_UnlessConfigured())
    log.setLevel(log.level or logging.INFO)


@contextmanager
def silenced(silent: bool) -> Iterator[None]:
    log = logging.getLogger("nimbert")
    before = log.disabled
    log.disabled = before or silent
    try:
        yield
    finally:
        log.disabled = before
