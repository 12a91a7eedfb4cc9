"""Cutting documents into slices that a model reads in one window."""

from collections.abc import Sequence

from nimbert.text.tokenizer import Tokenizer, whole_characters
from nimbert.text.windows import windows
from nimbert.text.words import Place

MOST_TOKENS = 512  # a longer passage would not show where the match is
_LONGEST_WORD = 16  # tokens; a longer run without a space is cut anywhere


def passages(tokenizer: Tokenizer, texts: Sequence[str], room: int) -> list[list[Place]]:
    """Overlapping places of at most `room` tokens that cover each text. A blank text has none."""
    found = [[(0, len(text))] if text.strip() else [] for text in texts]
    long = [i for i, text in enumerate(texts) if found[i] and len(text.encode(errors="replace")) >= room]
    read = tokenizer.backend.encode_batch(
        [whole_characters(texts[i]) for i in long], add_special_tokens=False
    )
    for i, tokens in zip(long, read, strict=True):
        if len(tokens) > room:
            found[i] = _cut(texts[i], tokens.offsets, room)
    return found


def _cut(text: str, offsets: list[Place], room: int) -> list[Place]:
    def edge(token: int, step: int) -> int:
        """Where the nearest token in this direction starts that also starts a word."""
        if token in (0, len(offsets)):
            return token and len(text)
        starts = [offsets[token + step * i][0] for i in range(min(_LONGEST_WORD, room // 8) or 1)]
        return next((at for at in starts if any(map(str.isspace, text[at - 1 : at + 1]))), starts[0])

    places = []
    for first, last in windows(len(offsets), room):
        start, end = edge(first, 1), edge(last, -1)
        piece = text[start:end]
        places.append((end - len(piece.lstrip()), start + len(piece.rstrip())))
    return [(start, end) for start, end in places if start < end]
