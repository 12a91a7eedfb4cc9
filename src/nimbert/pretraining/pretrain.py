"""Pretraining, from a corpus to a folder; and scoring the result."""

import logging
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.checkpoints.writing import write_settings
from nimbert.data.corpus import Corpus
from nimbert.data.table import counted
from nimbert.errors import NimbertError
from nimbert.metrics.pretraining import PretrainingScores
from nimbert.metrics.scores import summary
from nimbert.pretraining import store
from nimbert.pretraining.feeds import Feed
from nimbert.pretraining.objective import Pretraining, score
from nimbert.pretraining.preparation import Preparation
from nimbert.pretraining.pretexts import Pretext
from nimbert.pretraining.recipes import METHODS, ROUNDS, Budget, plan_pretraining, recipe_for
from nimbert.pretraining.starts import Adapted, New
from nimbert.pretraining.weights import stored_weights, write_pretrained
from nimbert.runtime.network import Network
from nimbert.tasks.next_sentence import NextSentence
from nimbert.training.hardware import Hardware
from nimbert.training.history import History, Validation
from nimbert.training.int8 import Int8Network
from nimbert.training.launch import Launch
from nimbert.training.loop import Course, Loop
from nimbert.training.networks import network_for, optimizer_for, torch_threads, with_dropout
from nimbert.training.processes import Processes
from nimbert.training.recipe import Choices, Recipe
from nimbert.training.run import Run

log = logging.getLogger("nimbert")
_DEV_TOKENS = 32_768


@dataclass(frozen=True)
class Pretrainer:
    start: New | Adapted
    preparation: Preparation
    budget: Budget
    choices: Choices
    hardware: Hardware
    run: Run

    def train(self, resumed: History | None) -> Callable[[Path], None]:
        """Return what writes the result into a folder."""
        pretext, adapting = self._prepare(resumed), isinstance(self.start, Adapted)
        feed = Feed(pretext, store.read(self.run.corpus, store.TRAIN), self.choices.seed)
        recipe = plan_pretraining(self.choices, pretext.base.config, pretext.length, adapting=adapting)
        steps, seconds = self.budget.limits(len(feed) / recipe.batch_size, adapting=adapting)
        recipe = replace(recipe, epochs=min(ROUNDS, steps))
        extent = f"{self.budget.minutes:g} minutes at most" if self.budget.minutes else counted(steps, "step")
        log.info(
            f"Training in {self.hardware.precision} by the recipe {self.start.recipe} for {extent}, "
            f"in batches of {recipe.batch_size} × {pretext.length} tokens at learning rate {recipe.lr:.2g}"
        )
        weights, history = self._loop(feed, recipe, (steps, seconds), resumed)

        record = {"recipe": self.start.recipe, "length": pretext.length, "precision": self.hardware.precision}
        record |= asdict(recipe) | {
            "unit": self.preparation.unit,
            "steps": history.ends[history.best_epoch - 1],
        }
        if history.validations:
            best = history.validations[history.best_epoch - 1]
            log.info("Kept round %d: %s", history.best_epoch, best.summary)
            record["dev"] = best.scores

        def write(folder: Path) -> None:
            write_pretrained(folder, pretext, weights)
            write_settings(folder, {"task": pretext.task, "pretraining": record})

        return write

    def _prepare(self, resumed: History | None) -> Pretext:
        def pretext_in(folder: Path) -> Pretext:
            base = self.start.model(folder, self.budget.length, self.choices.seed)
            return METHODS[self.start.recipe].pretext(base, self.budget.length)

        def fill(folder: Path) -> Pretext:
            self.start.prepare(folder, self.preparation.corpus)
            self.preparation.write(folder, pretext := pretext_in(folder))
            return pretext

        return self.run.prepare_corpus(fill, resumed=resumed is not None) or pretext_in(self.run.corpus)

    def _loop(
        self, feed: Feed, recipe: Recipe, limits: tuple[int, float], resumed: History | None
    ) -> tuple[dict[str, Floats], History]:
        base, initial, processes = feed.pretext.base, self.start.weights(feed), self.run.processes
        dropout = self.start.dropout if self.choices.dropout is None else self.choices.dropout
        config = replace(with_dropout(base.config, dropout, self.hardware), head_dropout=0.0)
        with torch_threads(self.hardware):
            network = network_for(feed.pretext, config, initial, self.hardware)
            base.files.check()
            base.files.release_pages()
            objective = Pretraining(network, feed, recipe.batch_size)
            learnt = [name for name in network.weights if name not in self.start.fixed]
            optimizer = optimizer_for(network, learnt, recipe, processes)
            loop = Loop(
                objective, optimizer, recipe, Course(objective.examples, *limits, stage="Round"), self.run
            )
            if isinstance(network, Int8Network):
                loop.after_step = lambda steps: network.recalibrate_if_due(
                    steps, objective.batch(steps).windows
                )
            if held_out := store.read(self.run.corpus, store.DEV):
                dev = Feed(replace(feed.pretext, plainly=True), held_out, 0)
                loop.validate = partial(_validate, network, dev, processes)
            history = loop.train(resumed)
        base.files.check()
        return initial | {name: weight.cpu().numpy() for name, weight in optimizer.weights.items()}, history


def _validate(network: Network, dev: Feed, processes: Processes) -> Validation:
    scores = score(network, dev, processes, -(-_DEV_TOKENS // dev.pretext.length)).overall()
    shown, loss = (
        {name: x for name, x in scores.items() if "unigram" not in name},
        math.log(scores["perplexity"]),
    )
    return Validation([-loss], {"loss": loss, **scores}, f"dev {summary(shown)}")


def evaluate(base: Checkpoint, corpus: Corpus, hardware: Hardware) -> PretrainingScores:
    """By the model's own recipe."""
    record = base.settings.get("pretraining", {})
    preparation = Preparation(corpus, record.get("unit", "tokens"), holds_out=False)
    method = METHODS[record.get("recipe") or recipe_for(base, "bert" if NextSentence.of(base) else None)]
    if corpus.is_records and not method.pretext.pairs:
        raise NimbertError(f"{corpus.name} holds BERT's pairs, and {base.name} was not trained on such")
    length = min(preparation.recorded_length or record.get("length", method.length), base.max_tokens)
    pretext = method.pretext(base, length, plainly=True)
    weights = stored_weights(pretext)
    base.weights(
        {name: size for name, size in pretext.head_shapes(base.config).items() if name not in weights}
    )
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, torch_threads(hardware):
        preparation.write(Path(folder), pretext)
        feed = Feed(pretext, store.read(Path(folder), store.TRAIN), 0)
        return score(network_for(pretext, base.config, weights, hardware), feed, Processes(Launch()))
