"""Labelled spans of a text: entities, or any labels for its words."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats, Ops, Tensor
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Example, schemes
from nimbert.data.labels import LabelIndex, label_names
from nimbert.data.spans import Span
from nimbert.errors import NimbertError
from nimbert.metrics.sets import EntityScores, evaluate_entities
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig
from nimbert.tasks.shared import rarest, softmax, token_head, token_shapes
from nimbert.tasks.task import Detail, Mistake, Outputs, Trainable
from nimbert.text.batch import READ, Encoded, Indexes
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text

log = logging.getLogger("nimbert")


@dataclass(frozen=True, slots=True)
class Entity:
    start: int
    end: int
    text: str
    label: str
    score: float  # the mean over its words


@dataclass(frozen=True, slots=True)
class Entities:
    entities: list[Entity]


@dataclass(frozen=True)
class Tag(Trainable):
    """Each word gets the tag of its first token."""

    name: ClassVar[str] = "tag"
    loss: ClassVar[str] = "cross_entropy"
    architecture: ClassVar[str] = "ForTokenClassification"
    pairs: ClassVar[bool] = False
    per_token: ClassVar[bool] = True
    saved: ClassVar = ("starts_with_b",)
    tags: tuple[str, ...]
    starts_with_b: bool = False  # some published models have B- tags, yet start most entities with I-

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        return cls(checkpoint.labels) if checkpoint.architecture.endswith(cls.architecture) else None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.tags

    @cached_property
    def _meanings(self) -> list[schemes.Meaning]:
        return list(schemes.meanings(self.tags).values())

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        return token_head(ops, features, config, "head.output.tags", config.dropout)

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return token_shapes(config, "head.output.tags", len(self.tags))

    def changed_answers(self, exact: Floats, approximate: Floats) -> float:
        return np.count_nonzero(exact.argmax(1) != approximate.argmax(1)) / max(len(exact), 1)

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        encoded = reading.locate(texts)
        return encoded.with_arrays({READ: encoded.windows.arrays["opens"] & encoded.windows.arrays["owned"]})

    def decode(self, outputs: Outputs, detail: Detail) -> list[Entities]:
        encoded = outputs.encoded
        best = self._best_valid(outputs.values, encoded.read_bounds)
        scores = np.take_along_axis(softmax(outputs.values), best[:, None], 1)[:, 0].tolist()
        tags = [self._meanings[tag] for tag in best.tolist()]
        starts, ends = encoded.read("starts").tolist(), encoded.read("ends").tolist()
        results = []
        for text, (origin, stop) in zip(outputs.texts, pairwise(encoded.read_bounds.tolist()), strict=True):
            entities = []
            for first, last, label in schemes.chunks(tags[origin:stop]):
                start, end, own = (
                    starts[origin + first],
                    ends[origin + last],
                    scores[origin + first : origin + last + 1],
                )
                entities.append(Entity(start, end, str(text[start:end]), label, sum(own) / len(own)))
            results.append(Entities(entities))
        return results

    @cached_property
    def _may_follow(self) -> NDArray[np.bool_]:
        """By the tag before, and then the tag after. A text's edges count as one more tag."""
        tags = [*self._meanings, schemes.Meaning(schemes.OUTSIDE, "")]
        closed = {tag.label for tag in tags if tag.place == "E"}
        opened = {tag.label for tag in tags if tag.place == "B" and (self.starts_with_b or closed)}

        def allowed(before: schemes.Meaning, after: schemes.Meaning) -> bool:
            if before.stays_open and after.continues and before.label == after.label:
                return True
            unclosed = before.stays_open and before.label in closed
            return not unclosed and not (after.continues and after.label in opened)

        return np.array([[allowed(before, after) for after in tags] for before in tags])

    def _best_valid(self, logits: Floats, bounds: Indexes) -> Indexes:
        """Each word's best tag mostly makes a valid sequence, which spares the search."""
        best: Indexes = logits.argmax(axis=1)
        framed = np.insert(best, bounds, len(self.tags))
        broken = np.flatnonzero(~self._may_follow[framed[:-1], framed[1:]])
        for text in np.unique((bounds + np.arange(len(bounds))).searchsorted(broken, "right") - 1):
            words = slice(bounds[text], bounds[text + 1])
            best[words] = viterbi(logits[words], self._may_follow)
        return best

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return ["entities"]

    @classmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        labels = label_names((span.label for example in examples for span in example.label), name)
        if not labels:
            raise NimbertError(f"{name}: no row has an entity")
        return cls((schemes.OUTSIDE, *(f"{place}-{label}" for label in labels for place in "BI")), True)

    def strata(self, truths: Sequence[list[Span]]) -> Sequence[int]:
        return rarest([[span.label for span in spans] for spans in truths])

    def truths(self, examples: Sequence[Example], name: str) -> list[list[Span]]:
        labels = list(dict.fromkeys(tag.label for tag in self._meanings if tag.label))
        index = LabelIndex(labels, name)
        return [[Span(a, b, labels[index(label, one.row)]) for a, b, label in one.label] for one in examples]

    def targets(self, truths: Sequence[list[Span]], encoded: Encoded) -> NDArray[Any]:
        numbers = {tag: number for number, tag in enumerate(self.tags)}
        starts, ends, inexact = encoded.read("starts"), encoded.read("ends"), 0
        tags = np.full(len(starts), numbers[schemes.OUTSIDE])
        for spans, (origin, stop) in zip(truths, pairwise(encoded.read_bounds), strict=True):
            for start, end, label in spans:
                first = origin + ends[origin:stop].searchsorted(start, "right")
                after = origin + starts[origin:stop].searchsorted(end)
                if first < after:
                    tags[first:after], tags[first] = numbers[f"I-{label}"], numbers[f"B-{label}"]
                    inexact += (starts[first], ends[after - 1]) != (start, end)
        if inexact:
            log.warning(
                "Spans that start or end inside a word are learnt as whole words: %d of them", inexact
            )
        return tags

    def evaluate(self, truths: Sequence[list[Span]], results: Sequence[Entities]) -> EntityScores:
        return evaluate_entities(
            truths, [[(e.start, e.end, e.label) for e in one.entities] for one in results]
        )

    def mistake(self, text: Text, truth: list[Span], result: Entities) -> Mistake | None:
        given = {Span(entity.start, entity.end, entity.label): entity.score for entity in result.entities}
        missed, extra = sorted(set(truth) - given.keys()), sorted(given.keys() - truth)
        labelled, predicted = (
            ", ".join(f"{text[a:b]} ({label})" for a, b, label in x) for x in (missed, extra)
        )
        return (
            Mistake(labelled, predicted, max(map(given.__getitem__, extra), default=0.0))
            if missed or extra
            else None
        )


def viterbi(logits: Floats, may_follow: NDArray[np.bool_]) -> Indexes:
    """The valid sequence with the highest sum."""
    bans = np.where(may_follow, 0.0, -np.inf)
    steps, totals = np.ascontiguousarray(bans[:-1, :-1].T), logits.astype(np.float64)
    totals[0] += bans[-1, :-1]
    for before, here in pairwise(totals):
        here += (steps + before).max(axis=1)
    path = [(totals[-1] + bans[:-1, -1]).argmax()]
    for before in totals[-2::-1]:
        path.append((before + steps[path[-1]]).argmax())
    return np.array(path[::-1])
