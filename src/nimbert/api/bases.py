"""The model that a run starts from."""

import logging

from nimbert.api.labelled import Labelled
from nimbert.checkpoints import folders
from nimbert.checkpoints.checkpoint import Checkpoint, read_checkpoint
from nimbert.checkpoints.folders import Name
from nimbert.checkpoints.vocabulary import lower_case_if_capitals_are_unknown
from nimbert.data.table import row_error
from nimbert.errors import NimbertError
from nimbert.tasks.classify import Classify
from nimbert.tasks.correct import Correct
from nimbert.tasks.multilabel import Multilabel
from nimbert.tasks.regress import Regress
from nimbert.tasks.write import Rewrite, Writing
from nimbert.text import language
from nimbert.text.tokenizer import sides_of
from nimbert.training.recipe import Start, default_model
from nimbert.training.starts import SCRATCH, from_encoder, from_scratch

log = logging.getLogger("nimbert")
_ONLY_REWRITE = ("t5", "marian", "encoder-decoder")
_ENOUGH_FOR_SCRATCH = 10_000  # rows


def task_of_start(model: Name | None) -> str | None:
    """Some models can learn only one task."""
    if model is None or model == SCRATCH:
        return model and Rewrite.name
    kind = folders.read_json(folders.locate(str(model)) / "config.json").get("model_type")
    return Rewrite.name if kind in _ONLY_REWRITE else None


def open_base(model: Name | None, data: Labelled, seed: int) -> tuple[Checkpoint, Start]:
    task = data.task
    model = _default(data) if model is None else model
    if model == SCRATCH:
        if not isinstance(task, Rewrite):
            raise NimbertError(f"only seq2seq trains from scratch, and the task is {task.name}")
        return from_scratch(sides_of(list(map(task.lesson, data.train))), seed), "scratch"
    base = read_checkpoint(str(model))
    if lower_case_if_capitals_are_unknown(base.tokenizer.backend, base.tokenizer_settings):
        log.info("Its vocabulary has no capitals, so texts will be lower-cased")
    if base.config.needs_torch and isinstance(task, Rewrite | Correct):
        raise NimbertError(f"{base.name} cannot learn {task.name}: start from a BERT")
    if isinstance(task, Rewrite) and not base.config.writes:
        return from_encoder(base, seed), "encoder"
    labels_texts = (
        type(task) in (Classify, Multilabel, Regress) and base.hub_config["model_type"] not in _ONLY_REWRITE
    )
    if base.config.writes and not (isinstance(task, Writing) or labels_texts):
        raise NimbertError(f"{base.name} was made to write, and cannot learn {task.name}: start from a BERT")
    return base, "pretrained"


def check_fit(base: Checkpoint, data: Labelled) -> None:
    """A source cannot be read in windows, since its target belongs to the whole."""
    if not isinstance(data.task, Rewrite):
        return
    for name, rows in zip(data.names, (data.train, data.dev), strict=True):
        for side, (what, tokenizer) in enumerate(
            {"source": base.tokenizer, "target": base.target_tokenizer}.items()
        ):
            for example, ids in zip(
                rows, tokenizer.whole([data.task.lesson(one)[side] for one in rows]), strict=True
            ):
                if len(ids) > base.max_tokens:
                    problem = (
                        f"the {what} has {len(ids):,} tokens, and the model has room for {base.max_tokens:,}"
                    )
                    raise row_error(name, example.row, f"{problem}: shorten it, or pass --long truncate")


def _default(data: Labelled) -> str:
    task = data.task
    spoken = language.detect([example.text for example in data.train])
    if (
        isinstance(task, Rewrite)
        and (written := language.detect([one.label[0] for one in data.train])) != spoken
    ):
        spoken = "chinese" if "chinese" in (written, spoken) else "other"
    plenty = isinstance(task, Rewrite) and spoken != "english" and len(data.train) >= _ENOUGH_FOR_SCRATCH
    model = SCRATCH if plenty else default_model(task.name, spoken)
    log.info("Language: %s. Starting from %s", spoken, model)
    return model
