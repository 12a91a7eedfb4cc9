"""Cutting documents into slices that a model reads in one window."""

from collections.abc import Sequence

from tokenizers import models

from nimbert.text.tokenizer import Tokenizer, whole_characters
from nimbert.text.windows import windows
from nimbert.text.words import Place

MOST_TOKENS = 512  # a longer passage would not show where the match is
_SPARE_TOKENS = 4
_LONGEST_WORD = 16  # tokens; a longer run without a space is cut anywhere


def passages(tokenizer: Tokenizer, texts: Sequence[str], room: int) -> list[list[Place]]:
    """Overlapping places of at most `room` tokens that cover each text. A blank text has none."""
    found = [[(0, len(text))] if text.strip() else [] for text in texts]
    long = [i for i, text in enumerate(texts) if found[i] and len(text.encode(errors="replace")) >= room]
    read = tokenizer.backend.encode_batch(
        [whole_characters(texts[i]) for i in long], add_special_tokens=False
    )
    # There a word takes more tokens when it opens a text.
    spare = min(_SPARE_TOKENS, room // 8) if isinstance(tokenizer.backend.model, models.BPE) else 0
    for i, tokens in zip(long, read, strict=True):
        if len(tokens) > room:
            found[i] = _cut(texts[i], tokens.offsets, room - spare)
    return found


def _cut(text: str, offsets: list[Place], room: int) -> list[Place]:
    def opens_word(token: int) -> bool:
        """Tokenizers differ in whether the space belongs to the token."""
        start = offsets[token][0]
        return any(map(str.isspace, text[offsets[token - 1][1] : start + 1]))

    def edge(token: int, step: int) -> int:
        """Where the nearest token in this direction starts that opens a word."""
        if token in (0, len(offsets)):
            return token and len(text)
        near = range(token, token + step * min(_LONGEST_WORD, room // 8), step)
        return offsets[next(filter(opens_word, near), token)][0]

    places = []
    for first, last in windows(len(offsets), room):
        start, end = edge(first, 1), edge(last, -1)
        piece = text[start:end]
        places.append((end - len(piece.lstrip()), start + len(piece.rstrip())))
    return [(start, end) for start, end in places if start < end]
