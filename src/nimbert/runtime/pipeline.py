"""A task's two stages on the CPU engine."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import tee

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

    def stream(self, slabs: Iterable[Encoded], threads: int) -> Iterator[Batch]:
        """The first stage's vectors for each slab, with a sequence for each text."""
        ahead, behind = tee(slabs)
        results = self._features.stream((slab.windows for slab in ahead), threads)
        for outputs, slab in zip(results, behind, strict=True):
            bounds = slab.windows.bounds[slab.bounds] if self._per_token else slab.bounds
            yield Batch(bounds, {"features": outputs[RESULT]})

    def outputs(self, slabs: Iterable[Encoded], threads: int) -> Iterator[Floats]:
        return map(self.head, self.stream(slabs, threads))

    def features(self, texts: Encoded, threads: int) -> Batch:
        (features,) = self.stream([texts], threads)
        return features

    def head(self, features: Batch) -> Floats:
        if self._head.graph.outputs[RESULT].operation == "input":
            return features.arrays["features"]
        return self._head.run(features)[RESULT]
