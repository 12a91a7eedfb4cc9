"""From files and folders of raw text to documents, in flat memory."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby, islice, pairwise
from pathlib import Path

import xxhash

from nimbert.data import records, sheets
from nimbert.data.examples import read_examples
from nimbert.data.files import TextFile, file_errors, open_bytes, peek
from nimbert.data.folders import entries
from nimbert.data.jsonfiles import is_json
from nimbert.data.sources import PARQUET, Source, suffix_of
from nimbert.data.table import SAMPLE_ROWS, Columns, listed
from nimbert.errors import NimbertError
from nimbert.han import HAN
from nimbert.messages import silenced

LONGEST_DOCUMENT = 200_000  # characters
_PASSAGE = 5000  # of text that does not say where its documents end
_OURS = ("nimbert.json", "nimbert-run")  # they mark a model or a run that lies among the texts
_WIKI_TAG = re.compile(r'<doc id="|</doc>\s*$')
_WIKITEXT_TITLE, _WIKITEXT_SIGN = re.compile(r" = [^=].* = $"), re.compile(r" @([-.,])@ | <unk>")
_SENTENCE_END = re.compile(r"""[.!?。！？…]["'”’)）]*$""")


class Corpus:
    """It can be read many times. Paragraphs, or sentences that had a line each, are a line apart."""

    def __init__(self, sources: Sequence[Source], text: tuple[str, ...] = ()) -> None:
        if not sources:
            raise NimbertError("name at least one file or folder of text")
        self._asked, self._read_before = Columns(text), False
        self.files, self._held = list[Path](), list[str]()
        with file_errors():
            for source in sources:
                if not isinstance(source, str | os.PathLike) or source == "-":
                    self._held += self._rows(source)
                elif (path := Path(source).expanduser()).is_dir() or path.is_file():
                    self.files += _files(path)
                else:  # a pipe can be read only once
                    self._held += self._rows(path)
            self.size = sum(file.stat().st_size for file in self.files) + sum(map(len, self._held))
        self.name = listed(
            [str(one) if isinstance(one, str | os.PathLike) else "the data" for one in sources], 3
        )
        kinds = {records.is_named_so(file) for file in self.files} | ({False} if self._held else set())
        if len(kinds) > 1:
            raise NimbertError(f"{self.name} has both TFRecord files and text: give one kind")
        self.is_records = kinds == {True}

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128(ascii((self._asked.text, self._held)).encode())
        with file_errors():
            for file in self.files:
                with file.open("rb") as stream:
                    for block in iter(partial(stream.read, 1 << 20), b""):
                        digest.update(block)
        return digest.hexdigest()

    def documents(self) -> Iterator[str]:
        if self.is_records:
            raise NimbertError(f"{self.name} holds token ids, and this needs text")
        found = False
        with file_errors():
            for documents in (self._held, *map(self._of_file, self.files)):
                for document in documents:
                    for piece in filter(None, map(str.strip, _cut(document))):
                        found = True
                        yield piece
        self._read_before = True
        if not found:
            raise NimbertError(f"{self.name} has no text")

    def _rows(self, source: Source) -> Iterator[str]:
        with silenced(self._read_before):
            examples = read_examples(source, self._asked, labelled=True, task="lm")
        return (example.text.replace("\r\n", "\n") for example in examples)

    def _of_file(self, path: Path) -> Iterator[str]:
        stream, suffix = open_bytes(path, str(path)), suffix_of(path)
        if (
            self._asked.text
            or suffix in (".csv", ".tsv")
            or peek(stream, 5).startswith((PARQUET, *sheets.SIGNATURES))
        ):
            stream.close()
            yield from self._rows(path)
        elif is_json(file := TextFile(stream, str(path)), suffix):
            yield from self._rows(path)
        else:
            yield from _of_lines(file)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if any((path / name).exists() for name in _OURS):
        return []
    inside = (
        one
        for one in entries(path)
        if not (one.is_symlink() and path.resolve().is_relative_to(one.resolve()))
    )
    return [file for one in inside for file in _files(one)]


def _of_lines(file: TextFile) -> Iterator[str]:
    head = [line.rstrip("\r\n") for line in islice(file.lines(), SAMPLE_ROWS)]
    lines = (line.rstrip("\r\n") for line in file.lines())
    first = next((line for line in head if line.strip()), "")
    if _WIKI_TAG.match(first):
        return _joined((None if _WIKI_TAG.match(line) else line for line in lines), LONGEST_DOCUMENT)
    if _WIKITEXT_TITLE.match(first):
        return _joined(map(_from_wikitext, lines), LONGEST_DOCUMENT)
    head = list(map(str.strip, head))
    if _is_wrapped(head):
        paragraphs = _joined((line.strip() or None for line in lines), _PASSAGE)
        return _joined(map(_unwrapped, paragraphs), _PASSAGE)
    blocks = [len(list(block)) for filled, block in groupby(head, bool) if filled]
    if len(blocks) > 1 and sum(blocks) >= 2 * len(blocks):
        return _joined((line.strip() or None for line in lines), LONGEST_DOCUMENT)
    return _joined(lines, _PASSAGE)


def _joined(lines: Iterable[str | None], enough: int) -> Iterator[str]:
    """None ends a document, as does having `enough` characters."""
    document, length = list[str](), 0
    for line in lines:
        if line and not line.isspace():
            document.append(line.strip())
            length += len(line)
        if document and (line is None or length >= enough):
            yield "\n".join(document)
            document, length = [], 0
    yield "\n".join(document)


def _from_wikitext(line: str) -> str | None:
    if line.startswith(" = "):
        return None if _WIKITEXT_TITLE.match(line) else ""
    return _WIKITEXT_SIGN.sub(r"\1", line)


def _is_wrapped(head: list[str]) -> bool:
    """Lines that go on are then of about one length, and seldom end a sentence."""
    broken = [line for line, following in pairwise(head) if line and following]
    width = sorted(map(len, broken))[len(broken) * 9 // 10] if broken else 0
    full = [line for line in broken if len(line) >= 0.8 * width and not _SENTENCE_END.search(line)]
    return 20 <= width <= 120 and len(full) > 0.6 * len(broken)


def _unwrapped(paragraph: str) -> str:
    return re.sub(rf"(?<={HAN.pattern})\n|\n(?={HAN.pattern})", "", paragraph).replace("\n", " ")


def _cut(document: str) -> Iterator[str]:
    start = 0
    while len(document) - start > LONGEST_DOCUMENT:
        limit = start + LONGEST_DOCUMENT
        stop = next((at for gap in "\n " if (at := document.rfind(gap, limit - _PASSAGE, limit)) > 0), limit)
        yield document[start:stop]
        start = stop
    yield document[start:]
