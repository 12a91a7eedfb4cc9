"""What each recipe hides from a model, and the layers by which the model guesses it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, cast

import numpy as np
from numpy.random import Generator

from nimbert.backends.extra_ops import ExtraOps
from nimbert.backends.ops import Ops, Tensor
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.models import elmo, transformer, xlnet
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig
from nimbert.models.transformer import next_token_logits, output_layer, output_shapes
from nimbert.pretraining import masking
from nimbert.pretraining.cutting import across_documents, pair_at, within_documents
from nimbert.pretraining.masking import Flags, with_targets
from nimbert.pretraining.store import Arrays
from nimbert.tasks.fill import word_head
from nimbert.tasks.next_sentence import NextSentence
from nimbert.tasks.shared import transform_shapes
from nimbert.tasks.task import Stages
from nimbert.text.batch import PICKED, SOURCE, TARGETS, Batch, Encoded, Indexes, bounds_of, ranges
from nimbert.text.marks import mark_ids, special_ids
from nimbert.text.spelling import CHARACTERS, MARKS, WordTokenizer

IS_RANDOM = (
    "is random"  # the array that says, for each row of a pair, whether its second text is from elsewhere
)


@dataclass(frozen=True)
class Pretext(Stages):
    """Its features start with `Ops.surprise` for each picked row, `guesses` times over."""

    scores_tokens: ClassVar[bool] = True
    guesses: ClassVar[int] = 1
    pairs: ClassVar[bool] = False
    architecture: ClassVar[str] = "LMHeadModel"
    task: ClassVar[str | None] = None  # what the saved model predicts
    base: Checkpoint
    length: int  # of a sequence
    plainly: bool = False  # as for a test, every target is hidden

    @abstractmethod
    def pose(self, store: Arrays, starts: Indexes, random: Generator) -> Encoded:
        """An example for each place in the store."""

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        return features

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return output_shapes(replace(config, output_bias=True))

    @property
    def room(self) -> int:
        return self.length - self.base.tokenizer.single.size

    @property
    def separator(self) -> int:
        """It follows each document."""
        return (self.base.token_ids("eos") or self.base.tokenizer.single.gaps[-1] or (0,))[0]

    @cached_property
    def is_word(self) -> Flags:
        backend = self.base.tokenizer.backend
        flags = np.arange(self.base.config.vocabulary) < backend.get_vocab_size()
        flags[special_ids(backend)] = False
        return flags

    def _sequences(self, store: Arrays, texts: Sequence[Sequence[slice]]) -> tuple[Batch, Flags]:
        """Each of one text or two, with marks. Also whether each token is masked with the one before."""
        tokenizer, lengths, second_sides = self.base.tokenizer, [], {}
        parts: list[Any] = []
        for number, sides in enumerate(texts):
            template = tokenizer.single if len(sides) == 1 else tokenizer.pair
            parts.append(template.gaps[0])
            for side, gap in zip(sides, template.gaps[1:], strict=True):
                parts += [store["tokens"][side], gap]
            lengths.append(sum(map(len, parts[-1 - 2 * len(sides) :])))
            if len(sides) > 1:
                second_sides[number] = template.first_types + len(parts[-4])
        stored = np.concatenate(parts or [[]], dtype=np.int32, casting="unsafe")
        batch = Batch.packed(np.where(stored < 0, ~stored, stored), np.array(lengths, np.int64))
        return tokenizer.complete(batch, second_sides), stored < 0

    def _pieces(self, store: Arrays, cuts: list[list[slice]]) -> tuple[Batch, Flags, Indexes]:
        batch, joined = self._sequences(store, [[piece] for pieces in cuts for piece in pieces])
        return batch, joined, bounds_of(list(map(len, cuts)))

    def _guess(self, ops: Ops[Tensor], x: Tensor, config: ModelConfig) -> Tensor:
        return ops.surprise(ops.linear(x, output_layer(config)), ops.input(TARGETS))


@dataclass(frozen=True)
class MaskedWords(Pretext):
    """No sequence has text of two documents."""

    architecture: ClassVar[str] = "ForMaskedLM"
    task: ClassVar[str] = "fill"
    cut: ClassVar = staticmethod(within_documents)

    def pose(self, store: Arrays, starts: Indexes, random: Generator) -> Encoded:
        batch, joined, bounds = self._pieces(store, self.cut(store, starts, self.room))
        return Encoded(self._masked(batch, joined, random), bounds)

    def _masked(self, batch: Batch, joined: Flags, random: Generator) -> Batch:
        tokens, backend = batch.arrays["tokens"], self.base.tokenizer.backend
        rows, units = masking.choose(batch, self.is_word[tokens], joined, random)
        shown, mask = tokens.copy(), mark_ids(backend)["mask"]
        words = np.flatnonzero(self.is_word)
        shown[rows] = mask if self.plainly else masking.hidden(tokens[rows], units, mask, words, random)
        return with_targets(batch.with_arrays({"tokens": shown}), rows, tokens[rows])

    def features(self, ops: Ops[Tensor], config: ModelConfig) -> Tensor:
        """Only the picked rows go through the last layer and on to the vocabulary."""
        x = transformer.encode(ops, config, keep=lambda x: ops.gather(x, ops.input(PICKED)))
        surprise = ops.surprise(word_head(ops, x, config, output_layer(config)), ops.input(TARGETS))
        return ops.join(surprise, x) if self.pairs else surprise

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return super().head_shapes(config) | transform_shapes(config)


@dataclass(frozen=True)
class FullSequences(MaskedWords):
    """RoBERTa's."""

    cut: ClassVar = staticmethod(across_documents)


@dataclass(frozen=True)
class SentencePairs(MaskedWords):
    """BERT's. Its head takes the vector of each first token."""

    architecture: ClassVar[str] = "ForPreTraining"
    pairs: ClassVar[bool] = True

    @property
    def room(self) -> int:
        return self.length - self.base.tokenizer.pair.size

    def pose(self, store: Arrays, starts: Indexes, random: Generator) -> Encoded:
        pairs = [pair_at(store, start, self.room, random) for start in starts.tolist()]
        batch, joined = self._sequences(store, [(pair.first, pair.second) for pair in pairs])
        batch = batch.with_arrays({IS_RANDOM: np.repeat([pair.is_random for pair in pairs], batch.lengths)})
        return Encoded(self._masked(batch, joined, random), np.arange(len(pairs) + 1))

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        return NextSentence().head(ops, features, config)

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return super().head_shapes(config) | NextSentence().head_shapes(config)


@dataclass(frozen=True)
class NextToken(Pretext):
    """GPT's."""

    task: ClassVar[str] = "lm"

    def pose(self, store: Arrays, starts: Indexes, random: Generator) -> Encoded:
        runs = [store["tokens"][piece] for (piece,) in across_documents(store, starts, self.room + 1)]
        batch = Batch.packed(
            np.concatenate([run[:-1] for run in runs]), np.array([len(run) - 1 for run in runs])
        )
        targets = np.concatenate([run[1:] for run in runs])
        return Encoded(with_targets(batch, np.arange(batch.rows), targets), np.arange(len(runs) + 1))

    def features(self, ops: Ops[Tensor], config: ModelConfig) -> Tensor:
        return ops.surprise(next_token_logits(ops, config), ops.input(TARGETS))

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return output_shapes(config)


@dataclass(frozen=True)
class Permutation(Pretext):
    """XLNet's. The targets come last in the order, and the text before a sequence is its memory."""

    def pose(self, store: Arrays, starts: Indexes, random: Generator) -> Encoded:
        batch, joined, bounds = self._pieces(store, cuts := across_documents(store, starts, self.room))
        rows, _ = masking.choose(batch, self.is_word[batch.arrays["tokens"]], joined, random)
        memories = Batch.of(
            [store["tokens"][max(0, one.start - self.length // 2) : one.start].tolist() for (one,) in cuts]
        )
        owners = np.arange(len(batch)).repeat(batch.lengths)
        ranks = np.ones(batch.rows, np.int32)
        ranks[rows] = 2 + random.permutation(len(rows))
        tokens, types = batch.arrays["tokens"], batch.arrays["types"]
        positions = batch.arrays["positions"] + memories.lengths[owners]
        streams: dict[str, tuple[Any, Any, Any]] = {  # memory, content and query
            "owners": (np.arange(len(batch)).repeat(memories.lengths), owners, owners[rows]),
            "tokens": (memories.arrays["tokens"], tokens, 0),
            "positions": (memories.arrays["positions"], positions, positions[rows]),
            "types": (0, types, types[rows]),
            "targets": (0, 0, tokens[rows]),
            xlnet.RANKS: (0, ranks, 2 + len(rows)),
            xlnet.SIGHTS: (0, ranks, ranks[rows] - 1),
            xlnet.IS_MEMORY: (True, False, False),
            xlnet.IS_QUERY: (False, False, True),
        }
        sizes = memories.rows, batch.rows, len(rows)
        arrays = {
            name: np.concatenate([np.broadcast_to(x[i], sizes[i]) for i in range(3)])
            for name, x in streams.items()
        }
        order = np.argsort(arrays["owners"], kind="stable")
        whole = Batch(
            bounds_of(np.bincount(arrays["owners"])), {name: x[order] for name, x in arrays.items()}
        )
        queries = np.flatnonzero(whole.arrays[xlnet.IS_QUERY])
        return Encoded(with_targets(whole, queries, whole.arrays["targets"][queries]), bounds)

    def features(self, ops: Ops[Tensor], config: ModelConfig) -> Tensor:
        x = xlnet.encode(cast(ExtraOps[Tensor], ops), config, permuted=True)
        return self._guess(ops, ops.gather(x, ops.input(PICKED)), config)


@dataclass(frozen=True)
class TwoWays(Pretext):
    """ELMo's: each word, from those before it and from those after it."""

    guesses: ClassVar[int] = 2
    architecture: ClassVar[str] = "Model"

    def pose(self, store: Arrays, starts: Indexes, random: Generator) -> Encoded:
        tokenizer = cast(WordTokenizer, self.base.tokenizer)
        batch, _, bounds = self._pieces(store, within_documents(store, starts, self.room))
        tokens, known = batch.arrays["tokens"], tokenizer.known
        characters, unknown = known.take(tokens, 0, mode="clip"), tokens >= len(known)
        if unknown.any():
            characters[unknown] = store["spellings"].reshape(-1, known.shape[1])[tokens[unknown] - len(known)]
        rows, tokens = (
            ranges(batch.bounds[:-1] + 1, batch.lengths - 2),
            np.where(unknown, len(MARKS) - 1, tokens),
        )
        batch = with_targets(batch.with_arrays({CHARACTERS: characters}), rows, tokens[rows])
        assert batch.source
        places = batch.source.arrays["places"]
        source = batch.source.with_arrays({"before": (places - 1).clip(0), "after": places + 1})
        return Encoded(replace(batch, source=source), bounds)

    def features(self, ops: Ops[Tensor], config: ModelConfig) -> Tensor:
        *_, top = elmo.directions(cast(ExtraOps[Tensor], ops), config)
        ahead, back = (
            self._guess(ops, ops.dropout(ops.gather(x, ops.input(SOURCE + way)), way, config.dropout), config)
            for x, way in zip(top, ("before", "after"), strict=True)
        )
        return ops.join(ahead, back)

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return super().head_shapes(replace(config, width=config.width // 2))
