"""What a request may ask for, and how much may wait."""

from collections.abc import Iterator
from contextlib import contextmanager

MOST_BODY_BYTES, MOST_INPUTS, MOST_CHARACTERS = 8 << 20, 2048, 200_000
MOST_REQUESTS, MOST_HELD_BYTES = 1024, 128 << 20
MOST_TOKENS = 400_000  # for one input, with all its labels
_ALWAYS_ROOM = 16 << 10  # so that large requests cannot shut small ones out


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Room:
    """It counts what the requests in progress hold. Only the event loop's thread may use it."""

    def __init__(self) -> None:
        self.requests = self.held = 0

    @contextmanager
    def taken(self, size: int, requests: int = 0, whole: int | None = None) -> Iterator[None]:
        """`whole` is the size to judge it by, if that is not its own."""
        too_large = (size if whole is None else whole) > _ALWAYS_ROOM and self.held + size > MOST_HELD_BYTES
        if too_large or self.requests + requests > MOST_REQUESTS:
            raise Refusal(429, "the queue is full: try again shortly")
        self.requests, self.held = self.requests + requests, self.held + size
        try:
            yield
        finally:
            self.requests, self.held = self.requests - requests, self.held - size
