"""Each recipe by name, and the defaults that follow from the model and the corpus."""

import math
import sys
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.errors import NimbertError
from nimbert.models.config import ModelConfig
from nimbert.pretraining.pretexts import (
    FullSequences,
    MaskedWords,
    NextToken,
    Permutation,
    Pretext,
    SentencePairs,
    TwoWays,
)
from nimbert.text.subwords import Kind
from nimbert.text.units import Unit
from nimbert.training.recipe import Choices, Recipe, plan

ROUNDS = 10  # each ends with the dev scores


class Method(NamedTuple):
    pretext: type[Pretext]
    family: str  # of a new model
    vocabulary: Kind | Literal["words"]
    unit: Unit = "tokens"
    length: int = 128


METHODS = {
    "bert": Method(SentencePairs, "bert", "wordpiece"),
    "roberta": Method(FullSequences, "roberta", "bpe"),
    "ernie": Method(MaskedWords, "ernie", "wordpiece", "phrases"),
    "xlnet": Method(Permutation, "xlnet", "unigram"),
    "gpt": Method(NextToken, "gpt2", "bpe"),
    "elmo": Method(TwoWays, "elmo", "words", length=32),
    "masked": Method(MaskedWords, "bert", "wordpiece"),
}


def recipe_for(base: Checkpoint, asked: str | None) -> str:
    """For a model that exists."""
    config = base.config
    if config.decoder_layers:
        raise NimbertError(
            f"{base.name} has a decoder, and learns only from sources with targets: use finetune"
        )
    if config.needs_torch or config.causal:
        possible: list[str] = [config.body if config.needs_torch else "gpt"]
    else:
        possible = [
            "masked",
            "roberta",
            "ernie",
            *["bert"] * (base.hub_config["model_type"] in ("bert", "ernie")),
        ]
    if asked not in (None, *possible):
        raise NimbertError(f"{base.name} cannot follow the recipe {asked}, only {', '.join(possible)}")
    return asked or possible[0]


def plan_pretraining(choices: Choices, config: ModelConfig, length: int, *, adapting: bool) -> Recipe:
    size = config.width * config.layers
    tokens = 2048 if adapting or config.spelling else 4096 if size <= 2048 else 16_384
    lr = choices.lr or (
        plan(choices, config, rows=1, classes=0).lr / 2
        if adapting
        else min(2e-3, 1e-3 * (1024 / size) ** 0.75)
    )
    return Recipe(
        epochs=ROUNDS,
        batch_size=choices.batch_size or max(1, tokens // length),
        lr=lr,
        head_lr=lr,
        seed=choices.seed,
        patience=ROUNDS,
        betas=(0.9, 0.98),
        eps=1e-6,
    )


@dataclass(frozen=True)
class Budget:
    steps: int | None
    minutes: float | None
    length: int  # of a sequence

    def limits(self, steps_in_a_pass: float, *, adapting: bool) -> tuple[int, float]:
        """The most steps, and the most seconds."""
        passes, fewest, most = (3, 50, 10_000) if adapting else (10, 2000, 100_000)
        usual = sys.maxsize if self.minutes else max(fewest, min(most, math.ceil(passes * steps_in_a_pass)))
        return self.steps or usual, 60 * (self.minutes or math.inf)
