"""The kernel calls of one step: first those that read new sources, then those that end in logits."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nimbert.backends.cpu.decoding.attention import Recall, Remember
from nimbert.backends.cpu.decoding.best import MOST_BEST, Best
from nimbert.backends.cpu.decoding.cache import PageLayout
from nimbert.backends.cpu.graph import RESULT, Graph, Node
from nimbert.backends.cpu.lowering import Lowering
from nimbert.backends.cpu.packing import Conditioning, Packer
from nimbert.backends.cpu.schedule import Buffer


class StepLowering(Lowering):
    """A source's slots and a text's are of one kind: the layers of each are numbered from 0."""

    _fetches = 4  # with few rows, a tile must ask for weights as fast as it uses them

    def __init__(self, graph: Graph, packer: Packer, int8: Mapping[str, Conditioning]) -> None:
        stores, seen = [node for node in graph.nodes if node.operation == "remember"], Counter[str]()
        self._layers = {}
        for node in stores:
            self._layers[node.name] = seen[node.rows]
            seen[node.rows] += 1
        heads, halves = stores[0].options["heads"], bool(int8) and packer.isa.integer_attention
        self.layout = PageLayout(seen["rows"], heads, stores[0].sources[1].width // heads, halves)
        self.addresses = Buffer(np.int32, 4, scratch=True)  # of the cache's two arrays
        super().__init__(
            replace(graph, nodes=sorted(graph.nodes, key=lambda node: node.rows != "source")), packer, int8
        )

        self.logits = graph.outputs[RESULT]
        self.best = Best(self.logits.width, precise=not int8)
        self.count = Buffer(np.int32, 1, scratch=True)
        self.found = Buffer(np.int32, MOST_BEST), Buffer(np.float32, MOST_BEST), Buffer(np.float32, 1)
        self.buffers += [self.addresses, self.count, *self.found]
        self._call(self.best, self.logits, self.count, self.places[self.logits], *self.found)
        self.source_steps = sum(step.arguments[0] is self.bounds["source"] for step in self.steps)

    def _remember(self, node: Node) -> None:
        kernel = Remember(self.layout, self._layers[node.name])
        self._call(kernel, node, self.addresses, *(self.places[source] for source in node.sources))

    def _recall(self, node: Node) -> None:
        (slots, positions, q), bias = (self.places[source] for source in node.sources), node.options["bias"]
        kernel = Recall(
            self.layout, self._layers[node.name], node.options["scale"], self._graph.longest, bool(bias)
        )
        scratch = self._scratch_of(kernel.scratch)
        self._call(
            kernel, node, self.addresses, slots, positions, self._biases(bias), q, scratch, self._place(node)
        )
