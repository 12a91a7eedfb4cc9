"""Labelled slices of a text, as annotation tools write them."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from nimbert.data.table import cell_text, quoted
from nimbert.data.values import structured

_STARTS = ("start", "start_offset", "startoffset", "start_idx", "begin")
_ENDS = ("end", "end_offset", "endoffset", "end_idx")
_LABELS = ("label", "labels", "type", "tag", "entity_group", "entity")
_TEXTS = ("text", "word", "name")


class Span(NamedTuple):
    start: int
    end: int
    label: str


class Mention(NamedTuple):
    """A span as a file states it, which may be wrong."""

    start: int
    end: int
    label: str
    text: str | None


def mention(item: Any) -> Mention | None:
    """From `[start, end, label]`, or from an object with such keys."""
    if isinstance(item, Mapping):
        fields = {str(key).lower(): value for key, value in item.items()}
        start, end, label, text = (
            next((fields[key] for key in keys if fields.get(key) is not None), None)
            for keys in (_STARTS, _ENDS, _LABELS, _TEXTS)
        )
    elif isinstance(item, list | tuple) and 2 <= len(item) <= 4:
        start, end, label, text = [*item, None, None][:4]
    else:
        return None
    if isinstance(label, list) and len(label) == 1:
        label = label[0]
    with suppress(ValueError):
        first, last = int(cell_text(start)), int(cell_text(end))
        return Mention(first, last, cell_text(label).strip(), text if isinstance(text, str) else None)
    return None


def mentions(cell: Any) -> list[Mention] | None:
    """None unless the cell is a list of spans."""
    items = structured(cell)
    if isinstance(items, Mapping):
        items = items.get("entities")  # as spaCy has it
    found = list(map(mention, items)) if isinstance(items, list | tuple) else [None]
    return None if None in found else [one for one in found if one]


def placed(text: str, stated: Mention) -> Span:
    """Without spaces at its ends. If the offsets miss the span's own text, the nearest copy is meant."""
    start, end, label, words = stated
    if words and words.strip() and (start < 0 or text[start:end].strip() != words.strip()):
        copy = nearest(text, words.strip(), start)
        if copy is None:
            raise ValueError(f"the span {quoted(words)} is not in the text")
        start, end, _ = copy
    if not 0 <= start < end <= len(text):
        raise ValueError(f"the span from {start} to {end} does not fit a text of {len(text):,} characters")
    inside = text[start:end]
    if inside.isspace():
        raise ValueError(f"the span from {start} to {end} holds only spaces")
    return Span(end - len(inside.lstrip()), start + len(inside.rstrip()), label)


def copies(text: str, words: str) -> list[Span]:
    """Whole words if there are any, and in another letter case or spacing only if there are no others."""
    exact, loose = re.escape(words), r"(?i:" + r"\s+".join(map(re.escape, words.split())) + ")"
    patterns = (*(rf"(?<![A-Za-z0-9]){one}(?![A-Za-z0-9])" for one in (exact, loose)), exact, loose)
    found = ([Span(*one.span(), "") for one in re.finditer(pattern, text)] for pattern in patterns)
    return next(filter(None, found), [])


def nearest(text: str, words: str, place: int | None) -> Span | None:
    if place is not None and place >= 0 and text.startswith(words, place):
        return Span(place, place + len(words), "")
    return min(copies(text, words), key=lambda span: abs(span.start - (place or 0)), default=None)


def without_overlaps(spans: Sequence[Span]) -> list[Span]:
    """In order. Of two that overlap, the longer stays."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start - span.end, span.start)):
        at = bisect_left(kept, span)
        if all(other.end <= span.start or span.end <= other.start for other in kept[max(at - 1, 0) : at + 1]):
            kept.insert(at, span)
    return kept
