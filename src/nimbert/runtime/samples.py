"""The texts that int8 is calibrated on, and the others that it is checked on."""

import json
import random
from collections.abc import Callable, Sequence
from pathlib import Path

from nimbert.text.tokenizer import Text

Samples = tuple[list[Text], list[Text]]

_FEWEST_CHECKED = 40
_SAMPLE_CHARACTERS, _CHECK_CHARACTERS = 15_000, 50_000
_CHARACTERS_READ = 2000  # about what one window holds


def builtin_texts() -> Samples:
    texts = json.loads(Path(__file__).with_name("builtin_texts.json").read_bytes())
    return texts[::2], texts[1::2]


def own_texts(
    train: Sequence[Text], dev: Sequence[Text], probes: Callable[[list[Text]], list[Text]] = list
) -> Samples:
    """Check on dev, where a model's calls are as close as they will be in use, and calibrate on train."""
    shuffle = random.Random(0).sample
    spare = list(dict.fromkeys(shuffle(train, len(train))))
    borrowed = min(max(0, _FEWEST_CHECKED - len(dev)), (len(spare) + 1) // 2)
    held_out = _within(shuffle(dev, len(dev)) + spare[:borrowed], _CHECK_CHARACTERS)
    checked = set(held_out)
    sample = _within([text for text in spare if text not in checked], _SAMPLE_CHARACTERS)
    # A few rows say little about the spread of a thousand channels.
    return sample + (probes(builtin_texts()[0]) if len(sample) < _FEWEST_CHECKED else []), held_out


def _within(texts: list[Text], characters: int) -> list[Text]:
    for count, text in enumerate(texts):
        characters -= min(len("".join(text)), _CHARACTERS_READ)
        if characters < 0 and count >= _FEWEST_CHECKED:
            return texts[:count]
    return texts
