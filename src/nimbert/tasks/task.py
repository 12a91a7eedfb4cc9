"""What the runtime and the training loop need from a task."""

from typing import ClassVar, Protocol

from nimbert.backends.ops import Floats, Ops, Tensor
from nimbert.models.blocks import Shapes
from nimbert.models.config import EncoderConfig


class Task(Protocol):
    """A model in two stages, so that a text of any length can be read a window at a time.

    A task is a frozen dataclass: its `repr` names it in caches.
    """

    name: ClassVar[str]

    def features(self, ops: Ops[Tensor], config: EncoderConfig) -> Tensor:
        """From tokens to vectors; its sequences are windows. This stage may run in int8."""

    def head(self, ops: Ops[Tensor], features: Tensor, config: EncoderConfig) -> Tensor:
        """From those vectors to outputs; its sequences are whole texts. This stage is always fp32."""

    def head_shapes(self, config: EncoderConfig) -> Shapes: ...

    def changed_answers(self, exact: Floats, approximate: Floats) -> float:
        """The share of answers that would differ, given the head's outputs at two precisions."""
