"""Where the documents of a plain text end."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

from nimbert.data.files import TextFile
from nimbert.han import HAN

LONGEST_DOCUMENT = 200_000  # characters
_PASSAGE = 5000  # of text that does not say where its documents end
_JUDGED = 1_000_000  # from a file's start
_WIKI_TAG = re.compile(r'<doc id="[^\n]*?">|</doc>')
_WIKITEXT_TITLE, _WIKITEXT_SIGN = re.compile(r" = [^=].* = $"), re.compile(r" @([-.,])@ | <unk>")
_SENTENCE_END = re.compile(r"""[.!?。！？…]["'”’)）]*$""")


def documents_of(file: TextFile) -> Iterator[str]:
    head = file.read(_JUDGED).replace("\r\r\n", "\n").splitlines()
    lines = (line.rstrip("\r\n") for line in file.lines())
    first = next((line for line in head if line.strip()), "")
    if _WIKI_TAG.match(first):
        return _joined((part for line in lines for part in _between_tags(line)), LONGEST_DOCUMENT)
    if _WIKITEXT_TITLE.match(first):
        return _joined(map(_from_wikitext, lines), LONGEST_DOCUMENT)
    head = list(map(str.strip, head))
    if _is_wrapped(head):
        paragraphs = _joined((line.strip() or None for line in lines), _PASSAGE)
        return _joined(map(_unwrapped, paragraphs), _PASSAGE)
    blocks = [len(list(block)) for filled, block in groupby(head, bool) if filled]
    if len(blocks) > 2 and sum(blocks) >= 2 * len(blocks):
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


def _between_tags(line: str) -> Iterator[str | None]:
    for number, text in enumerate(_WIKI_TAG.split(line)):
        yield from (None, text) if number else (text,)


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


def within_limit(document: str) -> Iterator[str]:
    start = 0
    while len(document) - start > LONGEST_DOCUMENT:
        limit = start + LONGEST_DOCUMENT
        stop = next((at for gap in "\n " if (at := document.rfind(gap, limit - _PASSAGE, limit)) > 0), limit)
        yield document[start:stop]
        start = stop
    yield document[start:]
