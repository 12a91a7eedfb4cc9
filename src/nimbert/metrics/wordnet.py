"""METEOR's synonyms, from a WordNet that is already on the machine."""

import io
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from nimbert.errors import NimbertError

DEBIAN_FOLDER = Path("/usr/share/wordnet")
NO_SYNONYMS = SimpleNamespace(synsets=lambda word: [], get_version=lambda: "no")
_LEXICOGRAPHER_FILES = 45


def open_wordnet() -> Any:
    import nltk.corpus

    with suppress(LookupError):
        nltk.corpus.wordnet.ensure_loaded()
        return nltk.corpus.wordnet
    if not (DEBIAN_FOLDER / "data.noun").exists():
        raise NimbertError(
            "METEOR needs WordNet: run 'python -m nltk.downloader wordnet', or install Debian's wordnet-base"
        )
    return _debians()


@cache
def _debians() -> Any:
    import nltk.data
    from nltk.corpus.reader.wordnet import WordNetCorpusReader

    class Reader(WordNetCorpusReader):  # type: ignore[misc]
        """Debian leaves out two files, which synonyms do not need."""

        def open(self, file: str) -> Any:
            if file == "lexnames":
                return io.StringIO("".join(f"{n} unnamed 0\n" for n in range(_LEXICOGRAPHER_FILES)))
            return super().open(file)

        def map_wn(self, version: str = "wordnet") -> None:
            return None

    nltk.data.path.append(str(DEBIAN_FOLDER))  # nltk reads only the folders on this list
    with warnings.catch_warnings(action="ignore"):  # that other languages are missing
        return Reader(str(DEBIAN_FOLDER), None)
