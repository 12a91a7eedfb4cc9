"""A run's settings, with defaults that follow from the model and the data."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from nimbert.errors import NimbertError, whole_number
from nimbert.models.config import ModelConfig
from nimbert.models.elmo import MIX
from nimbert.text.language import Language

DEFAULT_MODELS: dict[Language, str] = {
    "english": "distilbert/distilbert-base-uncased",
    "chinese": "google-bert/bert-base-chinese",
    "other": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
# A model that already does the task needs far fewer examples.
_MODELS_FOR_TASKS: dict[tuple[str, Language], str] = {
    ("answer", "english"): "distilbert/distilbert-base-cased-distilled-squad",
    ("embed", "english"): "sentence-transformers/all-MiniLM-L6-v2",
    ("embed", "chinese"): DEFAULT_MODELS["other"],
    ("correct", "other"): DEFAULT_MODELS["chinese"],
    ("correct", "english"): DEFAULT_MODELS["chinese"],
    ("seq2seq", "english"): "google/flan-t5-small",
    **{("lm", language): "distilbert/distilgpt2" for language in DEFAULT_MODELS},
}
Start = Literal["pretrained", "encoder", "scratch"]


def default_model(task: str, language: Language) -> str:
    return _MODELS_FOR_TASKS.get((task, language), DEFAULT_MODELS[language])


@dataclass(kw_only=True)
class Choices:
    """What the user asked for. None leaves the choice to us."""

    epochs: int | None = None
    batch_size: int | None = None
    lr: float | None = None
    dropout: float | None = None
    patience: int | None = None
    seed: int = 0
    balance: bool = False
    freeze: bool = False

    def __post_init__(self) -> None:
        """Check the values, and make them plain enough to save as JSON."""
        self.seed = whole_number("seed", self.seed, least=0)
        self.balance, self.freeze = bool(self.balance), bool(self.freeze)
        if self.epochs is not None:
            self.epochs = whole_number("epochs", self.epochs)
        if self.patience is not None:
            self.patience = whole_number("patience", self.patience)
        if self.batch_size is not None:
            self.batch_size = whole_number("batch_size", self.batch_size)
        if self.lr is not None:
            self.lr = float(self.lr)
            if not 0 < self.lr < math.inf:
                raise NimbertError(f"lr must be above 0, not {self.lr}")
        if self.dropout is not None:
            self.dropout = float(self.dropout)
            if not 0 <= self.dropout < 1:
                raise NimbertError(f"dropout must be from 0 to below 1, not {self.dropout}")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    epochs: int
    batch_size: int
    lr: float
    head_lr: float
    seed: int
    patience: int  # epochs without a better dev score that end the run
    warm_up: float = 0.1  # the share of steps
    weight_decay: float = 0.01
    max_gradient_norm: float = 1.0
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def lr_of(self, weight: str) -> float:
        return self.head_lr if weight.startswith(("head.output", MIX)) else self.lr

    def decay_of(self, weight: str, dimensions: int) -> float:
        return self.weight_decay if dimensions == 2 and "embeddings." not in weight else 0.0


def dev_rows(rows: int) -> int:
    return min(rows // 10, 2000)


def plan(choices: Choices, config: ModelConfig, *, rows: int, classes: int, task: str = "classify") -> Recipe:
    passages = task == "answer"  # a row is then ten times the work
    batch_size = choices.batch_size or (8 if passages else 32 if rows >= 2000 else 16)
    # Small data collapses to one class unless it gets enough steps, and so do many classes.
    fewest_steps, most_epochs = (5000, 200) if choices.freeze else (max(120, 20 * classes), 20)
    enough = math.ceil(fewest_steps / math.ceil(rows / batch_size))
    epochs = choices.epochs or max(3 if rows < 8000 and not passages else 2, min(enough, most_epochs))
    # 1e-4 for DistilBERT, 5e-5 for BERT-base and 2e-5 for BERT-large, which diverges with more.
    highest = 1e-4 if config.width >= 384 else 5e-4  # narrower models hardly learn at the usual rate
    lr = choices.lr or (
        2e-3 if choices.freeze else min(highest, 1e-4 * (768 * 6) / (config.width * config.layers))
    )
    head_lr = lr if choices.freeze else 10 * lr  # the output layer starts from nothing
    # The late epochs, at a low rate, often gain after a plateau.
    patience = choices.patience or max(3, epochs // 2)
    return Recipe(
        epochs=epochs, batch_size=batch_size, lr=lr, head_lr=head_lr, seed=choices.seed, patience=patience
    )


def plan_writing(
    choices: Choices, config: ModelConfig, start: Start, *, rows: int, characters: int
) -> Recipe:
    """`characters` is the length of an average row. The less a model knows, the larger and more its steps."""
    decoder_size = config.width * (config.decoder_layers or config.layers)
    step_characters, most_rows, steps, lr = {
        "pretrained": (8000, 32, 120, 5e-4 if config.rms_norm else None),  # T5's weights are large
        "encoder": (8000, 64, 2000, min(5e-4, 5e-4 * (384 * 6) / decoder_size)),
        "scratch": (20_000, 128, 6000, 1.5e-3),
    }[start]
    batch_size = choices.batch_size or max(
        1, min(step_characters // characters, most_rows, max(rows // 8, 8))
    )
    enough = math.ceil(steps / math.ceil(rows / batch_size))
    epochs = choices.epochs or (
        max(3, min(enough, 20)) if start == "pretrained" else max(5, min(enough, 100))
    )
    chosen = replace(choices, batch_size=batch_size, epochs=epochs, lr=choices.lr or lr)
    recipe = plan(chosen, config, rows=rows, classes=0)
    return recipe if start == "pretrained" else replace(recipe, betas=(0.9, 0.98))
