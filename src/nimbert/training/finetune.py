"""Fine-tuning a classifier: from a checkpoint and labelled tokens to new weights."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.metrics.classification import evaluate_labels
from nimbert.models.config import EncoderConfig
from nimbert.models.encoder import TOKEN_TABLE, encoder_shapes
from nimbert.runtime.network import Network
from nimbert.tasks.classify import Classify
from nimbert.text.batch import Encoded
from nimbert.training.hardware import Hardware
from nimbert.training.history import History, Validation
from nimbert.training.int8 import Int8Network
from nimbert.training.loop import Loop
from nimbert.training.optimizer import Optimizer
from nimbert.training.processes import Processes
from nimbert.training.recipe import Choices, Recipe
from nimbert.training.run import Run
from nimbert.training.supervised import Supervised
from nimbert.training.temperature import fit_temperature

log = logging.getLogger("nimbert")
_INITIAL_DEVIATION = 0.02


@dataclass(frozen=True)
class Tuned:
    weights: dict[str, Floats]
    history: History
    record: dict[str, Any]  # how it was trained, to save with it


@dataclass(frozen=True)
class Tuning:
    """The last `dev_rows` of the texts choose the best epoch, and are not trained on."""

    base: Checkpoint
    task: Classify
    texts: Encoded
    targets: Sequence[int]
    dev_rows: int
    choices: Choices
    recipe: Recipe
    hardware: Hardware

    @property
    def train_rows(self) -> int:
        return len(self.texts) - self.dev_rows

    def train(self, processes: Processes, run: Run, resumed: History | None) -> Tuned:
        # A token that is not in the data gets no gradient, so the optimiser need not carry its row.
        used, renumbered = np.unique(self.texts.windows.arrays["tokens"], return_inverse=True)
        initial = _initial_weights(self.base, self.task, self.choices.seed)
        with _torch_threads(1 if self.hardware.precision == "int8" else self.hardware.threads):
            network = self._network(initial | {TOKEN_TABLE: initial[TOKEN_TABLE][used]})
            self.base.files.check()
            self.base.files.release_pages()
            loop = self._loop(network, self.texts.with_arrays({"tokens": renumbered}), processes, run)
            history = loop.train(resumed)

        trained = {name: weight.cpu().numpy() for name, weight in loop.optimizer.weights.items()}
        del loop, network
        self.base.files.check()
        if TOKEN_TABLE in trained:
            table = initial[TOKEN_TABLE].copy()
            table[used] = trained[TOKEN_TABLE]
            trained[TOKEN_TABLE] = table
        record = asdict(self.choices) | asdict(self.recipe) | {"precision": self.hardware.precision}
        record |= {"rows": self.train_rows, "best_epoch": history.best_epoch}
        if history.validations:
            best = history.validations[history.best_epoch - 1]
            log.info("Kept epoch %d: %s", history.best_epoch, best.summary)
            record["temperature"] = best.scores["temperature"]
            for name in ("head.output.weight", "head.output.bias"):
                trained[name] = trained[name] / np.float32(best.scores["temperature"])
        return Tuned(initial | trained, history, record)

    def _config(self) -> EncoderConfig:
        config, rate = self.base.config, self.choices.dropout
        if rate is not None:
            return replace(config, dropout=rate, attention_dropout=rate, head_dropout=rate)
        # The GPU's attention without padding has no dropout.
        return replace(config, attention_dropout=0.0) if self.hardware.precision == "bf16" else config

    def _network(self, weights: dict[str, Floats]) -> Network:
        config, hardware = self._config(), self.hardware
        if hardware.precision == "int8":
            return Int8Network.of(self.task, config, weights, hardware.threads)
        tensors = {name: torch.tensor(value, device=hardware.device) for name, value in weights.items()}
        return Network(self.task, config, tensors, bf16=hardware.precision == "bf16", sparse=[TOKEN_TABLE])

    def _loop(self, network: Network, texts: Encoded, processes: Processes, run: Run) -> Loop:
        labels, freeze, train_rows = torch.tensor(self.targets), self.choices.freeze, self.train_rows
        counts = labels[:train_rows].bincount(minlength=len(self.task.labels)).clamp(min=1)
        importance = (
            (train_rows / len(counts) / counts)[labels] if self.choices.balance else torch.ones(len(labels))
        )

        def objective(rows: range) -> Supervised:
            part = slice(rows.start, rows.stop)
            return Supervised(
                network, self.task.loss, texts.take(rows), labels[part], importance[part], frozen=freeze
            )

        trained = self.task.head_shapes(network.config) if freeze else network.weights
        parameters = {name: network.weights[name].requires_grad_() for name in trained}
        engine = network.engine if isinstance(network, Int8Network) else None
        optimizer = Optimizer(parameters, self.recipe, processes, network.sparse, engine)
        loop = Loop(objective(range(train_rows)), optimizer, self.recipe, processes, run)
        if isinstance(network, Int8Network):
            loop.after_step = lambda steps: network.recalibrate_if_due(steps, texts.windows)
        if self.dev_rows:
            dev = objective(range(train_rows, len(texts)))
            loop.validate = lambda: self._validate(dev, labels[train_rows:], processes)
        return loop

    def _validate(self, dev: Supervised, targets: Tensor, processes: Processes) -> Validation:
        logits = torch.zeros(
            len(dev), len(self.task.labels), dtype=torch.float32, device=self.hardware.device
        )
        for rows, outputs in dev.predict(processes.share(np.arange(len(dev)))):
            logits[rows] = outputs
        loss = dev.mean_loss(processes.sum(logits))
        found = evaluate_labels(targets.tolist(), logits.argmax(1).tolist(), self.task.labels)
        scores = {"loss": loss, "accuracy": found.accuracy, "macro_f1": found.macro_f1}
        summary = f"dev loss {loss:.3f}, accuracy {found.accuracy:.1%}, macro-F1 {found.macro_f1:.1%}"
        return Validation(
            [found.macro_f1, -loss], scores | {"temperature": fit_temperature(logits, targets)}, summary
        )


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    """Beside the int8 engine torch gets one: its idle threads would spin on the engine's cores."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _initial_weights(base: Checkpoint, task: Classify, seed: int) -> dict[str, Floats]:
    """The encoder's, and as much of the checkpoint's head as still means the same."""
    head = task.head_shapes(base.config)
    same_labels = Classify.of(base) == task
    kept = {
        name: shape for name, shape in head.items() if base.has(name) and (same_labels or "hidden" in name)
    }
    random = np.random.default_rng(seed)
    fresh = {
        name: random.normal(0, _INITIAL_DEVIATION if len(shape) == 2 else 0, shape).astype(np.float32)
        for name, shape in head.items()
    }
    return fresh | base.weights(encoder_shapes(base.config) | kept)
