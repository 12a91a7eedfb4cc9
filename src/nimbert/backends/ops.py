"""The operations that models are written in.

A tensor is packed: a row per token, `(rows, width)`, and it carries the boundaries of its own
sequences. So there is no padding and no mask, and queries may have other boundaries than keys.
Weights are named here and held by the back end; two operations that use one name are tied.
A layer has a bias if the weights have one for it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Tensor = TypeVar("Tensor")
Floats = NDArray[np.float32]
Weights = Mapping[str, Floats]
Activation = Literal["gelu", "gelu_tanh", "relu", "silu", "tanh"]
Reduction = Literal["first", "last", "mean", "max"]
SURPRISES = 3  # the width of what `Ops.surprise` gives


@dataclass(frozen=True)
class Distances:
    """A table, (buckets, heads), of what attention adds to a score for how far behind its query a key is."""

    table: str
    buckets: tuple[int, ...]  # from the farthest ahead to as far behind; those beyond count as the farthest

    def rows(self, behind: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.take(self.buckets, behind + len(self.buckets) // 2, mode="clip")


@dataclass(frozen=True)
class Rotation:
    """Channel `i` of a head's two halves is a point, turned by its token's position times a frequency."""

    head_width: int
    base: float  # the frequencies fall from 1 towards its inverse
    positions: int


@lru_cache(8)
def turns(rotation: Rotation) -> Floats:
    """(positions, 2, half a head): cosines and sines. The angles are rounded as they were in training."""
    shares = np.arange(0, rotation.head_width, 2, dtype=np.float32) / rotation.head_width
    frequencies = 1 / (rotation.base ** shares.astype(np.float64)).astype(np.float32)
    angles = np.arange(rotation.positions, dtype=np.float32)[:, None] * frequencies
    return np.stack((np.cos(angles), np.sin(angles)), 1)


class Ops(Protocol[Tensor]):
    def input(self, name: str, width: int = 0) -> Tensor:
        """One of the batch's arrays: an id per row, or a vector if `width` is given."""

    def embed(self, lookups: Mapping[str, Tensor], scale: float = 1.0) -> Tensor:
        """The sum, over the named tables, of the rows that the ids select. The first is scaled."""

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

    def layer_norm(
        self, x: Tensor, name: str, eps: float, *, centred: bool = True, scale: float = 1.0
    ) -> Tensor:
        """Bring each row to a deviation of `scale`, then weigh and shift it. Uncentred, it is RMS norm."""

    def multiply(self, x: Tensor, gate: Tensor) -> Tensor:
        """Value by value."""

    def rotate(self, x: Tensor, positions: Tensor, rotation: Rotation) -> Tensor:
        """Each head of each row."""

    def dropout(self, x: Tensor, name: str, rate: float) -> Tensor:
        """The identity, except in training. Each name, here and in other operations, has its own masks."""

    def attention(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *,
        heads: int,
        scale: float,
        dropout: float,
        tap: str,
        causal: bool = False,
        bias: Distances | None = None,
        reach: int = 0,
    ) -> Tensor:
        """`softmax(scale q kᵀ) v` per head, each sequence of `q` against the same sequence of `k`.

        If `causal`, no query sees a key ahead of it. With `reach`, none sees one farther away than that.
        The probabilities are offered under the name `tap`, shaped (queries, keys × heads).
        """

    def pool(self, x: Tensor, how: Reduction) -> Tensor:
        """Reduce each sequence to one row."""

    def gather(self, x: Tensor, places: Tensor) -> Tensor:
        """Of each sequence, the rows at these places. The result has the boundaries of `places`."""

    def join(self, left: Tensor, right: Tensor) -> Tensor:
        """Side by side."""

    def normalize(self, x: Tensor) -> Tensor:
        """Scale each row to unit length."""

    def surprise(self, logits: Tensor, ids: Tensor) -> Tensor:
        """Three columns of `-log softmax(logits)`: at the id, on average, and at its least.

        The second is for label smoothing. The third tells a right guess, and has no gradient.
        """

    def tap(self, x: Tensor, name: str) -> Tensor:
        """Return `x`, and offer it to a caller who asks for `name`."""


Forward = Callable[[Ops[Any]], Any]
"""A model: it reads its inputs from the `Ops` and returns one tensor."""
