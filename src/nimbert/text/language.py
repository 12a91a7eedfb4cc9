"""Just enough language detection to choose a default model."""

import re
from collections.abc import Sequence
from typing import Literal

from nimbert.han import HAN

Language = Literal["english", "chinese", "other"]

_WORD = re.compile(r"[^\W\d_\u3400-\u9fff]+")
_OTHER_CJK = re.compile(r"[\u3040-\u30ff\uac00-\ud7af]")  # kana and hangul
# Common in English and rare in its neighbours, so not "a", "in", "is", "was", "me" or "do".
_ENGLISH = re.compile(
    r"and|you|your|it|have|my|not|cannot|are|how|can|be|but|from|his|she|would|been|were|about|does|did|very"
    r"|please|for|out|up|new|th[aeio].*|wh.+|.*(th|..ing|..ed|..ly|ght|ow|ays?|ss|ck)"
)
_SAMPLE = 2000


def detect(texts: Sequence[str]) -> Language:
    """English or Chinese if nearly all of the texts are, and otherwise "other"."""
    sample = [text[:500].lower() for text in texts[:: max(1, len(texts) // _SAMPLE)]]
    chinese, foreign, english_words, words = 0, 0, 0, 0
    for text in sample:
        found = _WORD.findall(text)
        if len(HAN.findall(text)) > len(found) and not _OTHER_CJK.search(text):
            chinese += 1
        elif 10 * sum(not word.isascii() for word in found) > len(found):
            foreign += 1
        english_words += sum(bool(_ENGLISH.fullmatch(word)) for word in found)
        words += len(found)
    if chinese >= 0.8 * len(sample):
        return "chinese"
    mostly_ascii = chinese + foreign <= 0.05 * len(sample)
    return "english" if mostly_ascii and english_words >= 0.08 * words else "other"
