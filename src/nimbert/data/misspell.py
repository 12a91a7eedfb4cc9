"""Chinese spelling errors made from similar sounds, as a pinyin keyboard makes them."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from nimbert.errors import require

_CLEAN_SHARE = 0.25
_CHARACTERS_TO_AN_ERROR = 30
_NEAR_SOUND_WEIGHT = 0.2


class Misspeller:
    """A character is swapped for one of `characters`, the more often the commoner that is in the texts."""

    def __init__(self, texts: Iterable[str], characters: Collection[str]) -> None:
        require("pypinyin", extra="train", purpose="making spelling errors")
        from pypinyin import lazy_pinyin

        counts = Counter(character for text in texts for character in text)
        sounds = {one: lazy_pinyin(one)[0] for one in sorted(characters) if counts[one] or _is_common(one)}
        alike = defaultdict(list)
        for character, sound in sounds.items():
            alike[_blurred(sound)].append(character)
        self._swaps = {
            character: {
                other: (counts[other] + 1) ** 0.5 * (1 if sounds[other] == sound else _NEAR_SOUND_WEIGHT)
                for other in alike[_blurred(sound)]
                if other != character
            }
            for character, sound in sounds.items()
            if counts[character]
        }

    def __call__(self, text: str, draw: random.Random) -> str:
        places = [place for place, character in enumerate(text) if self._swaps.get(character)]
        if not places or draw.random() < _CLEAN_SHARE:
            return text
        characters = list(text)
        for place in draw.sample(places, draw.randint(1, 1 + len(places) // _CHARACTERS_TO_AN_ERROR)):
            swaps = self._swaps[text[place]]
            (characters[place],) = draw.choices(list(swaps), list(swaps.values()))
        return "".join(characters)


def _is_common(character: str) -> bool:
    """GB 2312 lists the 3,755 commonest characters first."""
    return b"\xb0" <= character.encode("gb2312", "ignore") < b"\xd8"


def _blurred(sound: str) -> str:
    """Without the differences that many accents lack: zh and z, n and l, -ng and -n."""
    return re.sub(r"^n", "l", re.sub(r"(?<=[zcs])h|(?<=n)g$", "", sound))
