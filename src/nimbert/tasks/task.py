"""What the runtime, the training loop and the commands need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

from numpy.typing import NDArray

from nimbert.backends.ops import Floats, Ops, Tensor, Weights
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.data import Example
from nimbert.generation.settings import Decoding
from nimbert.metrics.scores import Scores
from nimbert.models.blocks import Shapes
from nimbert.models.bodies import encode, summarize
from nimbert.models.config import ModelConfig
from nimbert.text.batch import Encoded
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text

Rows = tuple[list[Example], list[Example]]  # to train on, and dev


@dataclass(frozen=True)
class Detail:
    """How much a result says."""

    all_scores: bool = False
    top_k: int | None = None
    unsure_below: float | None = None
    decoding: Decoding | None = None  # for a task that writes; without it, texts are only scored


@dataclass(frozen=True)
class Outputs:
    """The head's, with a row for each text or, in a `per_token` task, for each token that is read."""

    texts: Sequence[Text]
    encoded: Encoded
    values: Floats


class Mistake(NamedTuple):
    labelled: str
    predicted: str
    score: float  # the report lists the highest first


class Stages(ABC):
    """A model in two stages, so that a text of any length can be read a window at a time."""

    per_token: ClassVar[bool] = False  # then a batch says which tokens the head reads
    scores_tokens: ClassVar[bool] = False  # its first stage ends in the vocabulary

    def features(self, ops: Ops[Tensor], config: ModelConfig) -> Tensor:
        """From tokens to vectors; its sequences are windows. This stage may run in int8."""
        return encode(ops, config) if self.per_token else summarize(ops, config)

    @abstractmethod
    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        """From those vectors to outputs; its sequences are whole texts. This stage is always fp32."""

    @abstractmethod
    def head_shapes(self, config: ModelConfig) -> Shapes:
        """Of the weights that are stored and trained as they are."""


@dataclass(frozen=True)
class Task(Stages):
    """From texts to results. Its `repr` names it in caches."""

    name: ClassVar[str]
    architecture: ClassVar[str]  # transformers' name for the head, as in BertForMaskedLM
    pairs: ClassVar[bool | None] = None  # whether it takes pairs, if that does not depend on the model
    tokens_at_once: ClassVar[int] = 8192  # bounds the memory of a head for each token

    @classmethod
    @abstractmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        """None if the checkpoint has no head for it."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the head's outputs."""
        return ()

    # The network

    @property
    def core(self) -> Task:
        """The task whose network this one runs."""
        return self

    def borrowed_weights(self, checkpoint: Checkpoint) -> Weights:
        """The head's others, which are made from the checkpoint's and never trained."""
        return {}

    def condense(self, outputs: Floats, tokens: NDArray[Any]) -> Floats:
        """What `decode` needs of a head for each token, where all would be too much to keep."""
        return outputs

    def finish(self, outputs: Floats) -> Floats:
        """What is left to do to those of its `core`."""
        return outputs

    def changed_answers(self, exact: Floats, approximate: Floats) -> float:
        """The share of labels that would differ, given the head's outputs at two precisions."""
        return 0.0

    # Texts in, results out

    def limit(self, checkpoint: Checkpoint) -> int:
        return checkpoint.max_tokens

    @property
    def inputs_per_text(self) -> int:
        return 1

    def problem(self, text: Text) -> str | None:
        """Why this input cannot be used."""
        return None

    def probes(self, texts: list[Text]) -> list[Text]:
        """Inputs to calibrate int8 on, made from texts of no particular kind."""
        return texts

    def encode(self, reading: Reading, texts: Sequence[Text]) -> Encoded:
        return reading.encode(texts)

    @abstractmethod
    def decode(self, outputs: Outputs, detail: Detail) -> Sequence[Any]:
        """A dataclass for each text."""

    @abstractmethod
    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        """Those of a result that go in a table."""


@dataclass(frozen=True)
class Trainable(Task):
    """A task that is learnt from examples, and scored on them."""

    saved: ClassVar[tuple[str, ...]] = ()  # the fields that nimbert.json keeps
    frozen: ClassVar[tuple[str, ...]] = ()  # weights of the encoder that must not change

    @property
    @abstractmethod
    def loss(self) -> str:
        """Its name in `training.losses`."""

    @classmethod
    @abstractmethod
    def for_examples(cls, examples: Sequence[Example], name: str) -> Self:
        """`name` is their file's."""

    def strata(self, truths: Sequence[Any]) -> Sequence[int]:
        """A class for each example, which a dev split keeps in proportion."""
        return [0] * len(truths)

    def group(self, example: Example) -> str | None:
        """Examples that share this stay on one side of a dev split."""
        return None

    def prepare(self, base: Checkpoint, rows: Rows, seed: int) -> tuple[Self, Rows]:
        """The task and the examples as this checkpoint should learn them."""
        return self, rows

    def lesson(self, example: Example) -> Text:
        """What the network is given of it in training."""
        return example.input

    @abstractmethod
    def truths(self, examples: Sequence[Example], name: str) -> Sequence[Any]:
        """Their labels in the model's own terms. One that it does not know is an error."""

    @abstractmethod
    def targets(self, truths: Sequence[Any], encoded: Encoded) -> NDArray[Any]:
        """For the loss: a row for each of the head's."""

    def fit(self, outputs: Outputs, truths: Sequence[Any]) -> dict[str, Any]:
        """The values of `saved` fields, such as thresholds, that suit these dev rows best."""
        return {}

    def with_saved(self, values: Mapping[str, Any]) -> Self:
        given = {name: values[name] for name in self.saved if name in values}
        return replace(self, **{name: tuple(x) if isinstance(x, list) else x for name, x in given.items()})

    @abstractmethod
    def evaluate(self, truths: Sequence[Any], results: Sequence[Any]) -> Scores: ...

    @abstractmethod
    def mistake(self, text: Text, truth: Any, result: Any) -> Mistake | None: ...

    def weights_to_save(self, trained: Weights, base: Checkpoint) -> Weights:
        return trained

    def hub_config(self, base: Checkpoint) -> dict[str, object]:
        config: dict[str, object] = {"architectures": [base.family.architecture + self.architecture]}
        if self.classes:
            config["id2label"] = dict(enumerate(self.classes))
            config["label2id"] = {label: i for i, label in enumerate(self.classes)}
        return config
