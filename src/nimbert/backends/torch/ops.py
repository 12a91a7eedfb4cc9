"""`Ops` in plain torch. Read this to learn what each operation means."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from nimbert.backends.dropout import ROW_KEYS, column_keys, threshold
from nimbert.backends.ops import Activation, Distances, Reduction, Rotation, turns
from nimbert.backends.torch.layout import Layout
from nimbert.memory import round_up
from nimbert.text.batch import SOURCE, Indexes

_ACTIVATIONS: dict[Activation | None, Callable[[Tensor], Tensor]] = {
    None: lambda x: x,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
    "tanh": torch.tanh,
}

# torch's default for floats is MKL, which leaves a third of an AMD processor's speed unused.
_USE_ONEDNN = torch.backends.mkldnn.is_available() and "AMD" in torch.cpu.get_capabilities().get(
    "cpu_name", ""
)
_FEWEST_ROWS_FOR_ONEDNN, _NARROWEST_FOR_ONEDNN = 128, 256  # below these, converting costs more than it saves
_LONGEST_SQUARE, _QUERIES_AT_ONCE = 512, 256  # beyond the first, not all scores are held at once


@dataclass(frozen=True)
class Packed:
    rows: Tensor
    layout: Layout
    keys: Tensor | None  # for dropout; none outside training


class TorchOps:
    """The tables named in `sparse` get gradients that hold only the rows looked up."""

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        inputs: Mapping[str, Tensor],
        lengths: Indexes,
        sparse: Collection[str] = (),
        source_lengths: Indexes | None = None,
    ) -> None:
        self._weights, self._inputs, self._sparse = weights, inputs, sparse
        device = next(iter(inputs.values())).device
        self._layouts = {"": Layout(lengths, device)}
        if source_lengths is not None:
            self._layouts[SOURCE] = Layout(source_lengths, device)

    def input(self, name: str, width: int = 0) -> Packed:
        side = SOURCE if name.startswith(SOURCE) else ""
        return Packed(self._inputs[name], self._layouts[side], self._inputs.get(side + ROW_KEYS))

    def embed(self, lookups: Mapping[str, Packed], scale: float = 1.0) -> Packed:
        tables = {f"{table}.weight": ids.rows for table, ids in lookups.items()}
        first, *others = (
            functional.embedding(ids, self._weights[table], sparse=table in self._sparse)
            for table, ids in tables.items()
        )
        return replace(next(iter(lookups.values())), rows=sum(others, first if scale == 1 else first * scale))

    def linear(
        self,
        x: Packed,
        name: str,
        *,
        activation: Activation | None = None,
        dropout: float = 0.0,
        residual: Packed | None = None,
    ) -> Packed:
        rows = _linear(x.rows, self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias"))
        y = self.dropout(replace(x, rows=_ACTIVATIONS[activation](rows)), name, dropout)
        return y if residual is None else replace(y, rows=y.rows + residual.rows)

    def layer_norm(
        self, x: Packed, name: str, eps: float, *, centred: bool = True, scale: float = 1.0
    ) -> Packed:
        gain = self._weights[f"{name}.weight"] * scale
        if not centred:
            return replace(x, rows=functional.rms_norm(x.rows, [len(gain)], gain, eps))
        return replace(
            x, rows=functional.layer_norm(x.rows, gain.shape, gain, self._weights.get(f"{name}.bias"), eps)
        )

    def multiply(self, x: Packed, gate: Packed) -> Packed:
        return replace(x, rows=x.rows * gate.rows)

    def rotate(self, x: Packed, positions: Packed, rotation: Rotation) -> Packed:
        cosine, sine = _turns_on(x.rows.device, rotation)[positions.rows, None].unbind(2)
        a, b = torch.unflatten(x.rows, 1, (-1, 2, rotation.head_width // 2)).unbind(2)
        turned = torch.stack((a * cosine - b * sine, b * cosine + a * sine), 2)
        return replace(x, rows=turned.flatten(1).to(x.rows.dtype))

    def dropout(self, x: Packed, name: str, rate: float) -> Packed:
        if x.keys is None or not rate:
            return x
        columns = _column_keys(name, x.rows.shape[1], x.rows.device)
        return replace(x, rows=_drop(x.rows, x.keys[:, None], columns, rate))

    def attention(
        self,
        q: Packed,
        k: Packed,
        v: Packed,
        *,
        heads: int,
        scale: float,
        dropout: float,
        tap: str,
        causal: bool = False,
        bias: Distances | None = None,
        reach: int = 0,
    ) -> Packed:
        plain = not ((dropout and q.keys is not None) or causal or bias)
        if plain and not reach and _flash_takes(q.rows, heads):
            return replace(q, rows=_attend_packed(q, k, v, heads, scale))

        queries, keys, values = (by_head(x, heads) for x in (q, k, v))
        if plain and k.layout.longest > _LONGEST_SQUARE:
            mixed = _attend_long(queries, keys, values, k.layout.present, scale, reach)
            return replace(q, rows=q.layout.unpad(mixed.transpose(1, 2).flatten(2)))
        scores = (queries * scale) @ keys.mT
        if causal or bias or reach:
            behind = np.arange(q.layout.longest)[:, None] - np.arange(k.layout.longest)
            if bias:
                buckets = torch.from_numpy(bias.rows(behind)).to(scores.device)
                scores = scores + functional.embedding(
                    buckets, self._weights[f"{bias.table}.weight"]
                ).permute(2, 0, 1)
            if causal or reach:
                unseen = behind < 0 if causal else abs(behind) > reach
                # Not infinite, since a query that is padding may be left with no key.
                scores.masked_fill_(torch.from_numpy(unseen).to(scores.device), torch.finfo(scores.dtype).min)
        return self._mixed(scores, q, k, values, dropout, tap)

    def _mixed(
        self, scores: Tensor, q: Packed, k: Packed, values: Tensor, dropout: float, tap: str
    ) -> Packed:
        heads = scores.shape[1]
        weights = scores.masked_fill_(~k.layout.present[:, None, None, :], -torch.inf).softmax(-1)
        if dropout and q.keys is not None:
            rows = q.layout.pad(q.keys[:, None])[:, None]
            columns = _column_keys(tap, k.layout.longest * heads, rows.device).view(-1, heads).T[:, None]
            weights = _drop(weights, rows, columns.contiguous(), dropout)
        mixed = weights.to(values.dtype) @ values
        return replace(q, rows=q.layout.unpad(mixed.transpose(1, 2).flatten(2)))

    def pool(self, x: Packed, how: Reduction) -> Packed:
        starts = x.layout.bounds[:-1]
        if how in ("first", "last"):
            rows = x.rows.index_select(0, starts if how == "first" else x.layout.bounds[1:] - 1)
        elif how == "mean":
            rows = x.layout.pad(x.rows).sum(1) / x.layout.lengths[:, None]
        else:
            rows = x.layout.pad(x.rows, -torch.inf).amax(1)
        return Packed(rows, x.layout.pooled, None if x.keys is None else x.keys[starts])

    def gather(self, x: Packed, places: Packed) -> Packed:
        starts = x.layout.bounds[:-1].repeat_interleave(places.layout.lengths, output_size=len(places.rows))
        return replace(places, rows=x.rows.index_select(0, starts + places.rows))

    def join(self, left: Packed, right: Packed) -> Packed:
        return replace(left, rows=torch.cat((left.rows, right.rows), 1))

    def normalize(self, x: Packed) -> Packed:
        return replace(x, rows=functional.normalize(x.rows))

    def surprise(self, logits: Packed, ids: Packed) -> Packed:
        scores = logits.rows.float().log_softmax(1)
        own, best = scores.gather(1, ids.rows.long()[:, None]), scores.detach().amax(1, True)
        return replace(logits, rows=-torch.cat((own, scores.sum(1, True) / scores.shape[1], best), 1))

    def tap(self, x: Packed, name: str) -> Packed:
        return x


def by_head(x: Packed, heads: int) -> Tensor:
    """(sequences, heads, longest, head width)."""
    return torch.unflatten(x.layout.pad(x.rows), 2, (heads, -1)).transpose(1, 2)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if _USE_ONEDNN and plain and len(x) >= _FEWEST_ROWS_FOR_ONEDNN and x.shape[1] >= _NARROWEST_FOR_ONEDNN:
        return functional.linear(x.to_mkldnn(), weight, bias).to_dense()
    return functional.linear(x, weight, bias)


def _drop(x: Tensor, row_keys: Tensor, column_keys: Tensor, rate: float) -> Tensor:
    return x.where(row_keys * column_keys >= threshold(rate), 0).mul_(1 / (1 - rate))


def _column_keys(site: str, count: int, device: torch.device) -> Tensor:
    return _keys_on(device, site, round_up(count, 4096))[:count]


@lru_cache(1024)
def _keys_on(device: torch.device, site: str, count: int) -> Tensor:
    return torch.from_numpy(column_keys(site, count)).to(device)


@lru_cache(8)
def _turns_on(device: torch.device, rotation: Rotation) -> Tensor:
    return torch.from_numpy(turns(rotation)).to(device)


def _attend_long(q: Tensor, k: Tensor, v: Tensor, present: Tensor, scale: float, reach: int) -> Tensor:
    """In memory linear in the length."""
    attend, seen = partial(functional.scaled_dot_product_attention, scale=scale), present[:, None, None]
    if not reach:
        return attend(q, k, v, seen)
    places, parts = torch.arange(q.shape[2], device=q.device), []
    for first in range(0, len(places), _QUERIES_AT_ONCE):
        own = slice(first, first + _QUERIES_AT_ONCE)
        near = slice(max(0, first - reach), own.stop + reach)
        within = (places[own, None] - places[near]).abs() <= reach
        parts.append(attend(q[:, :, own], k[:, :, near], v[:, :, near], seen[..., near] & within))
    return torch.cat(parts, 2)


def _flash_takes(x: Tensor, heads: int) -> bool:
    head_width = x.shape[1] // heads
    return x.is_cuda and x.dtype == torch.bfloat16 and head_width % 8 == 0 and head_width <= 128


def _attend_packed(q: Packed, k: Packed, v: Packed, heads: int, scale: float) -> Tensor:
    from torch.nn.attention.varlen import varlen_attn

    queries, keys, values = (x.rows.unflatten(1, (heads, -1)) for x in (q, k, v))
    mixed = varlen_attn(
        queries,
        keys,
        values,
        q.layout.bounds,
        k.layout.bounds,
        q.layout.longest,
        k.layout.longest,
        scale=scale,
    )
    assert isinstance(mixed, Tensor)
    return mixed.flatten(1)
