"""The operations that models are written in.

A tensor is packed: a row per token, `(rows, width)`, and it carries the boundaries of its own
sequences. So there is no padding and no mask, and queries may have other boundaries than keys.
Weights are named here and held by the back end; two operations that use one name are tied.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Tensor = TypeVar("Tensor")
Floats = NDArray[np.float32]
Weights = Mapping[str, Floats]
Activation = Literal["gelu", "gelu_tanh", "relu", "tanh"]
Reduction = Literal["first", "mean", "max"]


class Ops(Protocol[Tensor]):
    def input(self, name: str, width: int = 0) -> Tensor:
        """One of the batch's arrays: an id per row, or a vector if `width` is given."""

    def embed(self, lookups: Mapping[str, Tensor]) -> Tensor:
        """The sum, over the named tables, of the rows that the ids select."""

    def linear(
        self,
        x: Tensor,
        name: str,
        *,
        activation: Activation | None = None,
        dropout: float = 0.0,
        residual: Tensor | None = None,
    ) -> Tensor:
        """`residual + dropout(activation(x Wᵀ + b))`, in one call so that back ends can fuse it."""

    def layer_norm(self, x: Tensor, name: str, eps: float) -> Tensor:
        """Standardise each row, then scale and shift it."""

    def dropout(self, x: Tensor, name: str, rate: float) -> Tensor:
        """The identity, except in training. Each name, here and in other operations, has its own masks."""

    def attention(
        self, q: Tensor, k: Tensor, v: Tensor, *, heads: int, scale: float, dropout: float, tap: str
    ) -> Tensor:
        """`softmax(scale q kᵀ) v` per head, each sequence of `q` against the same sequence of `k`.

        The probabilities are offered under the name `tap`, shaped (queries, keys × heads).
        """

    def pool(self, x: Tensor, how: Reduction) -> Tensor:
        """Reduce each sequence to one row."""

    def normalize(self, x: Tensor) -> Tensor:
        """Scale each row to unit length."""

    def tap(self, x: Tensor, name: str) -> Tensor:
        """Return `x`, and offer it to a caller who asks for `name`."""


Forward = Callable[[Ops[Any]], Any]
"""A model: it reads its inputs from the `Ops` and returns one tensor."""
