"""What the teacher makes of a pool of texts. It is computed once, and every student learns from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from nimbert.backends.ops import Floats
from nimbert.runtime.model import Model
from nimbert.tasks.answer import Extract
from nimbert.tasks.regress import Regress
from nimbert.tasks.tag import Tag
from nimbert.tasks.task import Trainable
from nimbert.text.batch import READ, Batch, Encoded, Indexes, runs
from nimbert.text.tokenizer import Text
from nimbert.training.progress import tracked

HINTS = 64  # the directions of the teacher's last hidden states that students learn too
_TOKENS_AT_ONCE = 32_768
_FAR_BELOW = -1e4  # a logit


@dataclass(frozen=True)
class Teaching:
    """A row for each of the head's outputs."""

    outputs: Floats
    hints: NDArray[np.float16]
    places: Indexes  # of words, in the tasks that label them

    @classmethod
    def of(cls, teacher: Model, task: Trainable, texts: Sequence[Text]) -> Teaching:
        """`texts` must be in random order, since the first ones choose the hints' directions."""
        engine, encoded = teacher.runner.engine, task.encode(teacher.runner.reading(task, None), texts)
        pipeline, outputs, hints, projection = engine.pipeline(task), [], [], None
        units = encoded.by_window() if task.per_token else encoded
        parts = list(runs(units.sizes, _TOKENS_AT_ONCE))
        for features in tracked(
            "Asking the teacher", pipeline.stream(map(units.take, parts), engine.threads), len(parts)
        ):
            states = _states(features)
            centre, directions = projection = projection or _principal(states)
            outputs.append(pipeline.head(features, engine.threads).reshape(len(states), -1))
            hints.append(((states - centre) @ directions).astype(np.float16))
        return cls(np.concatenate(outputs), np.concatenate(hints), _places(task, encoded))

    def save(self, path: Path) -> None:
        np.savez(path, outputs=self.outputs, hints=self.hints, places=self.places)

    @classmethod
    def load(cls, path: Path) -> Teaching:
        with np.load(path) as saved:
            return cls(**saved)

    def targets(self, task: Trainable, encoded: Encoded) -> torch.Tensor:
        """For each of a student's outputs, whatever its vocabulary: the teacher's, and then the hints."""
        places, outputs, hints = _places(task, encoded), self.outputs, self.hints
        if not np.array_equal(places, self.places):
            first, last = _nearest(self.places, places)
            outputs, hints = outputs[first], hints[first]
            if isinstance(task, Extract):
                outputs[:, 1] = self.outputs[last, 1]
        if isinstance(task, Extract):
            opening = encoded.read("starts") < 0
            usable = np.column_stack((encoded.read("opens"), encoded.read("closes"))) | opening[:, None]
            outputs = np.column_stack((np.where(usable, outputs, _FAR_BELOW), opening))
        elif isinstance(task, Regress):
            outputs = (outputs - task.mean) / task.deviation
        return torch.from_numpy(np.concatenate((outputs, hints), 1, dtype=np.float32))


def _states(features: Batch) -> Floats:
    """What the head reads."""
    vectors = features.arrays["features"]
    if READ in features.arrays:
        return np.asarray(vectors[features.arrays[READ]])
    return np.asarray(np.add.reduceat(vectors, features.bounds[:-1]) / features.lengths[:, None], np.float32)


def _principal(states: Floats) -> tuple[Floats, Floats]:
    """Half whitened, since a classifier's states vary mostly along the few directions of its labels."""
    centre = states.mean(0)
    variances, vectors = np.linalg.eigh((states - centre).T @ (states - centre) / len(states))
    deviations = np.sqrt(np.maximum(variances[-HINTS:], 1e-6 * variances[-1] + 1e-12))
    directions = vectors[:, -HINTS:] / np.sqrt(deviations * deviations.sum())
    return centre, np.pad(directions, ((0, 0), (0, HINTS - directions.shape[1])))


def _places(task: Trainable, encoded: Encoded) -> Indexes:
    """A number for each row's text and word. That of a window's "no answer" is minus its first word's."""
    if not isinstance(task, Tag | Extract):
        return np.zeros(0, np.int64)
    starts = encoded.read("starts")
    texts = np.arange(1, len(encoded) + 1).repeat(np.diff(encoded.read_bounds)) << 32
    return np.asarray(np.where(starts < 0, -texts - np.maximum(np.roll(starts, -1), 0), texts + starts))


def _nearest(theirs: Indexes, ours: Indexes) -> tuple[Indexes, Indexes]:
    """Their first and last rows for each of our words, or for the word that holds it."""
    order = np.argsort(theirs, kind="stable")
    ranked = theirs[order]
    before = np.maximum(ranked.searchsorted(ours, "right") - 1, 0)
    # Negative places run backwards.
    found = ranked[np.where(ours < 0, np.minimum(ranked.searchsorted(ours), len(ranked) - 1), before)]
    return order[ranked.searchsorted(found)], order[ranked.searchsorted(found, "right") - 1]
