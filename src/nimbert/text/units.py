"""Where a document's sentences start, and which of its tokens are masked together."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nimbert.han import HAN
from nimbert.text.batch import Indexes
from nimbert.text.words import words_of

Unit = Literal["tokens", "words", "phrases"]
_CHINESE = re.compile(f"{HAN.pattern}{{2,}}")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z]\w+(?: (?:of )?[A-Z]\w+){1,3}")  # in mid-sentence, as "New York"


def sentence_starts(text: str) -> list[int]:
    """A line break ends a sentence too."""
    import sentencex

    starts, origin = [], 0
    for line in text.split("\n"):
        starts += [origin + one["start_index"] for one in sentencex.get_sentence_boundaries("en", line)]
        origin += len(line) + 1
    return starts


class Units:
    """Words are jieba's in Chinese. Phrases are also runs of capitalised words, and the `terms`."""

    def __init__(self, kind: Unit, terms: Sequence[str] = ()) -> None:
        from ahocorasick_rs import AhoCorasick, MatchKind

        self.kind = kind
        self._terms = AhoCorasick(map(_folded, terms), MatchKind.LeftmostLongest) if terms else None

    def joined(self, text: str, offsets: Indexes) -> NDArray[np.bool_]:
        """Whether each token belongs with the one before it."""
        words, inside = words_of([text], offsets, np.array([len(offsets)])), np.zeros(len(text) + 1, bool)
        for start, stop in self._spans(text):
            inside[start + 1 : stop] = True
        # A token of mere space goes with the word that it opens.
        spaced = np.append(False, words.starts[:-1] < 0)
        return np.where(words.starts < 0, inside[offsets[:, 0]], ~words.opens | inside[words.starts] | spaced)

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        for run in _CHINESE.finditer(text):
            import rjieba

            yield from pairwise(accumulate(map(len, rjieba.cut(run[0])), initial=run.start()))
        if self.kind == "phrases":
            yield from (name.span() for name in _NAME.finditer(text))
        for _, start, stop in self._terms.find_matches_as_indexes(_folded(text)) if self._terms else ():
            if not (_splits_a_word(text, start) or _splits_a_word(text, stop)):
                yield start, stop


def _folded(text: str) -> str:
    return text.replace("İ", "I").lower()  # the one letter whose lower case is longer


def _splits_a_word(text: str, place: int) -> bool:
    around = text[max(place - 1, 0) : place + 1]
    return len(around) == 2 and around.isalnum() and not HAN.search(around)
