"""`Ops` in plain torch. Read this to learn what each operation means."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn import functional

from nimbert.backends.ops import Activation, Reduction

_ACTIVATIONS: dict[Activation | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "tanh": torch.tanh,
}


# torch's default for floats is MKL, which leaves a third of an AMD processor's speed unused.
_USE_ONEDNN = torch.backends.mkldnn.is_available() and "AMD" in torch.cpu.get_capabilities().get(
    "cpu_name", ""
)
_FEWEST_ROWS_FOR_ONEDNN = 128


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if _USE_ONEDNN and len(x) >= _FEWEST_ROWS_FOR_ONEDNN and x.dtype == torch.float32:
        return functional.linear(x.to_mkldnn(), weight, bias).to_dense()
    return functional.linear(x, weight, bias)


class Layout:
    """Where each sequence lies among the packed rows."""

    def __init__(self, lengths: Tensor) -> None:
        self.lengths = lengths
        self.starts = lengths.cumsum(0) - lengths

    @cached_property
    def present(self) -> Tensor:
        """(sequences, longest): which places of a padded batch hold a row."""
        return torch.arange(int(self.lengths.max())) < self.lengths[:, None]

    @cached_property
    def _places(self) -> Tensor:
        return self.present.flatten().nonzero().flatten()

    @cached_property
    def pooled(self) -> "Layout":
        return Layout(torch.ones_like(self.lengths))

    def pad(self, rows: Tensor, filler: float = 0.0) -> Tensor:
        """(rows, width) to (sequences, longest, width)."""
        blank = rows.new_full((self.present.numel(), rows.shape[1]), filler)
        return blank.index_copy(0, self._places, rows).view(*self.present.shape, -1)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places)


@dataclass(frozen=True)
class Packed:
    rows: Tensor
    layout: Layout


class TorchOps:
    def __init__(
        self,
        weights: Mapping[str, Tensor],
        inputs: Mapping[str, Tensor],
        lengths: Tensor,
        *,
        training: bool = False,
    ) -> None:
        self._weights, self._inputs, self._layout, self._training = weights, inputs, Layout(lengths), training

    def input(self, name: str, width: int = 0) -> Packed:
        return Packed(self._inputs[name], self._layout)

    def embed(self, lookups: Mapping[str, Packed]) -> Packed:
        rows = [
            functional.embedding(ids.rows, self._weights[f"{table}.weight"]) for table, ids in lookups.items()
        ]
        return Packed(sum(rows[1:], rows[0]), next(iter(lookups.values())).layout)

    def linear(
        self,
        x: Packed,
        name: str,
        *,
        activation: Activation | None = None,
        dropout: float = 0.0,
        residual: Packed | None = None,
    ) -> Packed:
        y = _linear(x.rows, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])
        y = functional.dropout(_ACTIVATIONS[activation](y), dropout, self._training)
        return Packed(y if residual is None else y + residual.rows, x.layout)

    def layer_norm(self, x: Packed, name: str, eps: float) -> Packed:
        gain, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return Packed(functional.layer_norm(x.rows, gain.shape, gain, bias, eps), x.layout)

    def dropout(self, x: Packed, rate: float) -> Packed:
        return Packed(functional.dropout(x.rows, rate, self._training), x.layout)

    def attention(
        self, q: Packed, k: Packed, v: Packed, *, heads: int, scale: float, dropout: float, tap: str
    ) -> Packed:
        # (sequences, heads, longest, head width)
        queries, keys, values = (
            x.layout.pad(x.rows).unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v)
        )
        mixed = functional.scaled_dot_product_attention(
            queries,
            keys,
            values,
            attn_mask=k.layout.present[:, None, None, :],
            dropout_p=dropout if self._training else 0.0,
            scale=scale,
        )
        return Packed(q.layout.unpad(mixed.transpose(1, 2).flatten(2)), q.layout)

    def pool(self, x: Packed, how: Reduction) -> Packed:
        if how == "first":
            rows = x.rows.index_select(0, x.layout.starts)
        elif how == "mean":
            rows = x.layout.pad(x.rows).sum(1) / x.layout.lengths[:, None]
        else:
            rows = x.layout.pad(x.rows, -torch.inf).amax(1)
        return Packed(rows, x.layout.pooled)

    def normalize(self, x: Packed) -> Packed:
        return Packed(functional.normalize(x.rows), x.layout)

    def tap(self, x: Packed, name: str) -> Packed:
        return x
