"""A task's two stages on the CPU engine."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import tee

import numpy as np

from nimbert.backends.cpu.graph import RESULT, record
from nimbert.backends.cpu.packing import Conditioning, Packer
from nimbert.backends.cpu.program import Program
from nimbert.backends.ops import Floats
from nimbert.models.config import ModelConfig
from nimbert.tasks.task import Task
from nimbert.text.batch import READ, Batch, Encoded


class Pipeline:
    """`int8` names the sites that run in int8."""

    def __init__(
        self, task: Task, config: ModelConfig, packer: Packer, int8: Mapping[str, Conditioning]
    ) -> None:
        graph = record(lambda ops: task.features(ops, config), packer.weights, config.max_tokens)
        vectors = graph.outputs[RESULT]
        head = record(
            lambda ops: task.head(ops, ops.input("features", vectors.width), config), packer.weights, 0
        )
        self._features, self._head = Program(graph, packer, int8), Program(head, packer, {})
        self._task, self._per_token = task, vectors.rows == "rows"

    def stream(self, slabs: Iterable[Encoded], threads: int) -> Iterator[Batch]:
        """The first stage's vectors for each slab, with a sequence for each text."""
        ahead, behind = tee(slabs)
        results = self._features.stream((slab.windows for slab in ahead), threads)
        for outputs, slab in zip(results, behind, strict=True):
            bounds = slab.windows.bounds[slab.bounds] if self._per_token else slab.bounds
            read = {name: slab.windows.arrays[name] for name in (READ, "tokens") if self._task.per_token}
            yield Batch(bounds, {"features": outputs[RESULT], **read})

    def outputs(self, slabs: Iterable[Encoded], threads: int) -> Iterator[Floats]:
        return (self.head(features, threads) for features in self.stream(slabs, threads))

    def features(self, texts: Encoded, threads: int) -> Batch:
        (features,) = self.stream([texts], threads)
        return features

    def every_output(self, texts: Encoded, threads: int) -> Floats:
        """Of a head for each token: for all of them, and not condensed."""
        features = self.features(texts.with_arrays({READ: np.ones(texts.windows.rows, bool)}), threads)
        return self._head.run(features, threads)[RESULT] if self._task.per_token else self.head(features)

    def head(self, features: Batch, threads: int = 1) -> Floats:
        if self._task.per_token:
            return self._token_head(features, threads)
        if self._head.graph.outputs[RESULT].operation == "input":
            return features.arrays["features"]
        return self._head.run(features)[RESULT]

    def _token_head(self, features: Batch, threads: int) -> Floats:
        read, parts = np.flatnonzero(features.arrays[READ]), []
        for rows in np.array_split(read, 1 + len(read) // self._task.tokens_at_once):
            tokens = Batch(np.arange(len(rows) + 1), {"features": features.arrays["features"][rows]})
            outputs = self._head.run(tokens, threads)[RESULT]
            parts.append(self._task.condense(outputs, features.arrays["tokens"][rows]))
        return np.concatenate(parts)
