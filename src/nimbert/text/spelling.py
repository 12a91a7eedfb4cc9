"""ELMo's input: whole words, each as its bytes."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import Regex, models, normalizers, pre_tokenizers, processors

from nimbert.text.batch import Encoded
from nimbert.text.tokenizer import Text, Tokenizer, sides_of, whole_characters, with_prompt
from nimbert.text.windows import Cut, Long

CHARACTERS = "characters"  # the array with a row of ids for each word
MARKS = ("<S>", "</S>", "<UNK>")
_OPENS_TEXT, _CLOSES_TEXT, _OPENS_WORD, _CLOSES_WORD, _FILLER, CHARACTER_IDS = range(256, 262)
# As in the text that it was published for: "U.S.", "68.88", "well-known", "does" and "n't", "it" and "'s".
_LETTER = r"[\w&&\P{Han}]"
_WORD = (
    rf"(?i)(?:[A-Za-z]\.){{2,}}|{_LETTER}+(?=n't\b)|n't\b|'(?:s|re|ve|ll|d|m)\b"
    rf"|{_LETTER}+(?:(?:[-.&]|(?<=\d)[,:](?=\d)){_LETTER}+)*|--+|\.\.\.|\S"
)


def word_tokenizer(vocabulary: Mapping[str, int] | None = None) -> tokenizers.Tokenizer:
    """Only pretraining needs a vocabulary, which starts with the marks, for the words that it predicts."""
    numbers = dict(vocabulary or {mark: number for number, mark in enumerate(MARKS)})
    tokenizer = tokenizers.Tokenizer(models.WordLevel(numbers, MARKS[2]))
    tokenizer.normalizer = normalizers.Replace("’", "'")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
    marks = [(MARKS[0], 0), (MARKS[1], 1)]
    tokenizer.post_processor = processors.TemplateProcessing("<S> $A </S>", "<S> $A </S> $B </S>", marks)
    return tokenizer


class WordTokenizer(Tokenizer):
    """Its windows also have `CHARACTERS`, so that no word is unknown."""

    def __init__(self, backend: tokenizers.Tokenizer, characters: int) -> None:
        super().__init__(backend)
        self._characters = characters

    def encode(
        self,
        texts: Sequence[Text],
        limit: int,
        long: Long = "window",
        threads: int | None = None,
        prompt: str = "",
    ) -> Encoded:
        texts = [with_prompt(prompt, text) for text in texts]
        return self._spelt(super().encode(texts, limit, long, threads), texts, limit, Cut(long, tight=False))

    def locate(
        self, texts: Sequence[Text], limit: int, long: Long = "window", threads: int | None = None
    ) -> Encoded:
        return self._spelt(super().locate(texts, limit, long, threads), texts, limit, Cut(long, tight=True))

    def words(self, text: str) -> list[str]:
        plain = self.backend.normalizer.normalize_str(whole_characters(text))
        return [word for word, _ in self.backend.pre_tokenizer.pre_tokenize_str(plain)]

    def spell(self, words: Sequence[str]) -> NDArray[np.int16]:
        """A row for each. The end of a long word is lost."""
        rows = np.full((len(words), self._characters), _FILLER, np.int16)
        for row, word in zip(rows, words, strict=True):
            ids = _OPENS_WORD, *word.encode()[: self._characters - 2], _CLOSES_WORD
            row[: len(ids)] = ids
        return rows

    @cached_property
    def known(self) -> NDArray[np.int16]:
        """The vocabulary's words, spelt."""
        rows = self.spell([str(self.backend.id_to_token(i)) for i in range(self.backend.get_vocab_size())])
        rows[:2] = self.spell(["x", "x"])
        rows[:2, 1] = _OPENS_TEXT, _CLOSES_TEXT
        return rows

    def _spelt(self, encoded: Encoded, texts: Sequence[Text], limit: int, cut: Cut) -> Encoded:
        numbers: dict[str, int] = {}

        def numbered() -> Iterator[list[int]]:
            for side in sides_of(texts):
                yield [numbers.setdefault(word, len(numbers) + 2) for word in self.words(side)]

        rows = self._windows(texts, numbered(), limit, cut).windows.arrays["tokens"]
        return encoded.with_arrays({CHARACTERS: np.vstack((self.known[:2], self.spell(list(numbers))))[rows]})
