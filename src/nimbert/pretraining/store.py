"""A corpus as tokens on disk, which are mapped and never held."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from nimbert.text.batch import Indexes
from nimbert.text.spelling import WordTokenizer
from nimbert.text.tokenizer import Tokenizer, whole_characters
from nimbert.text.units import Units, sentence_starts

Arrays = Mapping[str, NDArray[Any]]
Entry = tuple[str, Arrays]  # a side, and what one document adds to each of its arrays
TRAIN, DEV = "train", "dev"
# "tokens" has every document's, then a separator. One that is masked with the token before it is inverted.
# "ends" and "sentences" are places among them. ELMo's unknown words are numbered on from the vocabulary.
_PLACES = ("ends", "sentences")
_CHARACTERS_AT_ONCE = 1 << 20


def write(folder: Path, entries: Iterable[Entry]) -> None:
    """In an entry, places count from its own first token."""
    origins = {TRAIN: 0, DEV: 0}
    with ExitStack() as stack:
        files: dict[str, IO[bytes]] = {}
        for side, arrays in entries:
            for name, values in arrays.items():
                if (file := f"{side}.{name}.{values.dtype}") not in files:
                    files[file] = stack.enter_context((folder / file).open("wb"))
                files[file].write((values + origins[side] if name in _PLACES else values).tobytes())
            origins[side] += len(arrays["tokens"])


def read(folder: Path, side: str) -> Arrays:
    """Empty if the side is."""
    return {
        file.suffixes[0][1:]: np.memmap(file, file.suffix[1:], "r").view(np.ndarray)
        for file in folder.glob(f"{side}.*")
        if file.stat().st_size
    }


def side_of(content: bytes, dev_share: float) -> str:
    """By content, so that copies stay together."""
    return DEV if xxhash.xxh3_64_intdigest(content) < dev_share * 2**64 else TRAIN


@dataclass
class Tokenizing:
    tokenizer: Tokenizer
    separator: int
    sentences: bool = False
    units: Units | None = None
    _unknown_words: Counter[str] = field(default_factory=Counter)  # so far, on each side

    def entries(self, documents: Iterable[tuple[str, str]]) -> Iterator[Entry]:
        """From sides and texts."""
        for slab in _slabs(documents):
            sides, texts = zip(*slab, strict=True)
            for side, arrays in zip(
                sides, self._arrays(sides, list(map(whole_characters, texts))), strict=True
            ):
                if len(arrays["tokens"]):
                    tokens = np.append(arrays["tokens"], np.int32(self.separator))
                    yield side, {**arrays, "tokens": tokens, "ends": np.array([len(tokens)], np.int64)}

    def _arrays(self, sides: Iterable[str], texts: list[str]) -> Iterator[Arrays]:
        backend = self.tokenizer.backend
        if isinstance(self.tokenizer, WordTokenizer):
            yield from (self._spelt(self.tokenizer, *one) for one in zip(sides, texts, strict=True))
        elif not (self.sentences or self.units):
            for found in backend.encode_batch_fast(texts, add_special_tokens=False):
                yield {"tokens": np.array(found.ids, np.int32)}
        else:
            for text, found in zip(texts, backend.encode_batch(texts, add_special_tokens=False), strict=True):
                offsets = np.fromiter(chain.from_iterable(found.offsets), np.int64).reshape(-1, 2)
                yield self._located(text, np.array(found.ids, np.int32), offsets)

    def _located(self, text: str, tokens: NDArray[np.int32], offsets: Indexes) -> Arrays:
        if self.units and len(tokens):
            tokens = np.where(self.units.joined(text, offsets), ~tokens, tokens)
        if not self.sentences:
            return {"tokens": tokens}
        starts = np.unique(np.append(0, offsets[:, 1].searchsorted(sentence_starts(text), "right")))
        return {"tokens": tokens, "sentences": starts[starts < len(tokens)].astype(np.int64)}

    def _spelt(self, tokenizer: WordTokenizer, side: str, text: str) -> Arrays:
        words = tokenizer.words(text)
        numbers = {word: tokenizer.backend.token_to_id(word) for word in words}
        unknown = [word for word, number in numbers.items() if number is None]
        first = len(tokenizer.known) + self._unknown_words[side]
        numbers |= {word: number for number, word in enumerate(unknown, first)}
        self._unknown_words[side] += len(unknown)
        return {
            "tokens": np.array([numbers[word] for word in words], np.int32),
            "spellings": tokenizer.spell(unknown),
        }


def _slabs(documents: Iterable[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    slab, length = [], 0
    for document in documents:
        slab.append(document)
        if (length := length + len(document[1])) > _CHARACTERS_AT_ONCE:
            yield slab
            slab, length = [], 0
    if slab:
        yield slab
