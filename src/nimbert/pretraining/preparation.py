"""From a corpus to a store, with some of its documents held out."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import xxhash

from nimbert.data.corpus import Corpus
from nimbert.data.records import read_records
from nimbert.data.table import counted
from nimbert.errors import NimbertError, whole_number
from nimbert.pretraining import store
from nimbert.pretraining.feeds import recorded_entries
from nimbert.pretraining.pretexts import Pretext
from nimbert.pretraining.store import DEV, TRAIN, Arrays, Entry, Tokenizing, side_of
from nimbert.text.marks import mark_ids
from nimbert.text.units import Unit, Units

log = logging.getLogger("nimbert")
SHORTEST, LONGEST = 8, 8192  # sequences
_DEV_SHARE, _DEV_BYTES = 0.05, 500_000
_TOKENS_JUDGED = 1_000_000


def check_length(length: int, longest: int = LONGEST) -> int:
    if whole_number("length", length, SHORTEST) > longest:
        raise NimbertError(f"length can be at most {longest:,}")
    return int(length)


@dataclass(frozen=True)
class Preparation:
    corpus: Corpus
    unit: Unit = "tokens"
    terms: tuple[str, ...] = ()
    dev: Corpus | None = None
    holds_out: bool = True  # without `dev`

    @property
    def digests(self) -> dict[str, str]:
        return {
            "the corpus": self.corpus.digest,
            "the dev text": self.dev.digest if self.dev else "",
            "the list of terms": xxhash.xxh3_128_hexdigest(ascii(self.terms).encode()),
        }

    @property
    def recorded_length(self) -> int | None:
        """What TFRecord files are padded to."""
        for file in self.corpus.files if self.corpus.is_records else ():
            for _, features in read_records(file, (), 1 << 31):
                return len(features["input_mask"])
        return None

    def write(self, folder: Path, pretext: Pretext) -> None:
        if self.dev and self.dev.is_records != self.corpus.is_records:
            raise NimbertError("the corpus and --dev must both be TFRecord files, or both be text")
        share = (
            min(_DEV_SHARE, _DEV_BYTES / max(self.corpus.size, 1)) if self.holds_out and not self.dev else 0
        )
        parts = [(self.corpus, share), *([(self.dev, 1.0)] if self.dev else [])]
        store.write(folder, chain.from_iterable(self._entries(*part, pretext) for part in parts))
        for side, corpus in ((TRAIN, self.corpus), (DEV, self.dev)):
            if corpus:
                _check_known(corpus, store.read(folder, side), pretext)
        sizes = [len(store.read(folder, side).get("tokens", ())) for side in (TRAIN, DEV)]
        log.info(
            f"{self.corpus.name} has {sizes[0]:,} tokens"
            + f", and {sizes[1]:,} more are held out" * self.holds_out
        )

    def _entries(self, corpus: Corpus, share: float, pretext: Pretext) -> Iterator[Entry]:
        if corpus.is_records:
            return chain.from_iterable(recorded_entries(file, pretext, share) for file in corpus.files)
        documents = _sided(corpus, share)
        if self.dev and corpus is self.corpus:
            documents = _apart(documents, self.dev)
        units = None if self.unit == "tokens" else Units(self.unit, self.terms)
        return Tokenizing(pretext.base.tokenizer, pretext.separator, pretext.pairs, units).entries(documents)


def _sided(corpus: Corpus, share: float) -> Iterator[tuple[str, str]]:
    """Neither the first document, which may be alone, nor one too large for the share is held out."""
    room, decided = 3 * share * corpus.size, dict[int, str]()
    for number, text in enumerate(corpus.documents()):
        side = side_of(text.encode(errors="replace"), share)
        if side == DEV and share < 1:
            if (key := hash(text)) not in decided:
                decided[key] = DEV if number and len(text) <= room else TRAIN
                room -= len(text) * (decided[key] == DEV)
            side = decided[key]
        yield side, text


def _apart(documents: Iterator[tuple[str, str]], dev: Corpus) -> Iterator[tuple[str, str]]:
    """The dev file often lies in the corpus's folder."""
    held, shared, kept = set(map(hash, dev.documents())), 0, False
    for side, text in documents:
        if hash(text) in held:
            shared += 1
        else:
            kept = True
            yield side, text
    if not kept:
        raise NimbertError(f"the whole corpus is also in {dev.name}: name another text, or leave out --dev")
    if shared:
        log.info("Leaving out %s also in %s", counted(shared, "document"), dev.name)


def _check_known(corpus: Corpus, side: Arrays, pretext: Pretext) -> None:
    """A token that the vocabulary lacks can never be a target."""
    if not side:
        raise NimbertError(f"{corpus.name} has no text that the tokenizer keeps")
    unknown = mark_ids(pretext.base.tokenizer.backend).get("unk")
    tokens = side["tokens"][:_TOKENS_JUDGED]
    share = np.isin(
        tokens[tokens != pretext.separator], [] if unknown is None else [unknown, ~unknown]
    ).mean()
    problem = f"{corpus.name}: the vocabulary lacks {share:.0%} of its tokens"
    if share > 0.5:
        raise NimbertError(f"{problem}: choose a model or a tokenizer for its language")
    if share > 0.05:
        log.warning(problem)
