"""From files and folders of raw text to documents, in flat memory."""

import mimetypes
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import xxhash

from nimbert.data import names, records, sheets
from nimbert.data.documents import documents_of, within_limit
from nimbert.data.examples import read_examples
from nimbert.data.files import TextFile, file_errors, open_bytes, peek
from nimbert.data.folders import entries
from nimbert.data.jsonfiles import is_json
from nimbert.data.sources import PARQUET, Source, suffix_of
from nimbert.data.table import Columns, counted, listed, log
from nimbert.errors import NimbertError
from nimbert.messages import silenced

_OURS = ("nimbert.json", "nimbert-run")  # they mark a model or a run that lies among the texts
_ARCHIVE = re.compile(rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar", re.DOTALL)
_PATHS_JUDGED = 100
_NOT_TEXT = ("image/", "audio/", "video/", "application/pdf")


class Corpus:
    """It can be read many times. Paragraphs, or sentences that had a line each, are a line apart."""

    def __init__(
        self, sources: Sequence[Source], text: tuple[str, ...] = (), sheet: str | None = None
    ) -> None:
        if not sources:
            raise NimbertError("name at least one file or folder of text")
        self._asked, self._sheet, self._read_before = Columns(text), sheet, False
        self.files, self._held = list[Path](), list[str]()
        sources = [one for source in sources for one in _unlisted(source)]
        with file_errors():
            for source in sources:
                if isinstance(source, str | os.PathLike):
                    self.files += self._located(source)
                else:
                    self._held += self._rows(source)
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
                    for piece in filter(None, map(str.strip, within_limit(document))):
                        found = True
                        yield piece
        self._read_before = True
        if not found:
            raise NimbertError(f"{self.name} has no text")

    def _located(self, source: str | os.PathLike[str]) -> list[Path]:
        if (path := Path(source).expanduser()).is_file():
            return [path]
        if path.is_dir():
            files = [file for file in _files(path) if file.stat().st_size]
            others = {file for file in files if (mimetypes.guess_type(file)[0] or "").startswith(_NOT_TEXT)}
            if others:
                log.warning(
                    "%s: skipped %s of another kind, such as %s",
                    path,
                    counted(len(others), "file"),
                    min(others),
                )
            return [file for file in files if file not in others]
        copy = Path(self._copies.name, f"pipe {len(self.files) + 1}")  # since it can be read only once
        with open_bytes(None if source == "-" else path, str(source)) as pipe, copy.open("wb") as stream:
            shutil.copyfileobj(pipe, stream)
        return [copy]

    @cached_property
    def _copies(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(ignore_cleanup_errors=True)

    def _rows(self, source: Source) -> Iterator[str]:
        with silenced(self._read_before):
            examples = read_examples(source, self._asked, labelled=True, sheet=self._sheet, task="lm")
        return (example.text.replace("\r\n", "\n") for example in examples)

    def _of_file(self, path: Path) -> Iterator[str]:
        with open_bytes(path, str(path)) as stream:
            if _ARCHIVE.match(start := peek(stream, 512)):
                raise NimbertError(f"{path} is an archive: unpack it, or pack each file with gzip")
            if not start.startswith((PARQUET, *sheets.SIGNATURES)):
                file = TextFile(stream, str(path))
                if not self._is_table(file, suffix_of(path)):
                    yield from documents_of(file)
                    return
        yield from self._rows(path)

    def _is_table(self, file: TextFile, suffix: str) -> bool:
        if suffix in (".csv", ".tsv") or is_json(file, suffix):
            return True
        cells = re.split(r"[\t,;|](?! )", file.read(4096).lstrip().partition("\n")[0].replace('"', ""))
        headers = names.TEXTS[0] | set(map(names.key, self._asked.text))
        keys = set(map(names.key, cells))
        named = any(map(str.isdigit, self._asked.text)) or keys & headers or len(keys & names.HEADERS) > 1
        return len(cells) > 1 and bool(named)


def _unlisted(source: Source) -> list[Source]:
    """A list of files, as from a glob, is not a list of texts, even if a few of them are missing."""
    if not isinstance(source, list | tuple | Iterator):
        return [source]
    items = list(source)
    judged = items[:_PATHS_JUDGED]
    return items if 2 * sum(map(_is_path, judged)) >= len(judged) > 0 else [items]


def _is_path(item: object) -> bool:
    return isinstance(item, os.PathLike) or (isinstance(item, str) and item != "" and Path(item).exists())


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
