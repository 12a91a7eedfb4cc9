"""From a labelled file to a saved, calibrated model."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import get_args

from nimbert import messages
from nimbert.api import saving
from nimbert.api.bases import check_fit, open_base, task_of_start
from nimbert.api.columns import Column, asked_columns, dev_with_targets, with_targets
from nimbert.api.judging import check_min_precision
from nimbert.api.labelled import Labelled, read_labelled
from nimbert.api.loading import load
from nimbert.api.reading import from_records
from nimbert.api.runs import Job
from nimbert.checkpoints.checkpoint import REPORT_FILE, Checkpoint
from nimbert.checkpoints.folders import Name
from nimbert.data import Source
from nimbert.data.table import counted, row_error
from nimbert.errors import NimbertError, check_choice
from nimbert.metrics import overlap
from nimbert.metrics.writing import require_metrics
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.model import Model
from nimbert.tasks.catalogue import TRAINABLE
from nimbert.tasks.classify import Classify
from nimbert.tasks.embed import Embed
from nimbert.tasks.write import Rewrite, Writing
from nimbert.text.reading import Reading
from nimbert.text.windows import Long, describe_long
from nimbert.training.hardware import Hardware, choose_precision
from nimbert.training.recipe import Choices, Recipe, Start, plan, plan_writing
from nimbert.training.starts import digest_of

log = logging.getLogger("nimbert")


def finetune(
    train: Source,
    out: Name,
    *,
    dev: Source | None = None,
    targets: Source | None = None,
    dev_targets: Source | None = None,
    task: str | None = None,
    model: Name | None = None,
    text: Column | Sequence[Column] | None = None,
    pair: Column | None = None,
    label: Column | Sequence[Column] | None = None,
    group: Column | None = None,
    sheet: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    dropout: float | None = None,
    patience: int | None = None,
    seed: int = 0,
    balance: bool = False,
    freeze: bool = False,
    min_precision: float | None = None,
    long: Long = "window",
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    save_every: int = 120,
    restart: bool = False,
    overwrite: bool = False,
) -> Model:
    """Train a model on labelled data, save it in the folder `out`, and return it.

    The task follows from the data, unless it is named.
    If an earlier call with the same data and settings was stopped, this one resumes it.
    """
    if task is not None:
        check_choice("task", task, list(TRAINABLE))
    check_choice("long", long, get_args(Long))
    check_min_precision(min_precision)
    choices = Choices(
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        dropout=dropout,
        patience=patience,
        seed=seed,
        balance=balance,
        freeze=freeze,
    )
    job = Job(out, precision, device, threads, save_every, overwrite)

    with messages.silenced(not job.launch.leads):
        asked = asked_columns(text, pair, label, group)
        train, dev = (
            with_targets(train, targets, task, asked, sheet),
            dev_with_targets(dev, dev_targets, task, asked),
        )
        train, dev = from_records(train, model), None if dev is None else from_records(dev, model)
        data = read_labelled(train, dev, task or task_of_start(model), asked, sheet, choices.seed)
        _check_options(data, choices, min_precision)
        base, start = open_base(model, data, choices.seed)
        data = data.prepared(base, choices.seed)
        if long != "truncate":
            check_fit(base, data)
        if lr is None and not restart:
            from nimbert.training.run import earlier_lr

            choices.lr = earlier_lr(job.folder)
        recipe = _plan(choices, base, start, data)
        max_pooled = isinstance(data.task, Embed) and data.task.pooling == "max"
        arithmetic = choose_precision(
            precision, job.device, base, freeze=choices.freeze, max_pooled=max_pooled
        )
        hardware = Hardware(job.device, arithmetic, job.threads)
        folder = _train_and_save(base, data, long, choices, recipe, hardware, job, restart, min_precision)
    return load(folder, threads=threads, device=job.device)


def _check_options(data: Labelled, choices: Choices, min_precision: float | None) -> None:
    for option, given in (("--min-precision", min_precision), ("--balance", choices.balance)):
        if given and not isinstance(data.task, Classify):
            raise NimbertError(f"{option} is for classify and relate, and the task is {data.task.name}")
    if min_precision and not data.dev:
        raise NimbertError("--min-precision needs dev rows, and there are too few rows to hold any out")
    if choices.freeze and isinstance(data.task, Embed):
        raise NimbertError("--freeze trains only the head, and an embedding model has none")
    if choices.freeze and isinstance(data.task, Writing):
        raise NimbertError("--freeze trains only the head, and a model that writes has none")
    if isinstance(data.task, Rewrite):
        require_metrics()
        if long := [one.row for one in data.dev if any(map(overlap.is_too_long, one.label))]:
            raise row_error(
                data.names[1], long[0], f"a target of over {overlap.MOST_WORDS:,} words cannot be scored"
            )


def _plan(choices: Choices, base: Checkpoint, start: Start, data: Labelled) -> Recipe:
    task, rows = data.task, len(data.train)
    if not isinstance(task, Writing):
        return plan(choices, base.config, rows=rows, classes=len(task.classes), task=task.name)
    characters = sum(len("".join(task.lesson(example))) for example in data.train) // rows
    return plan_writing(choices, base.config, start, rows=rows, characters=max(characters, 1))


def _train_and_save(
    base: Checkpoint,
    data: Labelled,
    long: Long,
    choices: Choices,
    recipe: Recipe,
    hardware: Hardware,
    job: Job,
    restart: bool,
    min_precision: float | None,
) -> Path:
    from nimbert.training.finetune import Tuning
    from nimbert.training.validation import Lessons

    task = data.task
    settings = {name: getattr(recipe, name, value) for name, value in asdict(choices).items()}
    contents = data.digests | {"the model to start from": digest_of(base)}
    run = job.run(hardware, contents, settings | {"task": task.name, "long": long})
    with run.held(restart=restart) as resumed:
        reading = Reading(base.tokenizer, task.limit(base), long)
        lessons, dev = (
            Lessons.of(task, reading, list(map(task.lesson, rows)), task.truths(rows, "")) if rows else None
            for rows in (data.train, data.dev)
        )
        assert lessons
        if too_long := sum(side.encoded.long for side in (lessons, dev) if side):
            log.warning(describe_long(too_long, reading.limit, long))
        log.info(
            f"Training in {hardware.precision} on {len(data.train):,} rows "
            f"for {counted(recipe.epochs, 'epoch')}, "
            f"in batches of {recipe.batch_size} at learning rate {recipe.lr:.2g}; "
            f"{len(data.dev):,} rows choose the best epoch"
        )
        tuned = Tuning(base, task, lessons, dev, choices, recipe, hardware).train(run, resumed)
        name = job.folder.resolve().name
        folder = job.publish(
            run, lambda draft: saving.save(draft, name, base, tuned, data, long, min_precision, job.threads)
        )
    log.info("Saved %s. Its curves and mistakes are in %s", folder, folder / REPORT_FILE)
    return folder
