"""What a request may ask for, and how much may wait."""

from collections.abc import Iterator
from contextlib import contextmanager

MOST_BODY_BYTES, MOST_INPUTS, MOST_CHARACTERS = 8 << 20, 2048, 200_000
MOST_REQUESTS, MOST_HELD_BYTES = 1024, 128 << 20
BYTES_A_RESULT = 4096  # a generous guess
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
    def taken(self, size: int, requests: int = 0, whole: int = 0) -> Iterator[None]:
        """`whole` is the size of all that this is a part of."""
        too_large = max(size, whole) > _ALWAYS_ROOM and self.held + size > MOST_HELD_BYTES
        if too_large or self.requests + requests > MOST_REQUESTS:
            raise Refusal(429, "the queue is full: try again shortly")
        self.requests, self.held = self.requests + requests, self.held + size
        try:
            yield
        finally:
            self.requests, self.held = self.requests - requests, self.held - size
