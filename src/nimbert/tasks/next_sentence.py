"""How likely it is that the second text of a pair follows the first."""

from dataclasses import dataclass
from typing import ClassVar, Self

from nimbert.backends.ops import Ops, Tensor
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig
from nimbert.tasks.regress import Value
from nimbert.tasks.shared import as_queries, pooled_head, pooled_shapes, softmax
from nimbert.tasks.task import Detail, Outputs, Task
from nimbert.text.tokenizer import Text


@dataclass(frozen=True)
class NextSentence(Task):
    name: ClassVar[str] = "next-sentence"
    architecture: ClassVar[str] = "ForNextSentencePrediction"
    pairs: ClassVar[bool] = True

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        return cls() if checkpoint.has("head.output.next.weight") else None

    def head(self, ops: Ops[Tensor], features: Tensor, config: ModelConfig) -> Tensor:
        return pooled_head(ops, features, config, "head.output.next")

    def head_shapes(self, config: ModelConfig) -> Shapes:
        return pooled_shapes(config, "head.output.next", 2)

    def probes(self, texts: list[Text]) -> list[Text]:
        return as_queries(texts)

    def decode(self, outputs: Outputs, detail: Detail) -> list[Value]:
        return list(map(Value, softmax(outputs.values)[:, 0].tolist()))

    def fields(self, detail: Detail, *, pairs: bool) -> list[str]:
        return ["value"]
