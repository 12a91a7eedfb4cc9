"""BLEU, ROUGE, METEOR and CIDEr-D. Each gives its scores, and a signature that says how they were made."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from itertools import chain, zip_longest
from statistics import fmean
from types import SimpleNamespace

from nimbert.errors import NimbertError, require
from nimbert.han import HAN
from nimbert.metrics.wordnet import NO_SYNONYMS, open_wordnet

MOST_WORDS = 5000  # in a text, for the metrics whose work grows with the product of two lengths
_KANA = re.compile(r"[\u3040-\u30ff]")
_UNSPACED = re.compile(f"{HAN.pattern}|{_KANA.pattern}")
_PUNCTUATION = re.compile(r"[\W_]+")
_ORDERS, _LENGTH_SPREAD = range(1, 5), 6.0
_ROUGE_SCORE_VERSION = "0.1.2"  # whose figures ours equal, in a fraction of its time

Scored = tuple[dict[str, float], str]


@dataclass(frozen=True)
class Corpus:
    candidates: Sequence[str]
    references: Sequence[Sequence[str]]  # for each candidate, one or more

    @cached_property
    def _letters(self) -> str:
        return "".join(filter(str.isalpha, "".join(chain.from_iterable(self.references))))

    @cached_property
    def script(self) -> str:
        """As sacrebleu names its tokenizer. The references decide, so that all systems are scored alike."""
        if 10 * len(_KANA.findall(self._letters)) > len(self._letters):
            return "char"
        return "zh" if 20 * len(HAN.findall(self._letters)) > len(self._letters) else "13a"

    @cached_property
    def is_ascii(self) -> bool:
        """But for the odd accent, as English is."""
        return 200 * (len(self._letters) - len(self._letters.encode("ascii", "ignore"))) <= len(self._letters)

    @property
    def reference_count(self) -> str:
        counts = set(map(len, self.references))
        return str(counts.pop()) if len(counts) == 1 else "var"


def bleu(corpus: Corpus) -> Scored:
    require("sacrebleu", extra="metrics", purpose="BLEU")
    from sacrebleu.metrics.bleu import BLEU

    metric = BLEU(tokenize=corpus.script)
    found = metric.corpus_score(corpus.candidates, list(zip_longest(*corpus.references)))
    return {"bleu": min(found.score / 100, 1.0)}, f"sacrebleu|{metric.get_signature()}"


def rouge(corpus: Corpus, *, stem: bool = False) -> Scored:
    """The mean F1, against each candidate's closest reference."""
    require("rapidfuzz", extra="metrics", purpose="ROUGE")
    from rapidfuzz.distance import LCSseq

    stemmed = _stemmer() if stem else str
    # rouge-score's rule keeps only a to z and digits, which leaves nothing of Chinese.
    split = re.compile("[a-z0-9]+").findall if corpus.is_ascii else _words

    def tokenize(text: str) -> list[str]:
        return [stemmed(word) if len(word) > 3 else word for word in split(text.lower()) or _words(text)]

    def f1s(ours: list[str], theirs: list[str]) -> list[float]:
        grams = [(Counter(_grams(ours, n)), Counter(_grams(theirs, n))) for n in (1, 2)]
        found = [2 * (a & b).total() / (a.total() + b.total() or 1) for a, b in grams]
        return [*found, 2 * LCSseq.similarity(ours, theirs) / (len(ours) + len(theirs) or 1)]

    _check_lengths(corpus, "ROUGE")
    rows = [
        list(map(max, zip(*(f1s(ours, tokenize(one)) for one in theirs), strict=True)))
        for ours, theirs in zip(map(tokenize, corpus.candidates), corpus.references, strict=True)
    ]
    scores = dict(zip(("rouge1", "rouge2", "rougeL"), map(fmean, zip(*rows, strict=True)), strict=True))
    settings = {"tok": "ascii" if corpus.is_ascii else "unicode", "stem": "porter" if stem else "no"}
    return scores, _signature("rouge-score", corpus, settings | {"version": _ROUGE_SCORE_VERSION})


def meteor(corpus: Corpus) -> Scored:
    """The variant of 2007, as nltk has it. Version 1.5, which COCO uses, gives much lower figures."""
    require("nltk", extra="metrics", purpose="METEOR")
    require("sacrebleu", extra="metrics", purpose="METEOR")
    from nltk.translate.meteor_score import meteor_score
    from sacrebleu.metrics.bleu import BLEU

    _check_lengths(corpus, "METEOR")
    spaced, stemmer = BLEU(tokenize=corpus.script).tokenizer, SimpleNamespace(stem=_stemmer())
    wordnet = open_wordnet() if corpus.script == "13a" else NO_SYNONYMS
    score = fmean(
        meteor_score(
            [spaced(one).split() for one in theirs], spaced(ours).split(), stemmer=stemmer, wordnet=wordnet
        )
        for ours, theirs in zip(corpus.candidates, corpus.references, strict=True)
    )
    settings = {"tok": corpus.script, "wordnet": wordnet.get_version(), "version": version("nltk")}
    return {"meteor": score}, _signature("nltk-meteor-2007", corpus, settings)


def cider(corpus: Corpus) -> Scored:
    """CIDEr-D, from 0 to 10: cosines of TF-IDF weighted n-grams, clipped, and damped by a gap in length."""
    if len(set(map(tuple, corpus.references))) < 2:
        raise NimbertError(
            "CIDEr weighs words by how rare they are among the rows, so it needs several different ones"
        )
    references = [list(map(_words, row)) for row in corpus.references]
    rows_with = Counter(
        gram
        for row in references
        for gram in {gram for words in row for n in _ORDERS for gram in _grams(words, n)}
    )

    def weighted(words: list[str]) -> list[dict[tuple[str, ...], float]]:
        counts = (Counter(_grams(words, n)).items() for n in _ORDERS)
        return [
            {gram: k * math.log(len(references) / (rows_with[gram] or 1)) for gram, k in one}
            for one in counts
        ]

    scores = []
    for words, row in zip(map(_words, corpus.candidates), references, strict=True):
        ours = weighted(words)
        scores.append(
            fmean(
                fmean(map(_clipped_cosine, ours, weighted(theirs), strict=True))
                * math.exp(-(((len(words) - len(theirs)) / _LENGTH_SPREAD) ** 2) / 2)
                for theirs in row
            )
        )
    return {"cider": 10 * fmean(scores)}, _signature(
        "cider-d", corpus, {"tok": "unicode", "idf": "references"}
    )


def _clipped_cosine(ours: dict[tuple[str, ...], float], theirs: dict[tuple[str, ...], float]) -> float:
    shared = sum(min(ours.get(gram, 0), weight) * weight for gram, weight in theirs.items())
    return shared and shared / math.hypot(*ours.values()) / math.hypot(*theirs.values())


def _grams(words: list[str], n: int) -> list[tuple[str, ...]]:
    return list(zip(*(words[i:] for i in range(n)), strict=False))


def _words(text: str) -> list[str]:
    """In lower case and without punctuation. A Chinese character is a word."""
    kept = _PUNCTUATION.sub(_unless_marks, unicodedata.normalize("NFC", text).lower())
    return _UNSPACED.sub(r" \g<0> ", kept).split()


def _unless_marks(found: re.Match[str]) -> str:
    """To `re`, the vowel signs of Hindi are not letters."""
    return "".join(one if unicodedata.category(one)[0] == "M" else " " for one in found[0])


def _stemmer() -> Callable[[str], str]:
    require("nltk", extra="metrics", purpose="stemming")
    from nltk.stem.porter import PorterStemmer

    return cache(PorterStemmer().stem)


def is_too_long(text: str) -> bool:
    return len(text) > MOST_WORDS and len(_words(text)) > MOST_WORDS


def _check_lengths(corpus: Corpus, metric: str) -> None:
    for row, (ours, theirs) in enumerate(zip(corpus.candidates, corpus.references, strict=True), 1):
        if any(map(is_too_long, (ours, *theirs))):
            raise NimbertError(f"row {row} has a text of over {MOST_WORDS:,} words, the limit for {metric}")


def _signature(name: str, corpus: Corpus, settings: dict[str, str]) -> str:
    return "|".join([name, f"nrefs:{corpus.reference_count}", *map(":".join, settings.items())])
