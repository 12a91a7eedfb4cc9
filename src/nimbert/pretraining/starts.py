"""What pretraining starts from: a new model, or one that is adapted."""

import logging
from dataclasses import dataclass
from pathlib import Path

import tokenizers
import xxhash

from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.checkpoints.vocabulary import lower_case_if_capitals_are_unknown
from nimbert.data.corpus import Corpus
from nimbert.errors import NimbertError
from nimbert.models.transformer import TOKEN_TABLE
from nimbert.pretraining.blank import POSITION_TABLE, Shape, blank_model
from nimbert.pretraining.feeds import Feed
from nimbert.pretraining.preparation import LONGEST
from nimbert.pretraining.recipes import METHODS, recipe_for
from nimbert.pretraining.vocabulary import learn
from nimbert.pretraining.weights import initial_weights, with_vectors
from nimbert.runtime.calibration import Precision
from nimbert.tasks.catalogue import own_task
from nimbert.text.marks import marks_of
from nimbert.training.hardware import Arithmetic, choose_precision, precision_for
from nimbert.training.starts import digest_of

log = logging.getLogger("nimbert")
_TORCH_ONLY = ("xlnet", "elmo")
_TOKENIZER = "tokenizer.json"


@dataclass(frozen=True)
class New:
    recipe: str
    shape: Shape
    tokenizer: tokenizers.Tokenizer | None
    sinusoidal: bool
    vectors: Path | None
    longest = LONGEST
    dropout = 0.0  # with it, a new model is far slower to learn more than each token's frequency

    def __post_init__(self) -> None:
        if self.sinusoidal and self.recipe in _TORCH_ONLY:
            raise NimbertError(f"{self.recipe} has no table of positions: leave out --positions")
        if self.recipe == "elmo" and (self.tokenizer or self.vectors):
            raise NimbertError("ELMo reads characters, so it takes neither --tokenizer nor --init-vectors")
        if self.vectors and not self.vectors.is_file():
            raise NimbertError(f"there is no file {self.vectors}")

    @property
    def settings(self) -> dict[str, object]:
        vectors = self.vectors and self.vectors.name
        return vars(self.shape) | {
            "positions": "sinusoidal" if self.sinusoidal else "learned",
            "init_vectors": vectors,
        }

    @property
    def digests(self) -> dict[str, str]:
        pieces = sorted(self.tokenizer.get_vocab().items()) if self.tokenizer else []
        return {
            "the model to start from": "",
            "the tokenizer": xxhash.xxh3_128_hexdigest(ascii(pieces).encode()),
        }

    @property
    def fixed(self) -> set[str]:
        return {POSITION_TABLE} if self.sinusoidal else set()

    def precision(self, asked: Precision, device: str) -> Arithmetic:
        return precision_for(asked, device, torch_only=self.recipe in _TORCH_ONLY, harmless=True)

    def prepare(self, folder: Path, corpus: Corpus) -> None:
        """The tokenizer is kept with the run."""
        if corpus.is_records and not self.tokenizer:
            raise NimbertError(
                f"{corpus.name} holds token ids: name their vocabulary with --tokenizer or --from"
            )
        tokenizer = self.tokenizer or learn(corpus, METHODS[self.recipe].vocabulary)
        (folder / _TOKENIZER).write_text(tokenizer.to_str(), encoding="utf-8")

    def model(self, folder: Path, length: int, seed: int) -> Checkpoint:
        tokenizer = tokenizers.Tokenizer.from_str((folder / _TOKENIZER).read_text(encoding="utf-8"))
        return blank_model(METHODS[self.recipe].family, self.shape, length, tokenizer, seed)

    def weights(self, feed: Feed) -> dict[str, Floats]:
        weights = initial_weights(feed)
        if self.vectors:
            weights[TOKEN_TABLE] = with_vectors(
                weights[TOKEN_TABLE], feed.pretext.base, self.vectors, feed.seed
            )
        return weights


class Adapted:
    dropout = None  # the model's own

    def __init__(self, base: Checkpoint, recipe: str | None) -> None:
        self._base, self.recipe, self.longest = base, recipe_for(base, recipe), base.max_tokens
        if lower_case_if_capitals_are_unknown(base.tokenizer.backend, base.tokenizer_settings):
            log.info("Its vocabulary has no capitals, so texts will be lower-cased")
        self.settings, self.fixed = dict[str, object](), set[str]()
        self.digests = {"the model to start from": digest_of(base)}
        if self.recipe == "elmo" and not base.has("head.untied.weight"):
            raise NimbertError(
                f"{base.name} lacks the layer that predicts words, so it can only be fine-tuned"
            )
        if not (base.config.needs_torch or base.config.causal or "mask" in marks_of(base.tokenizer.backend)):
            raise NimbertError(f"{base.name} has no mask in its vocabulary")
        if base.sentences.declared:
            log.warning(
                "%s is an embedding model. Adapting it will spoil its vectors until it is tuned again, "
                "with finetune --task embed",
                base.name,
            )
        elif (task := own_task(base)) not in ("fill", "lm", "embed", "next-sentence"):
            log.warning("The adapted model will have no head for %s until it is fine-tuned again", task)

    def precision(self, asked: Precision, device: str) -> Arithmetic:
        return choose_precision(asked, device, self._base, freeze=False, max_pooled=False)

    def prepare(self, folder: Path, corpus: Corpus) -> None:
        pass

    def model(self, folder: Path, length: int, seed: int) -> Checkpoint:
        return self._base

    def weights(self, feed: Feed) -> dict[str, Floats]:
        return initial_weights(feed)
