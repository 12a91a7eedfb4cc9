"""The training loop. What is learnt depends only on the objective passed in."""

import logging
import math
import time
from collections.abc import Callable, Iterator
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


class Objective(Protocol):
    def count(self, examples: Indexes) -> int:
        """How many targets they have."""

    def losses(self, examples: Indexes, stream: object) -> Iterator[Tensor]:
        """The sum of the examples' losses, as terms whose graphs fit in memory one at a time.

        All that is random must follow from `stream` and the example, whatever others come with it.
        """


@dataclass(frozen=True)
class Course:
    """The examples of each step, and when to stop. It is cut into the recipe's number of equal stages."""

    examples: Callable[[int], Indexes]
    steps: int
    seconds: float = math.inf
    stage: str = "Epoch"

    @classmethod
    def of_epochs(cls, examples: int, recipe: Recipe) -> Course:
        count = math.ceil(examples / recipe.batch_size)
        return cls(
            lambda step: _batches(recipe.seed, step // count, examples, count)[step % count],
            recipe.epochs * count,
        )

    def length(self, history: History) -> int:
        """How many steps there will be, at the pace so far."""
        if not history.seconds:
            return self.steps
        return max(
            len(history.steps) + (history.seconds < self.seconds and len(history.steps) < self.steps),
            int(min(self.steps, len(history.steps) * self.seconds / history.seconds)),
        )


@dataclass
class Loop:
    objective: Objective
    optimizer: Optimizer
    recipe: Recipe
    course: Course
    run: Run
    validate: Callable[[], Validation] | None = None
    after_step: Callable[[int], None] = lambda _: None  # given the number of steps done

    @property
    def processes(self) -> Processes:
        return self.run.processes

    def train(self, resumed: History | None) -> History:
        """Leave the leading process's weights as they were after the best epoch, or else the last."""
        history = resumed or History()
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
        recipe, course, leads = self.recipe, self.course, self.processes.leads
        steps, clock = course.length(history), time.monotonic()
        with progress(len(history.steps) / steps, shown=leads) as advance:
            while (step := len(history.steps)) < steps:
                loss = self._backpropagate(course.examples(step), step)
                seconds, clock = time.monotonic() - clock, time.monotonic()
                totals = torch.tensor([loss, len(signals), seconds * leads])  # all go by the leader's clock
                loss, stopping, seconds = self.processes.sum(totals).tolist()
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
                history.seconds += seconds
                steps = course.length(history)
                advance(f"{course.stage} {history.epochs + 1}/{recipe.epochs}", loss, (step + 1) / steps)
                ends_stage = (step + 1) * recipe.epochs >= (history.epochs + 1) * steps
                stalled = ends_stage and self._end_epoch(history, last=step + 1 == steps)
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

    def _end_epoch(self, history: History, *, last: bool) -> bool:
        """Validate, and return whether to stop early."""
        history.ends.append(len(history.steps))
        recipe, epoch = self.recipe, history.epochs
        if self.validate is not None:
            result = self.validate()
            self._check_finite(sum(result.scores.values()), len(history.steps) - 1)
            history.validations.append(result)
            if epoch % math.ceil(recipe.epochs / _MOST_VALIDATIONS_SHOWN) == 0:
                log.info("%s %d: %s", self.course.stage, epoch, result.summary)
        elif last:  # no later step will try the last update's weights
            with torch.no_grad():
                sample = self.course.examples(len(history.steps) - 1)
                loss = torch.tensor(float(sum(self.objective.losses(self.processes.share(sample), None))))
            self._check_finite(self.processes.sum(loss).item(), len(history.steps))
        if history.best_epoch == epoch and (history.validations or last):
            self.run.save_best(epoch, self.optimizer.weights)
        return history.best_epoch + recipe.patience <= epoch and not last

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
