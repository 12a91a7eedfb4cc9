"""Training and judging the students of one teacher, within a time, and so that it can be resumed."""

import logging
import shutil
import time
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

import xxhash

from nimbert import atomic, messages
from nimbert.api import saving
from nimbert.api.held_out import ties_of
from nimbert.api.judging import Answers
from nimbert.api.labelled import Labelled
from nimbert.api.loading import load
from nimbert.api.runs import Job
from nimbert.api.syllabus import SAMPLE_SIZE, Syllabus
from nimbert.checkpoints.checkpoint import Checkpoint, read_checkpoint
from nimbert.checkpoints.folders import read_json, write_json
from nimbert.compression import pool
from nimbert.compression.cuts import Shape, cut
from nimbert.compression.distil import Distilling, plan_distilling
from nimbert.compression.trials import Trial, cross_fitted, least_seconds, main_score, paired_drop
from nimbert.data import Example
from nimbert.generation.settings import Decoding
from nimbert.runtime.calibration import Precision
from nimbert.runtime.model import Model
from nimbert.tasks.answer import Extract
from nimbert.tasks.classify import Classify
from nimbert.tasks.embed import Embed
from nimbert.tasks.multilabel import Multilabel
from nimbert.tasks.task import Trainable
from nimbert.tasks.write import Writing, decoding_habits
from nimbert.text.reading import Reading
from nimbert.training.finetune import Tuning
from nimbert.training.hardware import Hardware, choose_precision
from nimbert.training.history import History
from nimbert.training.recipe import Choices
from nimbert.training.run import Run
from nimbert.training.starts import digest_of
from nimbert.training.validation import Lessons

log = logging.getLogger("nimbert")
_LEDGER_FILE = "students.json"
_LEAST_TIME_LEFT = 0.1  # as a share of the whole; a student that had less would only fail
_PROMPTS_TIMED = 16


class School:
    """`task` is the teacher's. Students stay in the run's folder, each under a name for how it was made."""

    def __init__(
        self,
        teacher: Model,
        task: Trainable,
        data: Labelled,
        job: Job,
        run: Run,
        precision: Precision,
        seed: int,
    ) -> None:
        self.data, self.run = data, run
        self._teacher, self._task, self._job, self._precision, self._seed = (
            teacher,
            task,
            job,
            precision,
            seed,
        )
        self._long = teacher.runner.reading(task, None).long
        self.trials: dict[str, Trial] = {}  # of this call's search

    def open(self, raw: list[Example], minutes: float | None, *, resumed: bool) -> None:
        started = time.monotonic()

        def prepare(folder: Path) -> None:
            Syllabus.of(self._teacher, self._task, self.data, raw, minutes, self._seed).save(folder)
            write_json(folder / _LEDGER_FILE, {"seconds": time.monotonic() - started, "trials": {}})

        self.run.prepare_corpus(prepare, resumed=resumed)
        self.run.save(History(), {})
        self.run.record(History())
        self._syllabus, self._ledger = (
            Syllabus.load(self.run.corpus),
            read_json(self.run.corpus / _LEDGER_FILE),
        )
        self._seconds = 60 * minutes if minutes else self._syllabus.usual_seconds
        self.metric, score = main_score(self._task, self._expected.truths, self._expected.results)
        self.reference = _trial(self._teacher, "the teacher", 1.0, score, 0.0, 0.0)

    @property
    def timed_out(self) -> bool:
        return bool(self._ledger["seconds"] > (1 - _LEAST_TIME_LEFT) * self._seconds)

    def folder_of(self, trial: Trial) -> Path:
        return self.run.corpus / next(name for name, one in self.trials.items() if one is trial)

    def attempt(self, parent: Checkpoint | Trial, shape: Shape) -> Trial | None:
        origin = self.folder_of(parent).name if isinstance(parent, Trial) else digest_of(parent)
        name = f"student-{xxhash.xxh3_64_hexdigest(repr((origin, *shape)).encode())}"
        if name not in self._ledger["trials"]:
            if self.trials and self.timed_out:
                return None
            left = self._seconds - self._ledger["seconds"]
            self._enrol(self.run.corpus / name, parent, shape, max(left, _LEAST_TIME_LEFT * self._seconds))
        self.trials[name] = Trial(**self._ledger["trials"][name])
        return self.trials[name]

    def _enrol(self, folder: Path, parent: Checkpoint | Trial, shape: Shape, seconds: float) -> None:
        started, title = time.monotonic(), self._title(parent, shape)
        log.info(
            "Student %d: %s, with %d layers", len(self.trials) + 1, title, shape.layers + shape.decoder_layers
        )
        start = read_checkpoint(str(self.folder_of(parent))) if isinstance(parent, Trial) else parent
        earlier = 0.0 if folder.exists() else self._train(self._cut(start, shape, folder), folder, seconds)
        shutil.rmtree(folder.with_suffix(".cut"), ignore_errors=True)
        trial = self._judge(load(folder, threads=self._job.threads, device="cpu"), title)
        log.info("It is %.1f times as fast, and drops %.2f ± %.2f", trial.speed, trial.drop, trial.margin)
        self._ledger["seconds"] += earlier + time.monotonic() - started
        self._ledger["trials"][folder.name] = asdict(trial)
        with self.run.writing(), atomic.new_file(self.run.corpus / _LEDGER_FILE) as draft:
            write_json(draft, self._ledger)

    def _title(self, parent: Checkpoint | Trial, shape: Shape) -> str:
        if not isinstance(parent, Trial):
            return "cut from the teacher" if parent is self._teacher.checkpoint else Path(parent.name).name
        number = list(self.trials).index(self.folder_of(parent).name) + 1
        same = (parent.layers, parent.feed_forward) == (
            shape.layers + shape.decoder_layers,
            shape.feed_forward,
        )
        return f"{number} taught again" if same else f"cut from {number}"

    def _cut(self, start: Checkpoint, shape: Shape, folder: Path) -> Checkpoint:
        if shape == Shape.of(start.config):
            return start
        if not (place := folder.with_suffix(".cut")).exists():
            task = type(self._task).of(start)
            assert task
            reading = Reading(start.tokenizer, task.limit(start), "truncate")
            with self.run.writing(), atomic.draft_folder(place) as draft:
                cut(
                    start,
                    task,
                    shape,
                    task.encode(reading, pool.within(self._syllabus.texts, SAMPLE_SIZE)),
                    draft,
                )
                atomic.publish(draft, place)
        return read_checkpoint(str(place))

    def _train(self, base: Checkpoint, folder: Path, seconds: float) -> float:
        """Return the seconds that an earlier call had spent on it."""
        data, job = self.data.prepared(base, self._seed), self._job.within(folder)
        task, teacher = data.task, self._teacher.checkpoint
        reading, seed = Reading(base.tokenizer, task.limit(base), self._long), self._seed + len(self.trials)
        lessons, dev = self._syllabus.lessons(task, reading), None
        if isinstance(task, Classify | Multilabel | Extract):  # for the temperature or the thresholds
            dev = Lessons.of(task, reading, list(map(task.lesson, data.dev)), task.truths(data.dev, ""))
        recipe = plan_distilling(task, base.config, lessons, self._syllabus.passes, seed)
        max_pooled = isinstance(task, Embed) and task.pooling == "max"
        arithmetic = choose_precision(self._precision, job.device, base, freeze=False, max_pooled=max_pooled)
        hardware, writes = Hardware(job.device, arithmetic, job.threads), isinstance(task, Writing)
        choices = Choices(seed=seed, dropout=None if writes else 0.0)
        generation = task.generation(base) | decoding_habits(teacher) if isinstance(task, Writing) else None
        wanted = teacher.settings.get("unsure", {}).get("min_precision")

        run = job.run(hardware, {}, {})
        with run.held(restart=False) as resumed:
            earlier = resumed.seconds if resumed else 0.0
            tuning = (Tuning if writes else Distilling)(
                base, task, lessons, dev, choices, recipe, hardware, seconds
            )
            tuned, name = tuning.train(run, resumed), self._job.folder.resolve().name
            with messages.silenced(not wanted):
                job.publish(
                    run,
                    lambda draft: saving.save(
                        draft, name, base, tuned, data, self._long, wanted, job.threads, generation
                    ),
                )
        return earlier

    def _judge(self, student: Model, title: str) -> Trial:
        dev, task, expected = self.data.dev, self._task, self._expected
        results, ties = self._answers(student, fitted_on_dev=True).results, ties_of(task, dev)
        drop, margin = paired_drop(task, expected.truths, expected.results, results, ties)
        texts = pool.within((one.input for one in pool.shuffled(dev, 0)), SAMPLE_SIZE)
        with messages.silenced(True):
            theirs, ours = least_seconds(
                task, texts[:_PROMPTS_TIMED] if isinstance(task, Writing) else texts, self._teacher, student
            )
        return _trial(
            student, title, theirs / ours, main_score(task, expected.truths, results)[1], drop, margin
        )

    @cached_property
    def _expected(self) -> Answers:
        training = self._teacher.checkpoint.settings.get("training")
        # A teacher that had a dev file has most likely been given the same one now.
        its_own = bool(training and (self.data.split_of or not training.get("dev_rows")))
        return self._answers(self._teacher, fitted_on_dev=its_own)

    def _answers(self, model: Model, *, fitted_on_dev: bool) -> Answers:
        task = own if isinstance(own := model.runner.task(), Trainable) else self._task
        answers = Answers.of(model, task, self.data.dev, self.data.names[1], decoding=Decoding())
        if not (fitted_on_dev and isinstance(task, Multilabel | Extract)):
            return answers
        texts, ties = [one.input for one in self.data.dev], ties_of(task, self.data.dev)
        return replace(answers, results=cross_fitted(model, task, texts, answers.truths, ties))


def _trial(model: Model, title: str, speed: float, score: float, drop: float, margin: float) -> Trial:
    info, units = model.info(), model.checkpoint.config.feed_forward
    return Trial(title, info.layers, info.width, units, info.parameters, speed, score, drop, margin)
