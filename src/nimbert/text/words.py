"""The word that each token belongs to, as a slice of the user's own string.

A word is a run of letters and digits, or one other character, such as a Chinese one, with its accents.
Tokenizers disagree about this, so they are asked only where their tokens lie.
"""

import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nimbert.text.batch import Indexes, bounds_of

_SPACE, _LETTER, _SINGLE, _MARK = range(4)
_UNSPACED = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER")
Place = tuple[int, int]  # as a slice


class Words(NamedTuple):
    """A value for each token. Words that share a token count as one, and a blank token has none."""

    starts: Indexes  # -1 for none
    ends: Indexes
    opens: NDArray[np.bool_]  # it is its word's first token
    closes: NDArray[np.bool_]


class _Kinds(dict[int, int]):
    def __missing__(self, code: int) -> int:
        character = chr(code)
        category, name = unicodedata.category(character), unicodedata.name(character, "")
        if character.isspace() or category == "Cc" or character in "\u200b\ufeff":
            kind = _SPACE
        elif category in ("Mn", "Mc", "Me", "Cf") or name.startswith("EMOJI MODIFIER"):
            kind = _MARK
        else:
            kind = _LETTER if character.isalnum() and not name.startswith(_UNSPACED) else _SINGLE
        self[code] = kind
        return kind


_KINDS = _Kinds()


def words_of(texts: Sequence[str], offsets: Indexes, counts: Indexes) -> Words:
    """`offsets` has a row for each token of the texts, and `counts` says how many each text has."""
    origins = bounds_of([len(text) + 1 for text in texts])[:-1].repeat(counts)
    word_starts, word_ends = _words(" ".join(texts))

    # The first and last word that each token touches.
    first = word_ends.searchsorted(origins + offsets[:, 0], "right")
    last = word_starts.searchsorted(origins + offsets[:, 1]) - 1
    worded = np.flatnonzero((first <= last) & (offsets[:, 0] < offsets[:, 1]))
    first, last = first[worded], np.maximum.accumulate(last[worded])
    opens = first > np.insert(last, 0, -1)[:-1]
    closes, word = np.append(opens, True)[1:], opens.cumsum() - 1

    found = Words(*np.full((2, len(offsets)), -1), *np.zeros((2, len(offsets)), bool))
    found.starts[worded] = word_starts[first[opens]][word] - origins[worded]
    found.ends[worded] = word_ends[last[closes]][word] - origins[worded]
    found.opens[worded], found.closes[worded] = opens, closes
    return found


def word_places(text: str) -> list[Place]:
    starts, ends = _words(text)
    return list(zip(starts.tolist(), ends.tolist(), strict=True))


def replaced(text: str, changes: Mapping[Place, str]) -> str:
    """The places must be in order."""
    pieces, done = list[str](), 0
    for (start, end), new in changes.items():
        pieces += text[done:start], new
        done = end
    return "".join(pieces) + text[done:]


def _words(text: str) -> tuple[Indexes, Indexes]:
    kinds = np.frombuffer(f"{text} ".translate(_KINDS).encode(), np.uint8)
    bases = np.flatnonzero(kinds != _MARK)
    kinds = kinds[bases]
    joined = (kinds == _LETTER) & (np.insert(kinds, 0, _SPACE)[:-1] == _LETTER)
    cuts, spaces = bases[~joined], kinds[~joined][:-1] == _SPACE  # the text ends in a space
    return cuts[:-1][~spaces], cuts[1:][~spaces]
