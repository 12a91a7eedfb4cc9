"""Labelled slices of a text, as annotation tools write them."""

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
        start = nearest(text, words.strip(), start)
        end = start + len(words.strip())
        if start < 0:
            raise ValueError(f"the span {quoted(words)} is not in the text")
    if not 0 <= start < end <= len(text):
        raise ValueError(f"the span from {start} to {end} does not fit a text of {len(text):,} characters")
    inside = text[start:end]
    if inside.isspace():
        raise ValueError(f"the span from {start} to {end} holds only spaces")
    return Span(end - len(inside.lstrip()), start + len(inside.rstrip()), label)


def nearest(text: str, words: str, place: int) -> int:
    """The start of the copy of `words` that is nearest to `place`, or -1."""
    place = max(place, 0)
    copies = text.rfind(words, 0, place + len(words)), text.find(words, place)
    return min((start for start in copies if start >= 0), key=lambda start: abs(start - place), default=-1)


def without_overlaps(spans: Sequence[Span]) -> list[Span]:
    """In order. Of two that overlap, the longer stays."""
    kept: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start - span.end, span.start)):
        at = bisect_left(kept, span)
        if all(other.end <= span.start or span.end <= other.start for other in kept[max(at - 1, 0) : at + 1]):
            kept.insert(at, span)
    return kept
