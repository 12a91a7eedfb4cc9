"""Scoring the dev rows after an epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from nimbert.metrics.scores import summary
from nimbert.metrics.writing import Perplexity
from nimbert.tasks.classify import Classify
from nimbert.tasks.task import Detail, Outputs, Trainable
from nimbert.tasks.write import Writing
from nimbert.text.batch import Encoded
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text
from nimbert.training.history import Validation
from nimbert.training.processes import Processes
from nimbert.training.supervised import Supervised
from nimbert.training.temperature import fit_temperature


@dataclass(frozen=True)
class Lessons:
    """Examples as a task learns them."""

    texts: Sequence[Text]
    truths: Sequence[Any]
    encoded: Encoded
    targets: torch.Tensor

    @classmethod
    def of(cls, task: Trainable, reading: Reading, texts: Sequence[Text], truths: Sequence[Any]) -> Lessons:
        encoded = task.encode(reading, texts)
        return cls(texts, truths, encoded, torch.from_numpy(task.targets(truths, encoded)))


def validate(task: Trainable, dev: Lessons, objective: Supervised, processes: Processes) -> Validation:
    examples = np.arange(len(objective))
    tokens = dev.encoded.read("tokens") if task.per_token else np.zeros(len(dev.targets))
    parts, total = [], 0.0
    for rows, outputs, loss in objective.predict(processes.share(examples)):
        parts.append((rows, task.condense(outputs.float().cpu().numpy(), tokens[rows])))
        total += loss
    parts = processes.joined(parts)
    loss = processes.sum(torch.tensor(total)).item() / objective.count(examples)
    if not np.isfinite(loss):
        return Validation([0.0], {"loss": loss}, "")
    values = np.zeros((len(tokens), parts[0][1].shape[1] if parts else 2), np.float32)
    for rows, part in parts:
        values[rows] = part

    found = Outputs(dev.texts, dev.encoded, values)
    if isinstance(task, Writing):  # writing all of dev after every epoch would take longer than the epoch
        shown = Perplexity.of(
            len(examples), float(values[:, 0].sum(dtype=np.float64)), len(values)
        ).headline()
        return Validation([-shown["perplexity"]], {"loss": loss, **shown}, f"dev {summary(shown)}")
    fitted = task.fit(found, dev.truths)
    headline = task.evaluate(dev.truths, task.with_saved(fitted).decode(found, Detail())).headline()
    scores = {"loss": loss, **headline}
    if isinstance(task, Classify):
        scores["temperature"] = fit_temperature(torch.from_numpy(values), dev.targets)
    *_, main = headline.values()
    return Validation([main, -loss], scores, f"dev loss {loss:.3f}, {summary(headline)}", fitted)
