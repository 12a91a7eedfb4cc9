"""The models that `compress` starts its students from, and the one that suggests words."""

import logging
from collections.abc import Iterator

from nimbert.api.bases import open_base
from nimbert.api.labelled import Labelled
from nimbert.api.loading import load
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.checkpoints.folders import Name
from nimbert.compression.search import GENTLE, RUNGS, WHOLE, Ladder
from nimbert.errors import NimbertError
from nimbert.runtime.model import Model
from nimbert.tasks.cloze import Cloze
from nimbert.tasks.write import Continue
from nimbert.text import language
from nimbert.training.recipe import DEFAULT_MODELS

log = logging.getLogger("nimbert")
SMALL_MODELS: dict[language.Language, str] = {
    "english": "intfloat/e5-small-v2",
    "chinese": DEFAULT_MODELS["other"],
    "other": DEFAULT_MODELS["other"],
}
_DISTILBERT_SIZE = 6 * 768**2  # a smaller teacher is hardly slower than those, and the filler is slower still


def ladders(teacher: Checkpoint, data: Labelled, student: Name | None, seed: int) -> Iterator[Ladder]:
    """A student that cannot be used is refused at once."""
    if student is None:
        return _own_ladders(teacher, data, seed)
    base, _ = open_base(student, data, seed)
    if base.config.needs_torch:
        raise NimbertError(f"{base.name} does not run on the engine, so it would be no faster")
    vocabularies = (one.tokenizer.backend.get_vocab() for one in (base, teacher))
    if isinstance(data.task, Cloze | Continue) and next(vocabularies) != next(vocabularies):
        raise NimbertError(f"for {data.task.name}, {base.name} needs the vocabulary of {teacher.name}")
    data.prepared(base, seed)
    return iter([Ladder.of(base, [WHOLE])])


def _own_ladders(teacher: Checkpoint, data: Labelled, seed: int) -> Iterator[Ladder]:
    """A narrow model that was pretrained so beats a wide one that is cut as small, except on single words."""
    if _is_large(teacher) and not data.task.per_token:
        try:
            small, _ = open_base(SMALL_MODELS[_language(data)], data, seed)
        except NimbertError as error:
            log.warning("Trying only students that are cut from the teacher: %s", error)
        else:
            yield Ladder.of(small, [WHOLE, GENTLE, *RUNGS])
    yield Ladder.of(teacher, RUNGS)
    yield Ladder.of(teacher, [GENTLE])


def filler(teacher: Checkpoint, data: Labelled, threads: int) -> Model | None:
    if _is_large(teacher) and (spoken := _language(data)) != "other":
        try:
            return load(DEFAULT_MODELS[spoken], task="fill", precision="int8", threads=threads, device="cpu")
        except NimbertError as error:
            log.warning("Varying the texts with their own words only: %s", error)
    return None


def _is_large(teacher: Checkpoint) -> bool:
    return teacher.config.layers * teacher.config.width**2 >= _DISTILBERT_SIZE


def _language(data: Labelled) -> language.Language:
    return language.detect([example.text for example in data.train])
