"""Text that is written a token at a time: after a prompt, or from a source."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Ops, Tensor
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.checkpoints.family import Json
from nimbert.data import Example
from nimbert.errors import NimbertError
from nimbert.generation.text import Generated
from nimbert.metrics.writing import Perplexity, Resemblance, resemblance
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig
from nimbert.models.transformer import next_token_logits, output_shapes
from nimbert.tasks.task import Detail, Mistake, Outputs, Rows, Trainable
from nimbert.text.batch import READ, Batch, Encoded, bounds_of
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text, Tokenizer
from nimbert.text.windows import Cut

log = logging.getLogger("nimbert")
NEXT = "next"  # the array of the tokens to be predicted
_MOST_UNKNOWN = 0.05  # of the targets' tokens
_BEAMS = 4
_OWN_NAMES = {"Marian": "MarianMTModel", "EncoderDecoder": "EncoderDecoderModel"}
_HABITS = (
    *("max_length", "min_length", "max_new_tokens", "min_new_tokens", "num_beams", "length_penalty"),
    *(
        "early_stopping",
        "no_repeat_ngram_size",
        "repetition_penalty",
        "do_sample",
        "temperature",
        "top_k",
        "top_p",
    ),
)


class Surprisal(NamedTuple):
    loss: float  # summed over the tokens
    tokens: int


@dataclass(frozen=True)
class Writing(Trainable):
    """Its network is given the right text, and says how surprising each token is. `generation` writes."""

    per_token: ClassVar[bool] = True
    scores_tokens: ClassVar[bool] = True
    pairs: ClassVar[bool] = False

    def features(self, ops: Ops[Tensor], config: ModelConfig) -> Tensor:
        return ops.surprise(next_token_logits(ops, config), ops.input(NEXT))

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        return features

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return output_shapes(config)

    def decode(self, outputs: Outputs, detail: Detail) -> list[Surprisal]:
        losses = outputs.values[:, 0].tolist()
        return [
            Surprisal(math.fsum(losses[a:b]), b - a)
            for a, b in pairwise(outputs.encoded.read_bounds.tolist())
        ]

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return ["text", "finish"]

    @classmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        return cls()

    def truths(self, examples: Sequence[Example], name: str) -> Sequence[Any]:
        return [example.label for example in examples]

    def targets(self, truths: Sequence[Any], encoded: Encoded) -> NDArray[Any]:
        return encoded.read(NEXT)

    def generation(self, base: Checkpoint) -> Json:
        """For generation_config.json. The base's lengths and penalties were chosen for another job."""
        kept = (
            key
            for key in base.generation
            if key.endswith(("_token_id", "_ids")) and key != "forced_eos_token_id"
        )
        return {key: base.generation[key] for key in kept}


def _taught(sequences: Sequence[Sequence[int]], source: Batch | None = None) -> Batch:
    """Each token but the last, with the one after it."""
    batch = replace(Batch.of([ids[:-1] for ids in sequences]), source=source)
    following = Batch.of([ids[1:] for ids in sequences]).arrays["tokens"]
    return batch.with_arrays({NEXT: following, READ: np.ones(batch.rows, bool)})


@dataclass(frozen=True)
class Continue(Writing):
    name: ClassVar[str] = "lm"
    architecture: ClassVar[str] = "LMHeadModel"
    loss: ClassVar[str] = "next_token"
    ending: tuple[int, ...] = ()  # the token that closes a text, if the model has one

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        return cls(checkpoint.token_ids("eos")[:1]) if checkpoint.config.causal else None

    def prepare(self, base: Checkpoint, rows: Rows, seed: int) -> tuple[Self, Rows]:
        if (task := self.of(base)) is None:
            raise NimbertError(
                f"lm needs a model like GPT-2, which reads from left to right, and {base.name} does not"
            )
        return task, rows

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        """Windows overlap, so that no token lacks a context. Each is predicted in the first that has it."""
        windows, known, counts, long = [], [], [], 0
        for ids in reading.tokenizer.whole(list(map("".join, texts)), reading.threads):
            ids, done = [*ids, *self.ending], 0
            spans = Cut(reading.long, tight=True).text(max(len(ids) - 1, 1), reading.limit)
            for start, stop in spans:
                windows.append(ids[start : stop + 1] if len(ids) > 1 else [0, 0])
                known.append(done - start if len(ids) > 1 else 1)
                done = stop
            counts.append(len(spans))
            long += len(ids) - 1 > reading.limit
        batch = _taught(windows)
        unseen = batch.arrays["positions"] >= np.repeat(known, batch.lengths)
        return Encoded(batch.with_arrays({READ: unseen}), bounds_of(counts), long)

    def evaluate(self, truths: Sequence[None], results: Sequence[Surprisal]) -> Perplexity:
        return Perplexity.of(
            len(results), math.fsum(one.loss for one in results), sum(one.tokens for one in results)
        )

    def mistake(self, text: Text, truth: None, result: Surprisal) -> Mistake | None:
        return None


@dataclass(frozen=True)
class Rewrite(Writing):
    """The texts that its network takes are pairs, of a source and a target."""

    name: ClassVar[str] = "seq2seq"
    architecture: ClassVar[str] = "ForConditionalGeneration"
    start: int = 0
    targets_tokenizer: Tokenizer | None = field(default=None, repr=False, compare=False)
    longest: int = 0  # of the targets that it is trained on
    smoothed: bool = True

    @property
    def loss(self) -> str:
        return "smoothed_next_token" if self.smoothed else "next_token"

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        if not checkpoint.config.decoder_layers:
            return None
        # T5 was trained to rule most tokens out, and smoothing would spend its steps on undoing that.
        smoothed = checkpoint.hub_config["model_type"] != "t5"
        return cls(checkpoint.decoder_start, checkpoint.target_tokenizer, smoothed=smoothed)

    def prepare(self, base: Checkpoint, rows: Rows, seed: int) -> tuple[Self, Rows]:
        if (task := self.of(base)) is None:
            raise NimbertError(
                f"seq2seq needs a model with an encoder, and {base.name} has none: try --task lm"
            )
        train = [example._replace(label=(text,)) for example in rows[0] for text in example.label]
        targets = base.target_tokenizer.whole([example.label[0] for example in train])
        _check_known(base, train, targets)
        return replace(task, longest=max(map(len, targets))), (train, rows[1])

    def probes(self, texts: list[Text]) -> list[Text]:
        return [(str(text), str(text)) for text in texts]

    def lesson(self, example: Example) -> Text:
        return example.text, example.label[0]

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        """A text that does not fit is cut short."""
        sources, targets = (
            tokenizer.whole([text[side] for text in texts], reading.threads)
            for side, tokenizer in enumerate((reading.tokenizer, self.targets_tokenizer or reading.tokenizer))
        )
        long = sum(max(len(a), len(b)) > reading.limit for a, b in zip(sources, targets, strict=True))
        source = Batch.of([shortened(ids, reading.limit) for ids in sources])
        batch = _taught([[self.start, *shortened(ids, reading.limit)] for ids in targets], source)
        return Encoded(batch, np.arange(len(texts) + 1), long)

    def evaluate(self, truths: Sequence[Sequence[str]], results: Sequence[Generated]) -> Resemblance:
        return resemblance([result.text for result in results], truths)

    def mistake(self, text: Text, truth: Sequence[str], result: Generated) -> Mistake | None:
        ours, theirs = set(pairwise(result.text)), set(pairwise(truth[0]))
        distance = len(ours ^ theirs) / max(len(ours | theirs), 1)
        return None if result.text in truth else Mistake(truth[0], result.text, distance)

    def hub_config(self, base: Checkpoint) -> dict[str, object]:
        name = _OWN_NAMES.get(base.family.architecture)
        return {"architectures": [name]} if name else super().hub_config(base)

    def generation(self, base: Checkpoint) -> Json:
        room = min(base.max_tokens, self.longest + self.longest // 2 + 8)
        return super().generation(base) | {"num_beams": _BEAMS, "max_new_tokens": room}


def decoding_habits(checkpoint: Checkpoint) -> Json:
    """How its generation_config.json chooses tokens, whatever the vocabulary."""
    own = {key: value for key, value in checkpoint.generation.items() if key in _HABITS}
    return {"num_beams": 1, "max_new_tokens": None} | own


def shortened(ids: list[int], limit: int) -> list[int]:
    """Its closing mark is kept."""
    return ids if len(ids) <= limit else ids[: limit - 1] + ids[-1:]


def _check_known(base: Checkpoint, examples: Sequence[Example], targets: Sequence[list[int]]) -> None:
    """A model can never write what its vocabulary lacks."""
    marks = set(map(base.target_tokenizer.backend.token_to_id, ("<unk>", "[UNK]")))
    unknown = [sum(token in marks for token in ids) for ids in targets]
    rows = [example.row for example, count in zip(examples, unknown, strict=True) if count]
    if rows:
        problem = f"{base.name} cannot write some characters of {len(rows):,} targets, first in row {rows[0]}"
        if sum(unknown) > _MOST_UNKNOWN * sum(map(len, targets)):
            raise NimbertError(f"{problem}: name another model, or pass --model scratch")
        log.warning(problem)
