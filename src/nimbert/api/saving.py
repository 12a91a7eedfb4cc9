"""Filling a trained model's folder."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nimbert.api.judging import Answers, choose_threshold
from nimbert.api.labelled import Labelled
from nimbert.checkpoints.checkpoint import (
    GENERATION_FILE,
    REPORT_FILE,
    Checkpoint,
    read_checkpoint,
)
from nimbert.checkpoints.family import Json
from nimbert.checkpoints.folders import write_json
from nimbert.checkpoints.writing import write_settings
from nimbert.generation.settings import Decoding
from nimbert.metrics.classification import Evaluation
from nimbert.metrics.scores import summary
from nimbert.runtime.engine import Engine
from nimbert.runtime.model import Model
from nimbert.runtime.samples import own_texts
from nimbert.tasks.catalogue import task_of, write_model
from nimbert.tasks.task import Trainable
from nimbert.text.windows import Long

if TYPE_CHECKING:
    from nimbert.training.finetune import Tuned

log = logging.getLogger("nimbert")


def save(
    draft: Path,
    name: str,
    base: Checkpoint,
    tuned: Tuned,
    data: Labelled,
    long: Long,
    min_precision: float | None,
    threads: int,
    generation: Json | None = None,
) -> None:
    """The weights, settings, int8 calibration and report. `generation` replaces the task's own."""
    from nimbert.api.report import render_report

    write_model(draft, base, data.task, tuned.weights)
    tuned.weights.clear()  # calibrating needs the room
    if generation:
        write_json(draft / GENERATION_FILE, generation)
    settings: Json = {"task": data.task.name, "long": long, "training": tuned.record}
    if saved_fields := data.task.saved:
        settings["decoding"] = {field: getattr(tuned.task, field) for field in saved_fields}
    settings |= {"pairs": data.columns.pair is not None, "columns": asdict(data.columns)}
    write_settings(draft, settings)
    if not (saved := read_checkpoint(str(draft))).config.needs_torch:
        write_settings(draft, settings := settings | {"calibration": _calibrate(saved, data, threads)})

    training, answers, threshold = dict(settings["training"]), None, {}
    if data.split_of:
        training["dev_rows"] = list(dict.fromkeys(example.row for example in data.dev))
        training["split_of"] = data.split_of
    if data.dev:
        model = Model(str(draft), threads=threads, device="cpu")
        task = own if isinstance(own := model.runner.task(), Trainable) else data.task
        answers = Answers.of(model, task, data.dev, data.names[1], decoding=Decoding())
        scores = answers.evaluation(None)
        if isinstance(scores, Evaluation):
            log.info(
                f"On {scores.rows:,} dev rows it gets {scores.accuracy:.1%} right; "
                f"the commonest label alone gets {scores.majority_baseline:.1%}"
            )
        else:
            log.info(f"On {scores.rows:,} dev rows: {summary(scores.headline())}")
        training["dev"] = {"rows": scores.rows, **scores.headline()}
        threshold = choose_threshold(answers, min_precision) if min_precision else {}
    write_settings(draft, settings | {"training": training} | ({"unsure": threshold} if threshold else {}))
    report = render_report(
        name, training, tuned.history, answers and replace(answers, task=data.task), threshold.get("below")
    )
    (draft / REPORT_FILE).write_text(report, encoding="utf-8", errors="replace")
    # git and the hub's uploader both read this.
    (draft / ".gitignore").write_text(f"# It quotes the dev data.\n{REPORT_FILE}\n")


def _calibrate(saved: Checkpoint, data: Labelled, threads: int) -> dict[str, Any]:
    log.info("Calibrating int8 and checking it against fp32")
    task, engine = task_of(saved, data.task.name), Engine(saved, "auto", threads)
    sample, held_out = own_texts(
        list(map(data.task.lesson, data.train)), list(map(data.task.lesson, data.dev)), task.probes
    )
    return engine.to_save(task, engine.calibrate(task, sample, held_out, "own"))
