"""From places in a store to sequences of tokens. Each way takes about `room` tokens at a place."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from nimbert.pretraining.store import Arrays
from nimbert.text.batch import Indexes

_SHORT_PAIRS = 0.1  # their share, since most texts that a model will meet are short
_LONGEST_SENTENCE = 256  # tokens; text without full stops is cut anywhere


class Pair(NamedTuple):
    first: slice
    second: slice
    is_random: bool


def across_documents(store: Arrays, starts: Indexes, room: int) -> list[list[slice]]:
    """One full sequence at each place."""
    return [[slice(start, start + room)] for start in np.minimum(starts, len(store["tokens"]) - 2).tolist()]


def within_documents(store: Arrays, starts: Indexes, room: int) -> list[list[slice]]:
    """Documents are cut in pieces of `room`. A place gets those that start in the `room` tokens from it."""
    ends, found = store["ends"], []
    for place in starts.tolist():
        pieces = []
        for number in range(
            ends.searchsorted(place, "right"), min(ends.searchsorted(place + room) + 1, len(ends))
        ):
            first, last = _document(ends, number)
            start = first + max(0, -(-(place - first) // room)) * room
            pieces += [slice(start, min(start + room, last))] if start < min(last, place + room) else []
        found.append(pieces)
    return found


def pair_at(store: Arrays, place: int, room: int, random: Generator) -> Pair:
    """Some sentences, then by equal chance those that follow, or as many tokens of another document."""
    sentences, total = store["sentences"], len(store["tokens"])
    room = int(random.integers(2, room + 1)) if random.random() < _SHORT_PAIRS else room
    start, stop = _run_of_sentences(store, place, room)
    inner = sentences[sentences.searchsorted(start, "right") : sentences.searchsorted(stop)]
    cut = int(random.choice(inner)) if len(inner) else (start + stop + 1) // 2
    if cut < stop and random.random() < 0.5:
        return Pair(slice(start, cut), slice(cut, stop), False)
    first, last = _document(store["ends"], store["ends"].searchsorted(place, "right"))
    first, last = (start, stop - 1) if last + 1 - first == total else (first, last)  # there is no other
    elsewhere = (last + 1 + int(random.integers(max(1, total - (last + 1 - first))))) % total
    return Pair(slice(start, cut), slice(*_run_of_sentences(store, elsewhere, max(stop - cut, 1))), True)


def _run_of_sentences(store: Arrays, place: int, room: int) -> tuple[int, int]:
    """From the sentence at this place, or from before it if the document would end too soon."""
    first, last = _document(store["ends"], store["ends"].searchsorted(place, "right"))
    place = max(first, min(place, last - room))
    start = int(store["sentences"][store["sentences"].searchsorted(place, "right") - 1])
    start = start if place - start < _LONGEST_SENTENCE else place
    return start, min(start + room, last)


def _document(ends: Indexes, number: int | np.intp) -> tuple[int, int]:
    """Without its separator."""
    return int(ends[number - 1]) if number else 0, int(ends[number]) - 1
