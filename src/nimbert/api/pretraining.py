"""From raw text to a saved model."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict
from numbers import Real
from pathlib import Path
from typing import Literal

from nimbert import messages
from nimbert.api.columns import Column, column_names
from nimbert.api.loading import load
from nimbert.api.runs import Job
from nimbert.checkpoints.checkpoint import read_checkpoint
from nimbert.checkpoints.folders import Name
from nimbert.data import Source, read_examples
from nimbert.data.corpus import Corpus
from nimbert.errors import NimbertError, check_choice, require, whole_number
from nimbert.metrics.pretraining import PretrainingScores
from nimbert.pretraining.blank import Shape, Size
from nimbert.pretraining.preparation import Preparation, check_length
from nimbert.pretraining.pretexts import MaskedWords
from nimbert.pretraining.recipes import METHODS, Budget
from nimbert.pretraining.starts import Adapted, New
from nimbert.pretraining.vocabulary import open_tokenizer
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.model import Model
from nimbert.tasks.fill import Fill
from nimbert.training.hardware import Hardware
from nimbert.training.recipe import Choices

log = logging.getLogger("nimbert")


def pretrain(
    *corpus: Source,
    out: Name,
    recipe: str | None = None,
    from_: Name | None = None,
    size: Size | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    dev: Source | None = None,
    text: Column | Sequence[Column] | None = None,
    sheet: str | None = None,
    tokenizer: Name | None = None,
    whole_words: bool = False,
    terms: Source | None = None,
    width: int | None = None,
    layers: int | None = None,
    heads: int | None = None,
    feed_forward: int | None = None,
    length: int | None = None,
    positions: Literal["learned", "sinusoidal"] | None = None,
    init_vectors: Name | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    dropout: float | None = None,
    seed: int = 0,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    save_every: int = 120,
    restart: bool = False,
    overwrite: bool = False,
) -> Model:
    """Train a new model on raw text, or adapt the model `from_` to it. Save it in `out`, and return it.

    If an earlier call with the same text and settings was stopped, this one resumes it.
    """
    check_choice("recipe", recipe or "bert", list(METHODS))
    check_choice("positions", positions or "learned", ["learned", "sinusoidal"])
    if minutes is not None and not (isinstance(minutes, Real) and 0 < minutes < math.inf):
        raise NimbertError(f"minutes must be above 0, not {minutes!r}")
    steps = None if steps is None else whole_number("steps", steps)
    choices = Choices(batch_size=batch_size, lr=lr, dropout=dropout, seed=seed)
    dimensions = {"width": width, "layers": layers, "heads": heads, "feed_forward": feed_forward}
    if from_ is not None:
        for_new = {"size": size, "tokenizer": tokenizer, "positions": positions, "init_vectors": init_vectors}
        if given := [name for name, value in (for_new | dimensions).items() if value is not None]:
            raise NimbertError(f"--{given[0].replace('_', '-')} is for a new model: leave it out, or --from")
    job = Job(out, precision, device, threads, save_every, overwrite)

    with messages.silenced(not job.launch.leads):
        texts = Corpus(corpus, column_names(text), sheet)
        start: New | Adapted
        if from_ is not None:
            start = Adapted(read_checkpoint(str(from_)), recipe or ("bert" if texts.is_records else None))
        else:
            start = New(
                recipe or "bert",
                Shape.of(size or "mini", METHODS[recipe or "bert"].family, **dimensions),
                None if tokenizer is None else open_tokenizer(str(tokenizer)),
                positions == "sinusoidal",
                None if init_vectors is None else Path(init_vectors).expanduser(),
            )
        held_out = None if dev is None else Corpus([dev], column_names(text))
        if held_out and not held_out.is_records:
            next(held_out.documents())  # so that a fault in it shows now
        preparation = _preparation(start.recipe, texts, held_out, whole_words, terms)
        usual = preparation.recorded_length or min(METHODS[start.recipe].length, start.longest)
        budget = Budget(steps, minutes, check_length(usual if length is None else length, start.longest))
        hardware = Hardware(job.device, start.precision(precision, job.device), job.threads)

        settings = {
            "recipe": start.recipe,
            "whole_words": preparation.unit,
            **asdict(budget),
            **start.settings,
        }
        settings |= {name: getattr(choices, name) for name in ("batch_size", "lr", "dropout", "seed")}
        run = job.run(hardware, preparation.digests | start.digests, settings)
        with run.held(restart=restart) as resumed:
            from nimbert.pretraining.pretrain import Pretrainer

            write = Pretrainer(start, preparation, budget, choices, hardware, run).train(resumed)
            folder = job.publish(run, write)
        log.info("Saved %s", folder)
    return load(folder, threads=threads, device=job.device)


def _preparation(
    recipe: str, texts: Corpus, dev: Corpus | None, whole_words: bool, terms: Source | None
) -> Preparation:
    method, by_word = METHODS[recipe], whole_words or terms is not None
    if by_word and not issubclass(method.pretext, MaskedWords):
        raise NimbertError(f"--whole-words and --terms are for masked words, and the recipe is {recipe}")
    if texts.is_records and (by_word or recipe != "bert"):
        raise NimbertError(
            f"{texts.name} holds pairs that are masked already, which only the plain bert recipe takes"
        )
    listed = (
        () if terms is None else (one.text.strip() for one in read_examples(terms, labelled=True, task="lm"))
    )
    unit = "words" if by_word and method.unit == "tokens" else method.unit
    return Preparation(texts, unit, tuple(filter(None, listed)), dev)


def is_pretrained(model: Model) -> bool:
    """Whether all that it can be scored on is raw text."""
    checkpoint = model.checkpoint
    is_xlnet = checkpoint.architecture == "XLNetLMHeadModel"
    return "pretraining" in checkpoint.settings or model.task == Fill.name or is_xlnet


def score_corpus(model: Model, data: Source, text: tuple[str, ...], sheet: str | None) -> PretrainingScores:
    require("torch", extra="train", purpose="scoring a pretrained model")
    from nimbert.pretraining.pretrain import evaluate

    hardware = Hardware(model.device, "bf16" if model.runner.bf16 else "fp32", model.runner.engine.threads)
    return evaluate(model.checkpoint, Corpus([data], text, sheet), hardware)
