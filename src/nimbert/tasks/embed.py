"""A vector for each text, or for each token. It is learnt from pairs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats, Ops, Tensor
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.checkpoints.prompts import prompt_text
from nimbert.checkpoints.sentences import Dense
from nimbert.data import Example
from nimbert.errors import NimbertError, check_choice, whole_number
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
    dense: tuple[Dense, ...] = field(default=(), repr=False)
    prompt: str = field(default="", repr=False)
    dimensions: int | None = field(default=None, repr=False)  # the first so many are kept
    normalize_again: bool = field(default=False, repr=False)  # after that

    @classmethod
    def of(
        cls,
        checkpoint: Checkpoint,
        pooling: Pooling | None = None,
        normalize: bool | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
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
        pooled = chosen != "tokens"
        task = cls(
            chosen, own.normalize and pooled if normalize is None else normalize, dense=own.dense * pooled
        )
        if prompt is not None and not isinstance(prompt, str):
            raise NimbertError(f"prompt must be a string, not {prompt!r:.60}")
        width = task.width(checkpoint.config)
        if dimensions is None:
            dimensions = min(own.general.get("truncate_dim") or width, width)
        if whole_number("dimensions", dimensions) > width:
            raise NimbertError(f"dimensions can be at most {width}, the model's own")
        task = (
            task
            if dimensions == width
            else replace(task, dimensions=dimensions, normalize_again=bool(normalize))
        )
        return task.with_prompt(prompt_text(checkpoint, prompt), checkpoint)

    def with_prompt(self, text: str, checkpoint: Checkpoint) -> Self:
        if text and self.pooling in ("mean", "max") and not checkpoint.sentences.pools_prompt:
            raise NimbertError(
                f"{checkpoint.name} leaves prompts out of its pooling, which nimbert cannot do"
            )
        return self if text == self.prompt else replace(self, prompt=text)

    def width(self, config: ModelConfig) -> int:
        return self.dimensions or (self.dense[-1].outputs if self.dense else config.width)

    @property
    def core(self) -> Embed:
        if self.prompt or self.dimensions:
            return replace(self, prompt="", dimensions=None, normalize_again=False)
        return self

    def features(self, ops: Ops[Tensor], config: ModelConfig) -> Tensor:
        states = encode(ops, config, first_only=self.pooling == "cls")
        return ops.pool(states, self.pooling) if self.pooling == "mean" or self.pooling == "max" else states

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        if self.pooling != "tokens":
            features = ops.pool(features, "max" if self.pooling == "max" else "mean")
        for layer in self.dense:
            features = ops.normalize(features) if layer.after_normalizing else features
            features = ops.linear(features, f"{layer.prefix}linear", activation=layer.activation)
        return ops.normalize(features) if self.normalize else features

    def finish(self, outputs: Floats) -> Floats:
        kept = np.ascontiguousarray(outputs[:, : self.dimensions])
        return unit_length(kept) if self.normalize_again else kept

    def head_shapes(self, config: ModelConfig) -> Shapes:
        shapes, width = Shapes(), config.width
        for layer in self.dense:
            shapes[f"{layer.prefix}linear.weight"], width = (layer.outputs, width), layer.outputs
            shapes |= {f"{layer.prefix}linear.bias": (width,)} if layer.bias else {}
        return shapes

    def limit(self, checkpoint: Checkpoint) -> int:
        return checkpoint.max_embedded_tokens

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        return self.encode_whole(reading, sides_of(texts))

    def encode_whole(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        """A pair gets one vector."""
        return (replace(reading, prompt=self.prompt) if self.prompt else reading).encode(texts)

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


def stacked(blocks: Sequence[Floats], width: int) -> Floats:
    return blocks[0] if len(blocks) == 1 else np.concatenate([np.empty((0, width), np.float32), *blocks])


def unit_length(vectors: Floats) -> Floats:
    lengths: Floats = np.maximum(np.sqrt(np.square(vectors).sum(-1, keepdims=True)), 1e-12)
    return vectors / lengths


def _similarity(*vectors: Floats) -> Similarity:
    units = unit_length(np.array(vectors))
    return Similarity(float((units[0] * units[1]).sum()), units)
