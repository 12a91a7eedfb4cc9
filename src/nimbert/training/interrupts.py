"""Holding back Ctrl-C and SIGTERM until a run is at a point that it can be saved from."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_USUAL: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield the list of signals that have come. A second one, or the end of the block, lets them act."""
    received: list[int] = []
    # A program's own handlers are left alone, and only the main thread may set any.
    on_main = threading.current_thread() is threading.main_thread()
    taken = [number for number, usual in _USUAL.items() if on_main and signal.getsignal(number) == usual]

    def give_back() -> None:
        for number in taken:
            signal.signal(number, _USUAL[number])

    def note(number: int, _: object) -> None:
        received.append(number)
        give_back()
        if os.isatty(2):  # unbuffered, since this may have interrupted another message
            os.write(2, b"\nSaving a checkpoint. Press Ctrl-C again to stop at once\n")

    for number in taken:
        signal.signal(number, note)
    try:
        yield received
    finally:
        give_back()
        if received:
            signal.raise_signal(received[0])
