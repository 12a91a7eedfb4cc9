"""A task's two stages on the CPU engine."""

from collections.abc import Mapping

from nimbert.backends.cpu.graph import RESULT, record
from nimbert.backends.cpu.packing import Conditioning, Packer
from nimbert.backends.cpu.program import Program
from nimbert.backends.ops import Floats
from nimbert.models.config import EncoderConfig
from nimbert.tasks.task import Task
from nimbert.text.batch import Batch, Encoded


class Pipeline:
    """`int8` names the sites that run in int8."""

    def __init__(
        self, task: Task, config: EncoderConfig, packer: Packer, int8: Mapping[str, Conditioning]
    ) -> None:
        graph = record(lambda ops: task.features(ops, config), packer.weights, config.max_tokens)
        vectors = graph.outputs[RESULT]
        head = record(
            lambda ops: task.head(ops, ops.input("features", vectors.width), config), packer.weights, 0
        )
        self._features, self._head = Program(graph, packer, int8), Program(head, packer, {})
        self._per_token = vectors.rows == "rows"

    def features(self, encoded: Encoded, threads: int) -> Batch:
        """The first stage's vectors, with a sequence for each text."""
        vectors = self._features.run(encoded.windows, threads)[RESULT]
        return Batch(
            encoded.windows.bounds[encoded.bounds] if self._per_token else encoded.bounds,
            {"features": vectors},
        )

    def head(self, features: Batch) -> Floats:
        return self._head.run(features)[RESULT]
