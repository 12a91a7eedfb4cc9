"""Chinese spelling: one character for another, in the user's own text."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats, Ops, Tensor, Weights
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Example
from nimbert.data.misspell import Misspeller
from nimbert.errors import NimbertError
from nimbert.han import HAN
from nimbert.metrics.corrections import CorrectionScores, Edits, evaluate_corrections
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig
from nimbert.models.transformer import TOKEN_TABLE
from nimbert.tasks.fill import has_word_head, word_head, word_outputs
from nimbert.tasks.shared import softmax, transform_shapes
from nimbert.tasks.task import Detail, Mistake, Outputs, Rows, Trainable
from nimbert.text.batch import READ, Encoded, Indexes
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text

log = logging.getLogger("nimbert")
_THRESHOLDS = (0.99, 0.98, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)
_ENOUGH_MADE_UP, _MOST_COPIES = 10_000, 4


@dataclass(frozen=True, slots=True)
class Edit:
    start: int
    end: int
    wrong: str
    right: str
    score: float


@dataclass(frozen=True, slots=True)
class Correction:
    text: str
    edits: list[Edit]


@dataclass(frozen=True)
class Correct(Trainable):
    """The masked-word head, on unmasked text, and with only the vocabulary's Chinese characters as outputs.

    The token table is not trained, so the saved model still shares it with its head.
    """

    name: ClassVar[str] = "correct"
    loss: ClassVar[str] = "cross_entropy"
    architecture: ClassVar[str] = "ForMaskedLM"
    pairs: ClassVar[bool] = False
    per_token: ClassVar[bool] = True
    tokens_at_once: ClassVar[int] = 2048
    saved: ClassVar = ("threshold",)
    frozen: ClassVar = (TOKEN_TABLE,)
    threshold: float = 0.5
    characters: dict[str, int] = field(default_factory=dict, repr=False, compare=False)  # their ids, in order

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        vocabulary = sorted(checkpoint.tokenizer.backend.get_vocab().items(), key=lambda item: item[1])
        characters = {token: index for token, index in vocabulary if HAN.fullmatch(token)}
        return cls(characters=characters) if characters and has_word_head(checkpoint) else None

    @cached_property
    def _ids(self) -> Indexes:
        return np.array(list(self.characters.values()))

    @cached_property
    def _spellings(self) -> list[str]:
        return list(self.characters)

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        return word_head(ops, features, config, "head.characters")

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return transform_shapes(config)

    def borrowed_weights(self, checkpoint: Checkpoint) -> Weights:
        matrix, bias = word_outputs(checkpoint).values()
        return {"head.characters.weight": matrix[self._ids], "head.characters.bias": bias[self._ids]}

    def condense(self, outputs: Floats, tokens: NDArray[Any]) -> Floats:
        """The likeliest character and, if it is not the one written, its probability."""
        best, scores = outputs.argmax(axis=1), np.zeros(len(outputs))
        differing = self._ids[best] != tokens
        scores[differing] = softmax(outputs[differing]).max(axis=1)
        return np.column_stack((best, scores)).astype(np.float32)

    def changed_answers(self, exact: Floats, approximate: Floats) -> float:
        ours, rough = (np.where(x[:, 1] >= self.threshold, x[:, 0], -1) for x in (exact, approximate))
        return np.count_nonzero(ours != rough) / max(len(ours), 1)

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        encoded = reading.locate(texts)
        arrays = encoded.windows.arrays
        alone = arrays["ends"] - arrays["starts"] == 1
        return encoded.with_arrays({READ: np.isin(arrays["tokens"], self._ids) & alone & arrays["owned"]})

    def decode(self, outputs: Outputs, detail: Detail) -> list[Correction]:
        rows = np.flatnonzero(outputs.values[:, 1] >= self.threshold)
        found = list(
            zip(outputs.encoded.read("starts")[rows].tolist(), outputs.values[rows].tolist(), strict=True)
        )
        bounds, results = rows.searchsorted(outputs.encoded.read_bounds).tolist(), []
        for text, (first, last) in zip(map(str, outputs.texts), pairwise(bounds), strict=True):
            edits = [
                Edit(at, at + 1, text[at], self._spellings[int(best)], score)
                for at, (best, score) in found[first:last]
            ]
            results.append(Correction(_edited(text, _by_position(edits)), edits))
        return results

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return ["text", "edits"]

    @classmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        if not any(HAN.search(example.text) for example in examples):
            raise NimbertError(f"{name} has no Chinese, which is the only spelling that nimbert corrects")
        return cls()

    def group(self, example: Example) -> str | None:
        return example.label  # type: ignore[no-any-return]

    def prepare(self, base: Checkpoint, rows: Rows, seed: int) -> tuple[Self, Rows]:
        task, (train, dev) = self.of(base), rows
        if task is None:
            raise NimbertError(
                f"correcting needs a masked-word head and Chinese characters, which {base.name} lacks"
            )
        if all(example.label in (None, example.text) for example in train):
            log.info("The texts are clean, so errors are made up from similar sounds")
            misspell = Misspeller((example.text for example in train + dev), task.characters)
            draw, copies = random.Random(seed), max(1, min(_MOST_COPIES, _ENOUGH_MADE_UP // len(train)))
            train = [one._replace(text=misspell(one.text, draw), label=one.text) for one in train * copies]
            if all(example.label in (None, example.text) for example in dev):
                dev = [one._replace(text=misspell(one.text, draw), label=one.text) for one in dev]
        dev = [example._replace(label=example.label or example.text) for example in dev]
        # Most sentences in use are clean, and a threshold tuned without any would raise false alarms.
        if 3 * sum(example.text == example.label for example in dev) < len(dev):
            dev += [example._replace(text=example.label) for example in dev if example.text != example.label]
        return task, (train, dev)

    def truths(self, examples: Sequence[Example], name: str) -> list[Edits]:
        pairs = (zip(example.text, example.label or example.text, strict=True) for example in examples)
        return [{at: right for at, (wrong, right) in enumerate(pair) if wrong != right} for pair in pairs]

    def targets(self, truths: Sequence[Edits], encoded: Encoded) -> NDArray[Any]:
        tokens, starts = encoded.read("tokens"), encoded.read("starts").tolist()
        for edits, (first, last) in zip(truths, pairwise(encoded.read_bounds.tolist()), strict=True):
            for row in range(first, last):
                tokens[row] = self.characters.get(edits.get(starts[row], ""), tokens[row])
        return np.asarray(self._ids.searchsorted(tokens))

    def fit(self, outputs: Outputs, truths: Sequence[Edits]) -> dict[str, Any]:
        def score(threshold: float) -> float:
            return self.evaluate(
                truths, replace(self, threshold=threshold).decode(outputs, Detail())
            ).strict_f1

        return {"threshold": max(_THRESHOLDS, key=lambda one: (score(one), -abs(one - self.threshold)))}

    def evaluate(self, truths: Sequence[Edits], results: Sequence[Correction]) -> CorrectionScores:
        return evaluate_corrections(truths, [_by_position(result.edits) for result in results])

    def mistake(self, text: Text, truth: Edits, result: Correction) -> Mistake | None:
        if truth == _by_position(result.edits):
            return None
        surest = max(
            (edit.score for edit in result.edits if truth.get(edit.start) != edit.right), default=0.0
        )
        return Mistake(_edited(str(text), truth), result.text, surest)

    def weights_to_save(self, trained: Weights, base: Checkpoint) -> Weights:
        return {**trained, **word_outputs(base)}


def _by_position(edits: Sequence[Edit]) -> Edits:
    return {edit.start: edit.right for edit in edits}


def _edited(text: str, edits: Edits) -> str:
    return "".join([edits.get(at, character) for at, character in enumerate(text)]) if edits else text
