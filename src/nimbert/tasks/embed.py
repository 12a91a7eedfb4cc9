"""A vector for each text, or for each token. It is learnt from pairs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats, Ops, Tensor
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Example
from nimbert.errors import NimbertError, check_choice
from nimbert.metrics.scores import Scores
from nimbert.metrics.similarity import evaluate_correlation, evaluate_retrieval
from nimbert.models.blocks import Shapes
from nimbert.models.bodies import encode
from nimbert.models.config import ModelConfig
from nimbert.tasks.task import Detail, Mistake, Outputs, Rows, Trainable
from nimbert.text.batch import Encoded
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text, sides_of

Pooling = Literal["mean", "cls", "max", "tokens"]
Truth = float | tuple[str, str]  # a pair's score, or the pair itself if it is simply a match


@dataclass(frozen=True, slots=True)
class Embedding:
    vector: Floats


@dataclass(frozen=True, slots=True)
class Similarity:
    value: float  # the cosine
    vectors: Floats = field(repr=False, compare=False)  # of the two texts, at unit length


@dataclass(frozen=True)
class Embed(Trainable):
    """The two texts of a pair are read apart."""

    name: ClassVar[str] = "embed"
    architecture: ClassVar[str] = "Model"
    pooling: Pooling = "mean"
    normalize: bool = False
    scale: tuple[float, float] | None = field(default=None, repr=False)  # the scores for cosines of 0 and 1

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, pooling: Pooling | None = None, normalize: bool | None = None
    ) -> Self:
        own = checkpoint.sentences
        if own.unsupported:
            raise NimbertError(
                f"{checkpoint.name} has {' and '.join(own.unsupported)}, which nimbert cannot apply"
            )
        chosen: Any = pooling or own.pooling
        check_choice("pooling", chosen, get_args(Pooling))
        if chosen == "cls" and checkpoint.config.causal:
            raise NimbertError(
                f"in {checkpoint.name} the first token sees no other, so pooling cannot be cls"
            )
        return cls(chosen, own.normalize and chosen != "tokens" if normalize is None else normalize)

    def features(self, ops: Ops[Tensor], config: ModelConfig) -> Tensor:
        states = encode(ops, config, first_only=self.pooling == "cls")
        return ops.pool(states, self.pooling) if self.pooling == "mean" or self.pooling == "max" else states

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        if self.pooling != "tokens":
            features = ops.pool(features, "max" if self.pooling == "max" else "mean")
        return ops.normalize(features) if self.normalize else features

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return {}

    def limit(self, checkpoint: Checkpoint) -> int:
        return checkpoint.max_embedded_tokens

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        return reading.encode(sides_of(texts))

    def decode(self, outputs: Outputs, detail: Detail) -> list[Embedding | Similarity]:
        vectors = iter(outputs.values)
        return [
            Embedding(next(vectors)) if isinstance(text, str) else _similarity(next(vectors), next(vectors))
            for text in outputs.texts
        ]

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return ["value" if pairs else "vector"]

    @property
    def loss(self) -> str:
        return "cosine" if self.scale else "in_batch"

    @classmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        scores = [example.label for example in examples if example.label is not None]
        if len(examples) < 2:
            raise NimbertError(f"{name} has one pair, and learning needs others to tell it from")
        return cls(scale=(min(scores), max(scores)) if len(set(scores)) > 1 else None)

    def group(self, example: Example) -> str:
        return example.text

    def prepare(self, base: Checkpoint, rows: Rows, seed: int) -> tuple[Self, Rows]:
        if self.scale is None:  # where every pair has one score, they are all matches
            rows = (
                [one._replace(label=None) for one in rows[0]],
                [one._replace(label=None) for one in rows[1]],
            )
        elif any(example.label is None for example in rows[1]):
            raise NimbertError("the training pairs have scores, so the dev pairs need them too")
        return replace(self.of(base), scale=self.scale), rows

    def truths(self, examples: Sequence[Example], name: str) -> list[Truth]:
        scored = self.scale or len({example.label for example in examples}) > 1
        return [one.label if scored else (one.text, one.pair or "") for one in examples]

    def targets(self, truths: Sequence[Any], encoded: Encoded) -> NDArray[Any]:
        """For each text, its pair's cosine or else a number that only equal texts share."""
        if self.scale:
            low, high = self.scale
            return np.array([(score - low) / (high - low) for score in truths], np.float32).repeat(2)
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(text, len(numbers)) for text in sides_of(truths)], np.int64)

    def evaluate(self, truths: Sequence[Any], results: Sequence[Similarity]) -> Scores:
        if not isinstance(truths[0], tuple):
            return evaluate_correlation(truths, [result.value for result in results])
        candidates = {second: result.vectors[1] for (_, second), result in zip(truths, results, strict=True)}
        places, partners = {text: place for place, text in enumerate(candidates)}, defaultdict(list)
        for first, second in truths:
            partners[first].append(places[second])
        queries = np.array([result.vectors[0] for result in results])
        return evaluate_retrieval(
            queries, np.array(list(candidates.values())), [partners[q] for q, _ in truths]
        )

    def mistake(self, text: Text, truth: Truth, result: Similarity) -> Mistake:
        low, high = self.scale or (0, 1)
        labelled, expected = (
            ("a match", 1.0) if isinstance(truth, tuple) else (f"{truth:g}", (truth - low) / (high - low))
        )
        return Mistake(labelled, f"cosine {result.value:.2f}", abs(result.value - expected))


def _similarity(*vectors: Floats) -> Similarity:
    units = np.array([vector / np.maximum(np.sqrt(np.square(vector).sum()), 1e-12) for vector in vectors])
    return Similarity(float((units[0] * units[1]).sum()), units)
