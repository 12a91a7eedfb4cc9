"""More texts like the user's own, for the teacher to label."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nimbert.runtime.model import Model
from nimbert.tasks.fill import ANY_MASK, Fill
from nimbert.tasks.task import Detail
from nimbert.text.tokenizer import Text, sides_of
from nimbert.text.words import Place, replaced, word_places
from nimbert.training.progress import tracked

_PASSES = 4  # each masks every fourth word
_CHOICES = 10
_REPLACED_SHARE, _CROPPED_SHARE = 0.3, 0.25


@dataclass(frozen=True)
class _Source:
    text: str
    words: list[Place]
    choices: list[list[str]]  # for each word


def variants(texts: Sequence[Text], filler: Model | None, seed: int) -> Iterator[Text]:
    """Without end, each text in turn with some words replaced, and at times cut to a phrase.

    The new words are those that `filler` would put under a mask, or else any from these texts.
    """
    sides = list(dict.fromkeys(sides_of(texts)))
    sources = {side: _source(ANY_MASK.sub(" ", side)) for side in sides}
    if filler:
        _suggest(list(sources.values()), filler)
    anywhere = [one.text[slice(*word)] for one in sources.values() for word in one.words] or [""]
    draw = random.Random(seed)

    def vary(side: str, *, cropped: bool) -> str:
        source = sources[side]
        if not source.words:
            return side
        count = (
            draw.randint((len(source.words) + 3) // 4, len(source.words)) if cropped else len(source.words)
        )
        first = draw.randint(0, len(source.words) - count)
        words, choices = source.words[first : first + count], source.choices[first : first + count]
        changes = {
            word: draw.choice(own or anywhere)
            for word, own in zip(words, choices, strict=True)
            if (own or not filler) and draw.random() < _REPLACED_SHARE
        }
        return replaced(source.text[: words[-1][1]], changes)[words[0][0] :]

    while True:
        for text in texts:
            if isinstance(text, str):
                yield vary(text, cropped=draw.random() < _CROPPED_SHARE)
            else:
                yield vary(text[0], cropped=False), vary(text[1], cropped=False)


def _source(text: str) -> _Source:
    words = word_places(text)
    return _Source(text, words, [[] for _ in words])


def _suggest(sources: list[_Source], filler: Model) -> None:
    """Every word is masked once, so any number of variants costs the same."""
    task = filler.runner.task(Fill.name)
    assert isinstance(task, Fill)
    asked = [
        (one, slice(turn, None, _PASSES)) for one in sources for turn in range(min(_PASSES, len(one.words)))
    ]
    masked = (replaced(one.text, dict.fromkeys(one.words[some], task.mask)) for one, some in asked)
    results = tracked(
        "Finding other words", filler.runner.results(task, masked, Detail(top_k=_CHOICES)), len(asked)
    )
    for (one, some), filled in zip(asked, results, strict=True):
        for word, choices, candidates in zip(
            one.words[some], one.choices[some], filled.candidates, strict=True
        ):
            own = one.text[slice(*word)]
            others = (new.text for new in candidates if new.text.isalnum() and new.text != own.lower())
            choices += (new.capitalize() if own.istitle() else new for new in others if own.isalnum())
