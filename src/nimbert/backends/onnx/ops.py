"""`Ops` as ONNX nodes, over a batch that is padded on the right."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from nimbert.backends.ops import Activation, Distances, Reduction, Rotation, Weights, turns

OPSET = 17
IDS, MASK, TYPES = "input_ids", "attention_mask", "token_type_ids"
_UNSEEN = -1e9


@dataclass(frozen=True)
class Padded:
    """The name of a (batch, tokens, width) tensor. A pooled one has one token."""

    name: str
    pooled: bool = False


class OnnxOps:
    """The operations of encoders. `positions_after` is the padding id, if positions count from it."""

    def __init__(self, weights: Weights, *, typed: bool, positions_after: int | None) -> None:
        self._weights, self._typed, self._positions_after = weights, typed, positions_after
        self.nodes, self.constants = list[NodeProto](), dict[str, TensorProto]()
        mask = self.node("Cast", MASK, to=TensorProto.FLOAT)
        self._present = self.node("Unsqueeze", mask, [2])
        self._bans = self.node("Mul", self.node("Sub", 1.0, mask), _UNSEEN)

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Inputs are names, or else constants."""
        names = [one if isinstance(one, str) else self._constant(repr(one), one) for one in inputs]
        self.nodes.append(helper.make_node(kind, names, [name := f"{kind}_{len(self.nodes)}"], **attributes))
        return name

    def _constant(self, name: str, value: Any) -> str:
        if name not in self.constants:
            array = np.asarray(value, np.float32 if isinstance(value, float) else None)
            self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def _weight(self, name: str) -> str:
        return self._constant(name, self._weights[name])

    def input(self, name: str, width: int = 0) -> Padded:
        if name == "tokens" or (name == "types" and self._typed):
            return Padded(IDS if name == "tokens" else TYPES)
        if name != "positions":
            return Padded(self.node("Mul", IDS, 0))
        if (padding := self._positions_after) is None:
            return Padded(self.node("CumSum", MASK, 1, exclusive=1))
        counted = self.node("Cast", self.node("Not", self.node("Equal", IDS, padding)), to=TensorProto.INT64)
        counted = self.node("Mul", counted, MASK)
        return Padded(self.node("Add", self.node("Mul", self.node("CumSum", counted, 1), counted), padding))

    def embed(self, lookups: Mapping[str, Padded], scale: float = 1.0) -> Padded:
        total, *others = (
            self.node("Gather", self._weight(f"{table}.weight"), ids.name) for table, ids in lookups.items()
        )
        total = total if scale == 1 else self.node("Mul", total, scale)
        for rows in others:
            total = self.node("Add", total, rows)
        return Padded(total)

    def linear(
        self,
        x: Padded,
        name: str,
        *,
        activation: Activation | None = None,
        dropout: float = 0.0,
        residual: Padded | None = None,
    ) -> Padded:
        y = self.node(
            "MatMul", x.name, self._constant(f"{name}.transposed", self._weights[f"{name}.weight"].T)
        )
        if f"{name}.bias" in self._weights:
            y = self.node("Add", y, self._weight(f"{name}.bias"))
        y = self._activated(y, activation) if activation else y
        return replace(x, name=self.node("Add", y, residual.name) if residual else y)

    def _activated(self, x: str, activation: Activation) -> str:
        node = self.node
        match activation:
            case "relu" | "tanh":
                return node(activation.title(), x)
            case "silu":
                return node("Mul", x, node("Sigmoid", x))
            case "gelu":
                gate = node("Erf", node("Div", x, math.sqrt(2)))
            case "gelu_tanh":
                cubic = node("Add", x, node("Mul", node("Pow", x, 3.0), 0.044715))
                gate = node("Tanh", node("Mul", cubic, math.sqrt(2 / math.pi)))
        return node("Mul", node("Mul", x, node("Add", gate, 1.0)), 0.5)

    def layer_norm(
        self, x: Padded, name: str, eps: float, *, centred: bool = True, scale: float = 1.0
    ) -> Padded:
        assert centred and scale == 1, "no encoder has another kind"
        own = (self._weight(part) for part in (f"{name}.weight", f"{name}.bias") if part in self._weights)
        return replace(x, name=self.node("LayerNormalization", x.name, *own, epsilon=eps))

    def multiply(self, x: Padded, gate: Padded) -> Padded:
        return replace(x, name=self.node("Mul", x.name, gate.name))

    def rotate(self, x: Padded, positions: Padded, rotation: Rotation) -> Padded:
        node = self.node
        places = node("Min", positions.name, rotation.positions - 1)  # padding may count one further
        cosine, sine = (
            node("Gather", self._constant(f"{rotation} {part}", turns(rotation)[:, None, None, part]), places)
            for part in range(2)
        )
        halves = node("Reshape", x.name, [0, 0, -1, 2, rotation.head_width // 2])
        across = node("Mul", node("Gather", halves, [1, 0], axis=3), np.array([[-1], [1]], np.float32))
        turned = node("Add", node("Mul", halves, cosine), node("Mul", across, sine))
        return replace(x, name=node("Reshape", turned, [0, 0, -1]))

    def dropout(self, x: Padded, name: str, rate: float) -> Padded:
        return x

    def attention(
        self,
        q: Padded,
        k: Padded,
        v: Padded,
        *,
        heads: int,
        scale: float,
        dropout: float,
        tap: str,
        causal: bool = False,
        bias: Distances | None = None,
        reach: int = 0,
    ) -> Padded:
        assert not causal, "no encoder is"
        node = self.node

        def by_head(x: Padded, order: list[int]) -> str:
            return node("Transpose", node("Reshape", x.name, [0, 0, heads, -1]), perm=order)

        scores = node("Mul", node("MatMul", by_head(q, [0, 2, 1, 3]), by_head(k, [0, 2, 3, 1])), scale)
        if bias:
            farthest, table = len(bias.buckets) // 2, self._weights[f"{bias.table}.weight"]
            by_distance = self._constant(bias.table, table[list(bias.buckets)].T)
            rows = node("Add", node("Clip", self._behind, -farthest, farthest), farthest)
            scores = node("Add", scores, node("Gather", by_distance, rows, axis=1))
        if reach:
            scores = node("Where", node("Greater", node("Abs", self._behind), reach), _UNSEEN, scores)
        weights = node("Softmax", node("Add", scores, node("Unsqueeze", self._bans, [1, 2])))
        mixed = node("Transpose", node("MatMul", weights, by_head(v, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        return replace(q, name=node("Reshape", mixed, [0, 0, -1]))

    @cached_property
    def _behind(self) -> str:
        """(queries, keys): how far behind each query each key is."""
        places = self.node("Range", 0, self.node("Gather", self.node("Shape", IDS), 1), 1)
        return self.node("Sub", self.node("Unsqueeze", places, [1]), places)

    def pool(self, x: Padded, how: Reduction) -> Padded:
        node = self.node
        if x.pooled:
            return x
        if how == "mean":
            sums, counts = (
                node("ReduceSum", one, [1]) for one in (node("Mul", x.name, self._present), self._present)
            )
            return Padded(node("Div", sums, counts), pooled=True)
        if how == "max":
            return Padded(
                node("ReduceMax", node("Add", x.name, node("Unsqueeze", self._bans, [2])), axes=[1]),
                pooled=True,
            )
        assert how == "first", "no encoder ends in its last token"
        return Padded(node("Gather", x.name, [0], axis=1), pooled=True)

    def normalize(self, x: Padded) -> Padded:
        lengths = self.node("Max", self.node("ReduceL2", x.name, axes=[2]), 1e-12)
        return replace(x, name=self.node("Div", x.name, lengths))

    def tap(self, x: Padded, name: str) -> Padded:
        return x
