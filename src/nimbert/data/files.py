"""From a path or a pipe to bytes, and from bytes to lines, in flat memory."""

import codecs
import gzip
import io
import re
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from nimbert.data.table import log, quoted, row_error
from nimbert.errors import NimbertError

MAX_LINE = 16 << 20
MAX_UNPACKED = 8 << 30
MAX_PACKING_RATIO = 500  # text shrinks about 4 times and very repetitive text 300; a run of one byte, 1,000

_BLOCK = 1 << 18
_EVIDENCE_BLOCKS = 16
_OPENING_FENCE, _CLOSING_FENCE = re.compile(rb"(?:\xef\xbb\xbf)?```\w*\r?\n"), re.compile(rb"(?<=\n)```\s*\Z")
_FENCE_BYTES = 32


def open_bytes(path: Path | None, name: str) -> IO[bytes]:
    """The content of a file or of standard input (None), unpacked and able to rewind."""
    if path is None:
        stream = _spool(_piped(sys.stdin.buffer, name))
    elif path.is_file():
        stream = path.open("rb")
    else:
        with path.open("rb") as pipe:
            stream = _spool(_piped(pipe, name))
    if peek(stream, 2) != b"\x1f\x8b":
        return stream
    with stream:
        try:
            return _spool(_unpacked(stream, name))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise NimbertError(f"{name} is a damaged gzip file: {error}") from error


def peek(stream: IO[bytes], size: int) -> bytes:
    start = stream.read(size)
    stream.seek(0)
    return start


def unfenced(stream: IO[bytes]) -> IO[bytes]:
    """What a Markdown code block holds, as when a table is copied from a chat."""
    opening = _OPENING_FENCE.match(peek(stream, _FENCE_BYTES))
    tail_start = stream.seek(max(0, stream.seek(0, io.SEEK_END) - _FENCE_BYTES))
    closing = _CLOSING_FENCE.search(stream.read())
    stream.seek(0)
    if not (opening and closing):
        return stream
    with stream:
        stream.seek(opening.end())
        copy = _spool(iter(partial(stream.read, _BLOCK), b""))
    copy.truncate(tail_start + closing.start() - opening.end())
    return copy


def check_unpacked_size(name: str, *, packed: int, unpacked: int) -> None:
    if unpacked > min(MAX_UNPACKED, max(packed * MAX_PACKING_RATIO, 64 << 20)):
        limits = f"{MAX_UNPACKED >> 30} GiB or {MAX_PACKING_RATIO} times its size"
        raise NimbertError(f"{name} unpacks to more than the limit of {limits}")


def _piped(pipe: IO[bytes], name: str) -> Iterator[bytes]:
    for count, block in enumerate(iter(partial(pipe.read, _BLOCK), b"")):
        if count * _BLOCK >= MAX_UNPACKED:
            raise NimbertError(f"{name} is over {MAX_UNPACKED >> 30} GiB, the limit for a pipe: use a file")
        yield block


def _unpacked(stream: IO[bytes], name: str) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=stream, mode="rb") as content:
        while block := content.read(_BLOCK):
            # Against the part read so far, so that a bomb is stopped at its start.
            check_unpacked_size(name, packed=stream.tell(), unpacked=content.tell())
            yield block


def _spool(blocks: Iterator[bytes]) -> IO[bytes]:
    with ExitStack() as on_failure:
        copy = on_failure.enter_context(tempfile.TemporaryFile())
        copy.writelines(blocks)
        copy.seek(0)
        on_failure.pop_all()
    return copy


class TextFile:
    """Text that is known to decode to its end, and can be read from the start many times."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        weakref.finalize(self, stream.close)
        self.name = name
        self.length = 0
        self.has_quotes = False
        self._overlong_row: int | None = None
        encoding = _detect_encoding(stream, name)
        self._survey(stream, encoding)
        self._text = io.TextIOWrapper(stream, encoding, newline="")

    def read(self, size: int) -> str:
        self._text.seek(0)
        return self._text.read(min(size, self.length))  # `read` sets aside all the memory it is asked for

    def lines(self) -> Iterator[str]:
        """Every line with its ending. Only the latest such iterator may be used."""
        if self._overlong_row:
            raise row_error(self.name, self._overlong_row, f"the line is over {MAX_LINE:,} characters long")
        self._text.seek(0)
        before = ""
        for line in self._text:
            if line != "\r\n" or not before.endswith("\r"):  # Python's csv can end rows in \r\r\n on Windows
                yield line.removeprefix("\ufeff")  # files that were joined each bring a byte-order mark
            before = line

    def _survey(self, stream: IO[bytes], encoding: str) -> None:
        """Find trouble now, rather than after an hour of work on the rows before it."""
        decoder = codecs.getincrementaldecoder(encoding)()
        row, line_length = 1, 0
        try:
            for block in _blocks(stream):
                text = decoder.decode(block)
                self.length += len(text)
                self.has_quotes |= '"' in text
                last_break = max(text.rfind("\n"), text.rfind("\r"))
                line_length = len(text) - last_break - 1 + (line_length if last_break < 0 else 0)
                row += text.count("\n")
                if line_length > MAX_LINE:
                    self._overlong_row = self._overlong_row or row
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            row += error.object.count(b"\n", 0, error.start)
            problem = f"not {encoding} text: the file is damaged, mixes encodings or is no text file"
            raise row_error(self.name, row, problem) from error


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    stream.seek(0)
    return iter(partial(stream.read, _BLOCK), b"")


def _detect_encoding(stream: IO[bytes], name: str) -> str:
    import chardet

    # A lone accent may come after a million plain rows. ASCII blocks say nothing, so they are not kept.
    telling: list[bytes] = []
    for block in _blocks(stream):
        if not telling or not block.isascii():
            telling.append(block)
        if len(telling) > _EVIDENCE_BLOCKS:
            break
    evidence = b"".join(telling)
    guess = chardet.detect(
        evidence,
        max_bytes=_BLOCK * _EVIDENCE_BLOCKS,
        compat_names=False,
        prefer_superset=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC,
        exclude_encodings=("hz", "utf-7"),  # these would rewrite plain ASCII such as ~{ab~}
    )
    # chardet calls short text with a control character binary. What really is binary fails to decode.
    encoding = guess["encoding"] or "utf-8"
    if not encoding.startswith("utf") and not evidence.isascii():
        # One damaged byte makes UTF-8 pass for something else, so show what came of the guess.
        shown = re.findall(r"[^\0-\x7f].*", evidence.decode(encoding, "replace"))[:1]
        log.warning("%s is not UTF-8: read as %s, as in %s", name, encoding, quoted("".join(shown)))
    return encoding


@contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NimbertError(
            f"cannot read {error.filename or 'the input'}: {error.strerror or error}"
        ) from error
