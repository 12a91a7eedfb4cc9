"""The training loop. What is learnt depends only on the objective passed in."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from nimbert.text.batch import Indexes
from nimbert.training.history import History, Step, Validation
from nimbert.training.interrupts import deferred_signals
from nimbert.training.optimizer import Optimizer
from nimbert.training.processes import Processes
from nimbert.training.progress import progress
from nimbert.training.recipe import Recipe
from nimbert.training.run import Run

log = logging.getLogger("nimbert")
_MOST_VALIDATIONS_SHOWN = 20


class Objective(Sized, Protocol):
    def count(self, examples: Indexes) -> int:
        """How many targets they have."""

    def losses(self, examples: Indexes, stream: object) -> Iterator[Tensor]:
        """The sum of the examples' losses, as terms whose graphs fit in memory one at a time.

        All that is random must follow from `stream` and the example, whatever others come with it.
        """


@dataclass
class Loop:
    objective: Objective
    optimizer: Optimizer
    recipe: Recipe
    processes: Processes
    run: Run
    validate: Callable[[], Validation] | None = None
    after_step: Callable[[int], None] = lambda _: None  # given the number of steps done

    def train(self, resumed: History | None) -> History:
        """Leave the leading process's weights as they were after the best epoch, or else the last."""
        history = resumed or History(math.ceil(len(self.objective) / self.recipe.batch_size))
        if not resumed:
            self.after_step(0)
        elif not resumed.finished:
            self.run.restore(self.optimizer.state)
            self.optimizer.restored()
        self.run.record(history)
        if not history.finished:
            with deferred_signals() as signals, torch.enable_grad():
                self._take_steps(history, signals)
                history.finished = True
                self.run.save(history, {})
        self.run.restore_best(history.best_epoch, self.optimizer.weights)
        return history

    def _take_steps(self, history: History, signals: list[int]) -> None:
        recipe, per_epoch = self.recipe, history.steps_per_epoch
        steps = recipe.epochs * per_epoch
        with progress(len(history.steps), steps, shown=self.processes.leads) as advance:
            for step in range(len(history.steps), steps):
                epoch, index = divmod(step, per_epoch)
                examples = _batches(recipe.seed, epoch, len(self.objective), per_epoch)[index]
                loss = self._backpropagate(examples, step)
                loss, stopping = self.processes.sum(torch.tensor([loss, len(signals)])).tolist()
                norm = self.optimizer.collect()
                self._check_finite(loss + norm, step)
                # Only now are these weights known to be good, so this is the place to save them.
                if stopping or (step and self.run.due):
                    self.run.save(history, self.optimizer.state)
                if stopping:
                    raise KeyboardInterrupt

                rate = rate_at(step, steps, recipe.warm_up)
                self.optimizer.update(step + 1, rate, norm)
                self.after_step(step + 1)
                history.steps.append(Step(loss, rate * recipe.lr, norm, time.time()))
                advance(f"Epoch {epoch + 1}/{recipe.epochs}", loss)
                stalled = index + 1 == per_epoch and self._end_epoch(history)
                self.run.record(history)
                if stalled:
                    log.info(
                        "Stopping early: dev scores have not improved since epoch %d", history.best_epoch
                    )
                    return

    def _backpropagate(self, examples: Indexes, step: int) -> float:
        total, count = [], self.objective.count(examples)
        for term in self.objective.losses(self.processes.share(examples), (self.recipe.seed, step)):
            # Each term is divided by the whole step's count, so the terms add up to the batch's mean.
            (term / count).backward()
            total.append(term.detach())
        return float(sum(total)) / count

    def _end_epoch(self, history: History) -> bool:
        """Validate, and return whether to stop early."""
        recipe, epoch = self.recipe, history.epochs
        if self.validate is not None:
            result = self.validate()
            self._check_finite(sum(result.scores.values()), len(history.steps) - 1)
            history.validations.append(result)
            if epoch % math.ceil(recipe.epochs / _MOST_VALIDATIONS_SHOWN) == 0:
                log.info("Epoch %d: %s", epoch, result.summary)
        elif epoch == recipe.epochs:  # no later step will try the last update's weights
            with torch.no_grad():
                sample = np.arange(min(len(self.objective), recipe.batch_size))
                loss = torch.tensor(float(sum(self.objective.losses(self.processes.share(sample), None))))
            self._check_finite(self.processes.sum(loss).item(), len(history.steps))
        if history.best_epoch == epoch and (history.validations or epoch == recipe.epochs):
            self.run.save_best(epoch, self.optimizer.weights)
        return history.best_epoch + recipe.patience <= epoch < recipe.epochs

    def _check_finite(self, value: float, step: int) -> None:
        if not math.isfinite(value):
            raise self.run.diverged(step + 1)


def rate_at(step: int, steps: int, warm_up: float) -> float:
    """The share of the full learning rate: up in a line, then down in a line."""
    rising = math.ceil(warm_up * steps)
    return min((step + 1) / rising, (steps - step) / max(steps - rising, 1))


@lru_cache(1)
def _batches(seed: int, epoch: int, examples: int, count: int) -> list[Indexes]:
    return np.array_split(np.random.default_rng([seed, epoch + 1]).permutation(examples), count)
