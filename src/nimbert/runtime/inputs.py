"""Checking the texts that a model is given, and cutting a stream of them into slabs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeGuard

from nimbert.errors import NimbertError
from nimbert.text.tokenizer import Text

Input = Text | Mapping[str, str]  # the last has a question and a context
MOST_CHARACTERS = 10_000_000  # in one text: several thousand pages
_SLAB_TEXTS, _SLAB_CHARACTERS = 1024, 200_000  # for each thread


def slabs(
    texts: Iterable[Input],
    *,
    pairs: bool | None,
    threads: float = 1,
    problem: Callable[[Text], str | None] | None = None,
) -> Iterator[list[Text]]:
    """Runs of texts that are large enough to keep every thread busy, and small enough for flat memory.

    `pairs` says whether the model reads pairs, where that is known.
    """
    slab: list[Text] = []
    characters = 0
    for index, item in enumerate(each_of(texts)):
        text: Any = (
            (item["question"], item["context"]) if type(item) is not str and is_question(item) else item
        )
        if isinstance(text, str):
            size = len(text)
        elif (
            isinstance(text, tuple | list) and len(text) == 2 and all(isinstance(side, str) for side in text)
        ):
            size = len(text[0]) + len(text[1])
        else:
            raise NimbertError(f"item {index} is not a string or a pair of strings: {text!r:.60}")
        if pairs is not None and pairs == isinstance(text, str):
            raise NimbertError(f"item {index}: this model takes {'pairs of' if pairs else 'single'} texts")
        if size > MOST_CHARACTERS:
            raise NimbertError(f"item {index} has {size:,} characters; the limit is {MOST_CHARACTERS:,}")
        if problem and (found := problem(text)):
            raise NimbertError(f"item {index}: {found}")
        slab.append(text)
        characters += size
        if len(slab) >= _SLAB_TEXTS * threads or characters >= _SLAB_CHARACTERS * threads:
            yield slab
            slab, characters = [], 0
    if slab:
        yield slab


def each_of(texts: Iterable[Any]) -> Iterable[Any]:
    """Looping over a string would give its characters, and over a table its headers."""
    if isinstance(texts, str) or is_question(texts):
        return [texts]
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise NimbertError(
            "pass a table's column of texts, or give the table to nimbert.predict or nimbert.embed"
        )
    if not isinstance(texts, Iterable):
        raise NimbertError(f"expected texts, not {texts!r:.60}")
    return texts


def is_question(item: object) -> TypeGuard[Mapping[str, str]]:
    return isinstance(item, Mapping) and all(
        isinstance(item.get(key), str) for key in ("question", "context")
    )
