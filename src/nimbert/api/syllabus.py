"""What every student of one teacher is taught, and how long the search may take."""

import logging
import math
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from nimbert.api import students
from nimbert.api.labelled import Labelled
from nimbert.checkpoints.folders import read_json, write_json
from nimbert.compression import pool
from nimbert.compression.teaching import Teaching
from nimbert.data import Example
from nimbert.data.names import fold
from nimbert.errors import NimbertError
from nimbert.runtime.model import Model
from nimbert.tasks.cloze import Cloze
from nimbert.tasks.embed import Embed
from nimbert.tasks.task import Trainable
from nimbert.tasks.write import Continue, Writing
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text, sides_of
from nimbert.training.recipe import Choices, plan
from nimbert.training.validation import Lessons

log = logging.getLogger("nimbert")
SAMPLE_SIZE, _LARGEST_POOL = 25_000, 40_000_000  # in bytes
# What training on a text costs, in predictions of it. Byte products speed up predicting the most.
_TRAINING_COST, _WIDENED_TRAINING_COST = 8, 4
_SEARCH_SHARE, _POOL_SHARE = 3, 2  # of the fine-tuning: the default time, and the text that a student reads
_OVERHEAD_SECONDS = 120
_MOST_PASSES = 10
_TEXTS_FILE, _TEACHING_FILE = "syllabus.json", "teaching.npz"


@dataclass(frozen=True)
class Syllabus:
    texts: list[Text]
    passes: int
    usual_seconds: float  # for the search, by default
    teaching: Teaching | None  # a teacher that writes has put what it knows into the texts

    @classmethod
    def of(
        cls,
        teacher: Model,
        task: Trainable,
        data: Labelled,
        raw: list[Example],
        minutes: float | None,
        seed: int,
    ) -> Syllabus:
        own, config = list(map(task.lesson, data.train)), teacher.checkpoint.config
        usual = plan(Choices(), config, rows=len(own), classes=len(task.classes), task=task.name).epochs
        tuning = pool.size(own) * max(usual, teacher.checkpoint.settings.get("training", {}).get("epochs", 0))
        inputs = [example.input for example in data.train + raw]
        tuning = min(max(tuning, pool.size(inputs) // _POOL_SHARE), _LARGEST_POOL // _POOL_SHARE)
        cost = _TRAINING_COST if teacher.runner.engine.isa.byte_dot else _WIDENED_TRAINING_COST
        seconds = _SEARCH_SHARE * cost * tuning * _seconds_a_byte(teacher, task, data) + _OVERHEAD_SECONDS
        wanted = min(
            max(_POOL_SHARE * tuning * (60 * minutes / seconds if minutes else 1), SAMPLE_SIZE), _LARGEST_POOL
        )
        log.info(
            "The search has %.0f minutes",
            minutes or seconds / 60,
        )

        if isinstance(task, Writing):
            given = pool.within(
                pool.shuffled(inputs if isinstance(task, Continue) else own, seed), wanted / 2
            )
            texts = pool.shuffled(given + pool.written(teacher, task, inputs, wanted / 2, seed), seed)
        elif isinstance(task, Cloze):
            rounds = (
                task.masked(teacher.checkpoint, pool.shuffled(data.train + raw, seed), seed + turn)
                for turn in count(1)
            )
            texts = pool.within((one.text for masked in rounds for one in masked), wanted)
        else:
            inputs = list(dict.fromkeys(_sides_to_teach(inputs, data) if isinstance(task, Embed) else inputs))
            filler = students.filler(teacher.checkpoint, data, teacher.runner.engine.threads)
            texts = pool.stretched(inputs, wanted, filler, seed)
        passes = max(1, min(math.floor(wanted / pool.size(texts)), _MOST_PASSES))
        return cls(
            texts, passes, seconds, None if isinstance(task, Writing) else Teaching.of(teacher, task, texts)
        )

    def save(self, folder: Path) -> None:
        write_json(
            folder / _TEXTS_FILE,
            {"texts": self.texts, "passes": self.passes, "usual_seconds": self.usual_seconds},
        )
        if self.teaching:
            self.teaching.save(folder / _TEACHING_FILE)

    @classmethod
    def load(cls, folder: Path) -> Syllabus:
        saved, teaching = read_json(folder / _TEXTS_FILE), folder / _TEACHING_FILE
        saved["texts"] = [text if isinstance(text, str) else tuple(text) for text in saved["texts"]]
        return cls(**saved, teaching=Teaching.load(teaching) if teaching.exists() else None)

    def lessons(self, task: Trainable, reading: Reading) -> Lessons:
        if self.teaching is None:
            return Lessons.of(task, reading, self.texts, ())
        encoded = task.encode(reading, self.texts)
        return Lessons(self.texts, (), encoded, self.teaching.targets(task, encoded))


def _sides_to_teach(pairs: list[Text], data: Labelled) -> list[str]:
    """A student that was taught both texts of a dev pair would know the teacher's cosine by heart."""
    held = {fold(example.text) for example in data.dev}
    if not (sides := [side for side in sides_of(pairs) if fold(side) not in held]):
        raise NimbertError(f"every text of {data.names[0]} is also in {data.names[1]}: give other dev rows")
    return sides


def _seconds_a_byte(teacher: Model, task: Trainable, data: Labelled) -> float:
    sample = pool.within(map(task.lesson, pool.shuffled(data.dev, 0)), SAMPLE_SIZE)
    list(teacher.runner.outputs(task, sample[:1]))  # which compiles and packs
    started = time.perf_counter()
    list(teacher.runner.outputs(task, sample))
    return (time.perf_counter() - started) / pool.size(sample)
