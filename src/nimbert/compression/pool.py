"""The texts that students learn from: the user's own, stretched to as many as there is time for."""

import random
from collections.abc import Iterable, Sequence
from itertools import islice

from nimbert.compression.augment import variants
from nimbert.runtime.model import Model
from nimbert.tasks.write import Rewrite, Writing
from nimbert.text.tokenizer import Text
from nimbert.text.words import word_places

_MOST_VARIANTS = 40  # of a text
_FEWEST_VARIANTS = 3  # that pay for asking a model about its words
_OPENING_WORDS, _WRITTEN_TOKENS = 5, 64


def size(texts: Iterable[Text]) -> int:
    """In bytes, which stand for much the same number of tokens in any language."""
    return sum(len("".join(text).encode(errors="replace")) + 1 for text in texts)


def within(texts: Iterable[Text], most: float) -> list[Text]:
    """The first ones, up to the one that passes this size."""
    taken = []
    for text in texts:
        taken.append(text)
        if (most := most - size([text])) <= 0:
            break
    return taken


def shuffled[Item](items: Sequence[Item], seed: int) -> list[Item]:
    return random.Random(seed).sample(items, len(items))


def stretched(texts: Sequence[Text], wanted: float, filler: Model | None, seed: int) -> list[Text]:
    """In random order."""
    own = within(shuffled(texts, seed), wanted)
    if (room := wanted - size(own)) <= 0:
        return own
    sources = within(own, room / _FEWEST_VARIANTS)
    more = within(islice(variants(sources, filler, seed), _MOST_VARIANTS * len(sources)), room)
    return shuffled(own + more, seed)


def written(teacher: Model, task: Writing, inputs: Sequence[Text], wanted: float, seed: int) -> list[Text]:
    """What a teacher that writes makes of each source, or of each text's opening words."""
    prompts = list(map(str, within(shuffled(inputs, seed), wanted)))
    if isinstance(task, Rewrite):
        results = teacher.generate(prompts, long="truncate")
        return [(source, result.text) for source, result in zip(prompts, results, strict=True)]
    openings = [text[: places[:_OPENING_WORDS][-1][1]] for text in prompts if (places := word_places(text))]
    length = min(_WRITTEN_TOKENS, teacher.checkpoint.max_tokens // 2)
    results = teacher.generate(
        openings, long="truncate", max_new_tokens=length, beams=1, temperature=1, top_k=0, top_p=1, seed=seed
    )
    return [opening + result.text for opening, result in zip(openings, results, strict=True)]
