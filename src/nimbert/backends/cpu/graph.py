"""The `Ops` that records a model instead of running it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from nimbert.backends.ops import SURPRISES, Activation, Distances, Forward, Reduction, Rotation, Weights
from nimbert.text.batch import SOURCE, Batch

Rows = Literal["rows", "sequences", "source"]  # what of the batch a tensor has a row for
RESULT = "result"
# The inputs of a model that is recorded with a cache: each token's slot, and where its source ends.
SLOTS, SOURCE_SLOT, SOURCE_END = "slots", "last source slot", "last source position"


def span_of(rows: Rows, batch: Batch, first: int, last: int) -> slice:
    """The rows that some of a batch's sequences have in a tensor of this kind."""
    if rows == "sequences":
        return slice(first, last)
    bounds = batch.source.bounds if rows == "source" and batch.source else batch.bounds
    return slice(int(bounds[first]), int(bounds[last]))


@dataclass(frozen=True, eq=False)
class Node:
    """A tensor, and the operation that makes it."""

    operation: str
    rows: Rows
    width: int  # 0 for ids
    sources: tuple[Node, ...] = ()
    name: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Graph:
    nodes: list[Node]  # in the order that they run
    outputs: dict[str, Node]
    longest: int  # the most rows in a sequence that attention reads

    @cached_property
    def sites(self) -> dict[str, list[Node]]:
        """Linear layers, grouped by the input that they share and named after the first.

        A site's input is quantised once, so a site is what runs in int8 or does not.
        """
        readers: dict[Node, list[Node]] = {}
        for node in self.nodes:
            if node.operation == "linear":
                readers.setdefault(node.sources[0], []).append(node)
        return {linears[0].name: linears for linears in readers.values()}

    def products(self, site: str) -> int:
        """The multiplications that a site makes for one row."""
        return sum(linear.width * linear.sources[0].width for linear in self.sites[site])

    @cached_property
    def worth_sharing(self) -> bool:
        """Whether a helper saves more time than waking it takes."""
        return sum(map(self.products, self.sites)) > 1 << 21


def record(
    forward: Forward,
    weights: Weights,
    longest: int,
    taps: Collection[str] = (),
    *,
    training: bool = False,
    cached: bool = False,
) -> Graph:
    """If `cached`, attention to earlier tokens and to a source goes by way of a cache."""
    recorder = _Recorder(weights, longest, taps, training, cached)
    result = forward(recorder)
    return Graph(recorder.nodes, {RESULT: result, **recorder.tapped}, longest)


class _Recorder:
    def __init__(
        self, weights: Weights, longest: int, taps: Collection[str], training: bool, cached: bool
    ) -> None:
        self._weights, self._longest, self._taps, self._training = weights, longest, taps, training
        self._cached, self._inputs = cached, dict[str, Node]()
        self.nodes: list[Node] = []
        self.tapped: dict[str, Node] = {}

    def _add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def input(self, name: str, width: int = 0) -> Node:
        if name not in self._inputs:
            self._inputs[name] = self._add(
                Node("input", "source" if name.startswith(SOURCE) else "rows", width, name=name)
            )
        return self._inputs[name]

    def embed(self, lookups: Mapping[str, Node], scale: float = 1.0) -> Node:
        tables, ids = tuple(lookups), tuple(lookups.values())
        width = self._weights[f"{tables[0]}.weight"].shape[1]
        return self._add(Node("embed", ids[0].rows, width, ids, options={"tables": tables, "scale": scale}))

    def linear(
        self,
        x: Node,
        name: str,
        *,
        activation: Activation | None = None,
        dropout: float = 0.0,
        residual: Node | None = None,
    ) -> Node:
        width = len(self._weights[f"{name}.weight"])
        sources = (x,) if residual is None else (x, residual)
        return self._add(
            Node("linear", x.rows, width, sources, name, {"activation": activation, "dropout": dropout})
        )

    def layer_norm(self, x: Node, name: str, eps: float, *, centred: bool = True, scale: float = 1.0) -> Node:
        options = {"eps": eps, "centred": centred, "scale": scale}
        return self._add(Node("layer_norm", x.rows, x.width, (x,), name, options))

    def multiply(self, x: Node, gate: Node) -> Node:
        return self._add(Node("multiply", x.rows, x.width, (x, gate)))

    def rotate(self, x: Node, positions: Node, rotation: Rotation) -> Node:
        return self._add(Node("rotate", x.rows, x.width, (x, positions), options={"rotation": rotation}))

    def dropout(self, x: Node, name: str, rate: float) -> Node:
        if not (self._training and rate):
            return x
        return self._add(Node("dropout", x.rows, x.width, (x,), name, {"dropout": rate}))

    def attention(
        self,
        q: Node,
        k: Node,
        v: Node,
        *,
        heads: int,
        scale: float,
        dropout: float,
        tap: str,
        causal: bool = False,
        bias: Distances | None = None,
        reach: int = 0,
    ) -> Node:
        sources: tuple[Node, ...] = (q, k, v)
        if tap in self._taps:
            sources += (self.tap(self._add(Node("blank", q.rows, self._longest * heads)), tap),)
        options = {
            "heads": heads,
            "scale": scale,
            "dropout": dropout,
            "causal": causal,
            "bias": bias,
            "reach": reach,
        }
        if self._cached and (causal or q.rows != k.rows):
            self._add(
                Node(
                    "remember",
                    k.rows,
                    0,
                    (self.input(SLOTS if causal else SOURCE + SLOTS), k, v),
                    tap,
                    options,
                )
            )
            last_key = map(self.input, (SLOTS, "positions") if causal else (SOURCE_SLOT, SOURCE_END))
            return self._add(Node("recall", q.rows, v.width, (*last_key, q), tap, options))
        return self._add(Node("attention", q.rows, v.width, sources, tap, options))

    def pool(self, x: Node, how: Reduction) -> Node:
        return self._add(Node("pool", "sequences", x.width, (x,), options={"how": how}))

    def gather(self, x: Node, places: Node) -> Node:
        return self._add(Node("gather", places.rows, x.width, (x, places)))

    def join(self, left: Node, right: Node) -> Node:
        return self._add(Node("join", left.rows, left.width + right.width, (left, right)))

    def normalize(self, x: Node) -> Node:
        return self._add(Node("normalize", x.rows, x.width, (x,)))

    def surprise(self, logits: Node, ids: Node) -> Node:
        return self._add(Node("surprise", logits.rows, SURPRISES, (logits, ids)))

    def tap(self, x: Node, name: str) -> Node:
        if name in self._taps:
            self.tapped[name] = x
        return x
