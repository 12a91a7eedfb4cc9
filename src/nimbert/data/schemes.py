"""What a tag such as `B-PER` means, in IO, BIO, BIOES, BILOU or BMES, and in plain tags such as `NOUN`."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIMESLU])[-_](.+)", re.IGNORECASE)
_SPELLINGS = {"M": "I", "L": "E", "U": "S"}
_OUTSIDES = (OUTSIDE, "o", "0", "_", "")  # beside prefixed tags
_BARE = frozenset("BIMES")  # as in Chinese word segmentation


class Meaning(NamedTuple):
    place: str  # B, I, E, S or O
    label: str

    @property
    def continues(self) -> bool:
        return self.place in "IE"

    @property
    def stays_open(self) -> bool:
        return self.place in "BI"


def has_prefix(tag: str) -> bool:
    return bool(_PREFIXED.fullmatch(tag))


def look_prefixed(column: Collection[str]) -> bool:
    marked = sum(map(has_prefix, column))
    return marked > 0 and marked + sum(tag in _OUTSIDES for tag in column) > 0.9 * len(column)


def meanings(tags: Collection[str]) -> dict[str, Meaning]:
    """Without prefixes, a run of one tag is one entity if the set has an O, and otherwise each word is."""
    blanks = _OUTSIDES if any(map(has_prefix, tags)) else (OUTSIDE, "o")
    inside = [tag for tag in tags if tag not in blanks]
    if inside and all(tag.upper() in _BARE for tag in inside) and {"B", "b"} & set(inside):
        parts = {tag: (tag, "word") for tag in inside}
    elif 2 * sum(map(has_prefix, inside)) > len(inside):
        parts = {tag: (tag[0], tag[2:]) if has_prefix(tag) else ("I", tag) for tag in inside}
    else:
        parts = {tag: ("I" if OUTSIDE in tags else "S", tag) for tag in tags if tag != OUTSIDE}
    places = {tag: _SPELLINGS.get(place.upper(), place.upper()) for tag, (place, _) in parts.items()}
    return {
        tag: Meaning(places[tag], parts[tag][1]) if tag in parts else Meaning(OUTSIDE, "") for tag in tags
    }


def chunks(sequence: Iterable[Meaning]) -> Iterator[tuple[int, int, str]]:
    """Each entity's first and last word, and its label. As in conlleval, a stray I- starts one."""
    first, before = 0, Meaning(OUTSIDE, "")
    for index, tag in enumerate([*sequence, before]):
        if not (tag.continues and before.stays_open and tag.label == before.label):
            if before.place != OUTSIDE:
                yield first, index - 1, before.label
            first = index
        before = tag
