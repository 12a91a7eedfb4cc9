"""From a trained model to the fastest one that is nearly as good."""

import logging
import math
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from nimbert.api.columns import Column, asked_columns, dev_with_targets, with_targets
from nimbert.api.held_out import read_for_teacher, read_unlabelled
from nimbert.api.labelled import digest
from nimbert.api.loading import load
from nimbert.api.runs import Job
from nimbert.checkpoints.checkpoint import PLOT_FILE, SETTINGS_FILE
from nimbert.checkpoints.folders import Name, read_json
from nimbert.checkpoints.writing import write_settings
from nimbert.data import Source
from nimbert.errors import NimbertError, whole_number
from nimbert.metrics.writing import require_metrics
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.model import Model
from nimbert.tasks.cloze import Cloze
from nimbert.tasks.task import Trainable
from nimbert.tasks.write import Rewrite
from nimbert.training.hardware import Hardware
from nimbert.training.starts import digest_of

if TYPE_CHECKING:
    from nimbert.api.school import School

log = logging.getLogger("nimbert")
_TASKS = ("classify", "multilabel", "regress", "tag", "answer", "embed", "fill", "lm", "seq2seq")


def compress(
    model: Name | Model,
    train: Source,
    out: Name,
    *,
    max_drop: float = 1.0,
    dev: Source | None = None,
    unlabelled: Source | None = None,
    student: Name | None = None,
    minutes: float | None = None,
    targets: Source | None = None,
    dev_targets: Source | None = None,
    text: Column | Sequence[Column] | None = None,
    pair: Column | None = None,
    label: Column | Sequence[Column] | None = None,
    sheet: str | None = None,
    seed: int = 0,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    save_every: int = 120,
    restart: bool = False,
    overwrite: bool = False,
) -> Model:
    """Save in `out`, and return, the fastest student of `model` that loses at most `max_drop` points.

    If none does, that is an error. A call that was stopped, or that found none, goes on from where it was.
    """
    if not 0 <= max_drop < math.inf:
        raise NimbertError(f"max_drop is a number of points from 0 up, such as 1, not {max_drop}")
    if minutes is not None and not 0 < minutes < math.inf:
        raise NimbertError(f"minutes must be above 0, not {minutes}")
    seed, job = (
        whole_number("seed", seed, least=0),
        Job(out, precision, device, threads, save_every, overwrite),
    )
    if job.launch.processes > 1:
        raise NimbertError("compress runs in one process, so start it without torchrun")
    name, kind = (model.checkpoint.address, model.task) if isinstance(model, Model) else (model, None)
    teacher = load(name, task=kind, threads=job.threads, device="cpu")
    if Path(teacher.checkpoint.address) == job.folder.resolve():
        raise NimbertError(f"{out} is the model to compress: choose another --out")
    task, asked = _task(teacher), asked_columns(text, pair, label)
    train, dev = (
        with_targets(train, targets, task.name, asked, sheet),
        dev_with_targets(dev, dev_targets, task.name, asked),
    )
    data = read_for_teacher(teacher, task, train, dev, asked, sheet)
    raw = [] if unlabelled is None else read_unlabelled(teacher, task, unlabelled, data)
    if isinstance(task, Cloze):
        data = replace(data, dev=task.masked(teacher.checkpoint, data.dev, 0))

    from nimbert.api.school import School
    from nimbert.api.students import ladders
    from nimbert.compression.search import fastest, search
    from nimbert.training.run import Diverged

    starts = ladders(teacher.checkpoint, data, student, seed)
    contents = data.digests | {"the model": digest_of(teacher.checkpoint), "the unlabelled data": digest(raw)}
    settings = {"seed": seed, "minutes": minutes, "student": student and str(student)}
    run = job.run(Hardware(job.device, "fp32", job.threads), contents, settings)
    with run.held(restart=restart) as resumed:
        school = School(teacher, task, data, job, run, precision, seed)
        school.open(raw, minutes, resumed=resumed is not None)
        try:
            search(starts, school.attempt, max_drop)
        except Diverged:
            if not fastest(list(school.trials.values()), max_drop):
                raise
            log.warning("This student's loss is not finite, so the search ends with the ones before it")
        folder = job.publish(run, lambda draft: _save_fastest(school, max_drop, draft))
    log.info("Saved %s. The candidates are plotted in %s", folder, folder / PLOT_FILE)
    return load(folder, threads=threads, device=job.device)


def _task(teacher: Model) -> Trainable:
    checkpoint = teacher.checkpoint
    if checkpoint.config.needs_torch:
        raise NimbertError("compress is for the models that the engine runs, so not for XLNet or ELMo")
    if teacher.task not in _TASKS:
        raise NimbertError(
            f"compress is for {', '.join(_TASKS)}, and the task of {checkpoint.name} is {teacher.task}"
        )
    task = Cloze.of(checkpoint) if teacher.task == Cloze.name else teacher.runner.task()
    if isinstance(task, Rewrite):
        require_metrics()
    assert isinstance(task, Trainable)
    return task


def _save_fastest(school: School, max_drop: float, draft: Path) -> None:
    from nimbert.api.candidates import Candidates
    from nimbert.compression.search import fastest

    trials = list(school.trials.values())
    best = fastest(trials, max_drop)
    candidates = Candidates(school.reference, school.metric, len(school.data.dev), max_drop, trials, best)
    log.info(candidates.table())
    if best is None:
        raise NimbertError(
            f"{candidates.why_none(timed_out=school.timed_out)}. Nothing was saved; {school.run.kept}"
        )
    if school.timed_out:
        log.info("The time ran out, so more --minutes may find a faster student")
    shutil.copytree(school.folder_of(best), draft, dirs_exist_ok=True)
    (draft / PLOT_FILE).write_text(candidates.plot(), encoding="utf-8")
    write_settings(draft, read_json(draft / SETTINGS_FILE) | {"compression": asdict(candidates)})
