"""From a labelled file to a saved, calibrated model."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any, get_args

from nimbert import atomic
from nimbert.api.columns import Column, asked_columns, text_of
from nimbert.api.loading import Name, load
from nimbert.backends.cpu.threads import thread_count
from nimbert.checkpoints.checkpoint import (
    SAVED_FILES,
    SETTINGS_FILE,
    read_checkpoint,
    write_checkpoint,
    write_settings,
)
from nimbert.checkpoints.vocabulary import lower_case_if_capitals_are_unknown
from nimbert.data import (
    Columns,
    Example,
    Source,
    match_labels,
    read_examples,
    report_shared,
    split_dev,
    tidy_labels,
)
from nimbert.errors import NimbertError, check_choice, require
from nimbert.runtime.engine import Engine
from nimbert.runtime.model import Model
from nimbert.runtime.samples import own_texts
from nimbert.tasks.classify import Classify
from nimbert.text import language
from nimbert.text.windows import Long, describe_long
from nimbert.training.recipe import DEFAULT_MODELS, Choices, dev_rows

log = logging.getLogger("nimbert")


@dataclass(frozen=True)
class _Data:
    columns: Columns
    labels: tuple[str, ...]
    train: list[Example]
    dev: list[Example]
    targets: list[int]  # of train, then of dev


def finetune(
    train: Source,
    out: Name,
    *,
    dev: Source | None = None,
    task: str = "classify",
    model: Name | None = None,
    text: Column | Sequence[Column] | None = None,
    pair: Column | None = None,
    label: Column | None = None,
    group: Column | None = None,
    sheet: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    dropout: float | None = None,
    seed: int = 0,
    balance: bool = False,
    freeze: bool = False,
    long: Long = "window",
    threads: int | None = None,
    overwrite: bool = False,
) -> Model:
    """Train a classifier on labelled texts or pairs, save it in the folder `out`, and return it."""
    check_choice("task", task, [Classify.name])
    check_choice("long", long, get_args(Long))
    choices = Choices(
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        dropout=dropout,
        seed=seed,
        balance=balance,
        freeze=freeze,
    )
    cores, folder = thread_count(threads), Path(out).expanduser()
    _check_folder(folder, overwrite)
    require("torch", extra="train", purpose="fine-tuning")
    data = _read(train, dev, asked_columns(text, pair, label, group), sheet, choices.seed)

    if model is None:
        spoken = language.detect([example.text for example in data.train])
        model = DEFAULT_MODELS[spoken]
        log.info("Language: %s. Starting from %s", spoken, model)
    base = read_checkpoint(str(model))
    if lower_case_if_capitals_are_unknown(base.tokenizer.backend, base.tokenizer_settings):
        log.info("Its vocabulary has no capitals, so texts will be lower-cased")
    texts = base.tokenizer.encode(
        [text_of(example) for example in data.train + data.dev], base.max_tokens, long
    )
    if texts.long:
        log.warning(describe_long(texts.long, base.max_tokens, long))

    from nimbert.training.finetune import finetune as tune

    classify = Classify(data.labels)
    tuned = tune(base, classify, texts, data.targets, len(data.dev), choices, cores)
    held_out = {} if dev is not None else {"dev_rows": [example.row for example in data.dev]}
    settings: dict[str, Any] = {
        "task": classify.name,
        "pairs": data.columns.pair is not None,
        "long": long,
        "columns": asdict(data.columns),
        "training": tuned.record | held_out,
    }
    folder = _still_free(folder, overwrite)
    with atomic.new_folder(folder) as draft:
        write_checkpoint(draft, base, tuned.weights, classify.hub_config(base))
        write_settings(draft, settings)

    # The model is whole without this step, so an interruption here loses no training.
    log.info("Saved %s. Calibrating int8 and checking it against fp32", folder)
    write_settings(folder, settings | {"calibration": _calibrate(folder, classify, data, cores)})
    return load(folder, threads=threads)


def _read(train: Source, dev: Source | None, asked: Columns, sheet: str | None, seed: int) -> _Data:
    table = read_examples(train, asked, labelled=True, sheet=sheet)
    examples = list(table)
    labels, targets = tidy_labels(examples, table.name)
    if dev is None:
        kept, held = split_dev(examples, targets, dev_rows=dev_rows(len(examples)), seed=seed)
        sides = [[examples[i] for i in side] for side in (kept, held)]
        return _Data(table.columns, tuple(labels), sides[0], sides[1], [targets[i] for i in kept + held])
    pairs = table.columns.pair is not None
    other = read_examples(dev, labelled=True, remembered=table.columns, pairs=pairs, known_labels=labels)
    checks = list(other)
    report_shared(examples, checks, other.name)
    return _Data(
        table.columns, tuple(labels), examples, checks, targets + match_labels(checks, labels, other.name)
    )


def _check_folder(folder: Path, overwrite: bool) -> None:
    """Saving replaces the whole folder, so it must hold nothing but a model that we saved."""
    atomic.check_destination(folder, overwrite=overwrite, folder=True)
    if folder.resolve() == Path.cwd():
        raise NimbertError("the model needs a folder of its own, not the working folder")
    present = {path.name for path in folder.iterdir()} - {".DS_Store"} if folder.exists() else set()
    if foreign := sorted(present - set(SAVED_FILES) if SETTINGS_FILE in present else present):
        raise NimbertError(
            f"{folder} holds {foreign[0]}, which nimbert did not save: move it, or choose another name"
        )


def _still_free(folder: Path, overwrite: bool) -> Path:
    """Something may have taken the name during training. Neither it nor the new model may be lost."""
    try:
        _check_folder(folder, overwrite)
    except NimbertError as error:
        others = (Path(f"{folder.resolve()}-{number}") for number in count(2))
        folder = next(other for other in others if not other.exists())
        log.warning("Saving to %s instead, because %s", folder, error)
    return folder


def _calibrate(folder: Path, task: Classify, data: _Data, threads: int) -> dict[str, Any]:
    saved = read_checkpoint(str(folder))
    sample, held_out = own_texts(list(map(text_of, data.train)), list(map(text_of, data.dev)))
    engine = Engine(saved, task.head_shapes(saved.config), "auto", threads)
    return {"valid_for": engine.scope(task), **engine.calibrate(task, sample, held_out, "own").to_json()}
