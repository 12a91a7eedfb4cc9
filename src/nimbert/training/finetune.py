"""Fine-tuning: from a checkpoint and labelled tokens to new weights."""

import logging
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.models.bodies import body_shapes
from nimbert.models.transformer import TOKEN_TABLE, is_sinusoidal
from nimbert.runtime.network import Network
from nimbert.tasks.regress import Regress
from nimbert.tasks.task import Trainable
from nimbert.tasks.write import Writing
from nimbert.text.batch import Encoded, Indexes
from nimbert.training.hardware import Hardware
from nimbert.training.history import History
from nimbert.training.int8 import Int8Network
from nimbert.training.loop import Course, Loop
from nimbert.training.networks import network_for, optimizer_for, torch_threads, with_dropout
from nimbert.training.recipe import Choices, Recipe
from nimbert.training.run import Run
from nimbert.training.supervised import Supervised, objective_for
from nimbert.training.validation import Lessons, validate

log = logging.getLogger("nimbert")
_INITIAL_DEVIATION = 0.02


@dataclass(frozen=True)
class Tuned:
    task: Trainable  # with its thresholds
    weights: dict[str, Floats]
    history: History
    record: dict[str, Any]  # how it was trained, to save with it


@dataclass(frozen=True)
class Tuning:
    base: Checkpoint
    task: Trainable
    lessons: Lessons
    dev: Lessons | None  # they choose the best epoch
    choices: Choices
    recipe: Recipe
    hardware: Hardware
    seconds: float = math.inf  # the most that the steps may take

    def train(self, run: Run, resumed: History | None) -> Tuned:
        initial, used = _initial_weights(self.base, self.task, self.choices.seed), self._tokens_used()
        borrowed, scaffolding = self.task.borrowed_weights(self.base), self._scaffolding()
        fixed = {
            *borrowed,
            *self.task.frozen,
            *(name for name in initial if is_sinusoidal(self.base.config, name)),
        }
        rows = {} if used is None else {TOKEN_TABLE: initial[TOKEN_TABLE][used]}
        config = with_dropout(self.base.config, self.choices.dropout, self.hardware)
        with torch_threads(self.hardware):
            network = network_for(
                self.task, config, {**initial, **borrowed, **rows, **scaffolding}, self.hardware
            )
            self.base.files.check()
            self.base.files.release_pages()
            loop = self._loop(network, used, fixed, run)
            history = loop.train(resumed)

        trained = {
            name: weight.cpu().numpy() for name, weight in loop.optimizer.weights.items() if name in initial
        }
        del loop, network
        self.base.files.check()
        if used is not None and TOKEN_TABLE in trained:
            table = initial[TOKEN_TABLE].copy()
            table[used] = trained[TOKEN_TABLE]
            trained[TOKEN_TABLE] = table
        record = asdict(self.choices) | asdict(self.recipe) | {"precision": self.hardware.precision}
        record |= {"rows": len(self.lessons.texts), "best_epoch": history.best_epoch}
        task = self.task
        if history.validations:
            best = history.validations[history.best_epoch - 1]
            log.info("Kept epoch %d: %s", history.best_epoch, best.summary)
            task = task.with_saved(best.fitted)
            if temperature := best.scores.get("temperature"):
                record["temperature"] = temperature
                for name in trained.keys() & {"head.output.weight", "head.output.bias"}:
                    trained[name] = trained[name] / np.float32(temperature)
        return Tuned(task, initial | trained, history, record)

    def _scaffolding(self) -> dict[str, Floats]:
        """Weights that are trained and not kept."""
        return {}

    def _objective(self, network: Network, texts: Encoded) -> Supervised:
        targets, loss, importance = self.lessons.targets, self.task.loss, None
        if self.choices.balance:
            counts = targets.bincount(minlength=len(self.task.classes)).clamp(min=1)
            importance = (len(targets) / len(counts) / counts)[targets]
        return objective_for(network, loss)(
            network, loss, texts, targets, importance, frozen=self.choices.freeze
        )

    def _tokens_used(self) -> Indexes | None:
        """A token that is not in the data gets no gradient, so the optimiser need not carry its row."""
        config = self.base.config
        if self.task.scores_tokens or config.decoder_layers or config.spelling:  # they use others, or none
            return None
        sides = [side.encoded.windows.arrays["tokens"] for side in (self.lessons, self.dev) if side]
        return np.unique(np.concatenate(sides))

    def _loop(self, network: Network, used: Indexes | None, fixed: set[str], run: Run) -> Loop:
        task, dev, freeze = self.task, self.dev, self.choices.freeze

        def renumbered(texts: Encoded) -> Encoded:
            tokens = texts.windows.arrays["tokens"]
            return texts if used is None else texts.with_arrays({"tokens": used.searchsorted(tokens)})

        objective = self._objective(network, texts := renumbered(self.lessons.encoded))
        trained = task.head_shapes(network.config) if freeze else network.weights
        optimizer = optimizer_for(
            network, (name for name in trained if name not in fixed), self.recipe, run.processes
        )
        course = replace(Course.of_epochs(len(objective), self.recipe), seconds=self.seconds)
        loop = Loop(objective, optimizer, self.recipe, course, run)
        if isinstance(network, Int8Network):
            loop.after_step = lambda steps: network.recalibrate_if_due(steps, texts.windows)
        if dev:
            kind = objective_for(network, task.loss)
            held_out = kind(network, task.loss, renumbered(dev.encoded), dev.targets, frozen=freeze)
            loop.validate = lambda: validate(task, dev, held_out, run.processes)
        return loop


def _initial_weights(base: Checkpoint, task: Trainable, seed: int) -> dict[str, Floats]:
    """The encoder's, and as much of the checkpoint's head as still means the same."""
    head = task.head_shapes(base.config)
    own = task.of(base)
    # A regressor learns standardised values, which a saved one no longer gives.
    same_outputs = own is not None and own.classes == task.classes and not isinstance(task, Regress)
    kept = {
        name: shape
        for name, shape in head.items()
        if (base.has(name) or isinstance(task, Writing)) and (same_outputs or "output" not in name)
    }
    random = np.random.default_rng(seed)
    fresh = {
        name: random.normal(name == "head.norm.weight", _INITIAL_DEVIATION * (len(shape) == 2), shape).astype(
            np.float32
        )
        for name, shape in head.items()
    }
    return fresh | base.weights(body_shapes(base.config) | kept)
