"""Which tokens of a text, or of a pair, go in each window."""

from itertools import pairwise, product
from typing import Literal, NamedTuple

Long = Literal["window", "truncate"]
Span = tuple[int, int]


def windows(length: int, room: int) -> list[Span]:
    """Evenly spaced spans of `room` tokens that cover `length` and overlap by a quarter or more."""
    if length <= room:
        return [(0, length)]
    steps = -(-(length - room) // (room - room // 4))
    return [(start, start + room) for start in (i * (length - room) // steps for i in range(steps + 1))]


def tightened(spans: list[Span]) -> list[Span]:
    """As many spans over the same tokens, shrunk until they overlap by just a quarter of their old size."""
    size, length, steps = spans[0][1], spans[-1][1], len(spans) - 1
    if len(set(spans)) <= max(steps, 1):
        return spans
    size = min(size, -(-(length + steps * (size // 4)) // (steps + 1)))
    return [(start, start + size) for start in (i * (length - size) // steps for i in range(steps + 1))]


def pair_windows(first: int, second: int, room: int) -> list[tuple[Span, Span]]:
    """The shorter side goes whole beside each window of the longer.

    If it needs more than three quarters of the room, both sides are windowed and advance together,
    which reads every token in time linear in their length.
    """
    if min(first, second) <= room - room // 4 or first + second <= room:
        first_room = first if first <= second else room - second
        return list(product(windows(first, first_room), windows(second, room - first_room)))
    lefts, rights = windows(first, room // 2), windows(second, room - room // 2)
    count = max(len(lefts), len(rights))
    return [(lefts[i * len(lefts) // count], rights[i * len(rights) // count]) for i in range(count)]


def truncated_pair(first: int, second: int, room: int) -> tuple[Span, Span]:
    """What transformers keeps: tokens come off the end of the longer side."""
    shorter = min(first, second, room // 2)
    kept = (shorter, room - shorter) if first <= second else (room - shorter, shorter)
    return (0, min(first, kept[0])), (0, min(second, kept[1]))


class Cut(NamedTuple):
    """Windows that are pooled are all full. Where each token has its own result, they are `tight`."""

    long: Long
    tight: bool

    def text(self, length: int, room: int) -> list[Span]:
        if self.long == "truncate":
            return [(0, min(length, room))]
        return tightened(windows(length, room)) if self.tight else windows(length, room)

    def pair(self, first: int, second: int, room: int) -> list[tuple[Span, Span]]:
        if self.long == "truncate":
            return [truncated_pair(first, second, room)]
        spans = pair_windows(first, second, room)
        if self.tight and len(spans) > 1:
            return list(
                zip((left for left, _ in spans), tightened([right for _, right in spans]), strict=True)
            )
        return spans


def owned(spans: list[Span]) -> list[Span]:
    """The part of each window, counted from its start, that lies nearer its middle than another's."""
    cuts = [
        0,
        *((left[1] + right[0]) // 2 for left, right in pairwise(spans)),
        spans[-1][1],
    ]
    return [(cuts[i] - start, cuts[i + 1] - start) for i, (start, _) in enumerate(spans)]


def describe_long(count: int, limit: int, long: Long) -> str:
    outcome = "read whole, in overlapping windows" if long == "window" else "cut short"
    return f"{count:,} {'text is' if count == 1 else 'texts are'} longer than {limit} tokens: {outcome}"
