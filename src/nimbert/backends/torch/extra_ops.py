"""`ExtraOps` in plain torch."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from nimbert.backends.torch.ops import Packed, TorchOps, by_head

_UNSEEN = -1e30
_WORDS_AT_ONCE = 1024


class TorchExtraOps(TorchOps):
    def relative_attention(
        self,
        q: Packed,
        k: Packed,
        v: Packed,
        name: str,
        *,
        dropout: float,
        order: tuple[Packed, Packed] | None,
    ) -> Packed:
        content, distance, segment = (
            self._weights[f"{name}.{part}.bias"][:, None]
            for part in ("by_content", "by_distance", "by_segment")
        )
        heads, _, head_width = content.shape
        queries, keys, values = (by_head(x, heads) for x in (q, k, v))
        positions, types = (_padded(self.input(array)) for array in ("positions", "types"))
        reach, table = q.layout.longest, self._weights[f"{name}.distances.weight"]

        codes = (
            _sinusoids(torch.arange(-reach, reach, device=table.device).to(table.dtype), table.shape[1])
            @ table.T
        )
        by_distance = (queries + distance) @ codes.unflatten(1, (heads, -1)).permute(1, 2, 0)
        behind = (positions.mT - positions + reach).long().expand(-1, heads, -1, -1)
        same, other = ((queries + segment) @ self._weights[f"{name}.segments.weight"].permute(1, 2, 0)).split(
            1, 3
        )
        scores = (queries + content) @ keys.mT + by_distance.gather(3, behind)
        scores = (scores + same.where(types.mT == types, other)) * head_width**-0.5
        if order:
            ranks, sights = map(_padded, order)
            scores = scores.masked_fill(ranks > sights.mT, _UNSEEN)
        return self._mixed(scores, q, k, values, dropout, name)

    def overwrite(self, x: Packed, flags: Packed, name: str) -> Packed:
        return replace(x, rows=torch.where(flags.rows[:, None], self._weights[f"{name}.weight"], x.rows))

    def hold(self, x: Packed, flags: Packed) -> Packed:
        return replace(x, rows=torch.where(flags.rows[:, None], x.rows.detach(), x.rows))

    def spell(self, characters: Packed, name: str, *, filters: int, highways: int, activation: str) -> Packed:
        def layer(x: Tensor, part: str) -> Tensor:
            return x @ self._weights[f"{name}.{part}.weight"] + self._weights[f"{name}.{part}.bias"]

        def peaks(letters: Tensor, part: str) -> Tensor:
            kernel = self._weights[f"{part}.weight"][0].permute(2, 1, 0)
            return functional.conv1d(letters, kernel, self._weights[f"{part}.bias"]).max(2).values

        words, places = characters.rows.unique(dim=0, return_inverse=True)
        found = []
        for some in words.split(_WORDS_AT_ONCE):
            letters = functional.embedding(some.int(), self._weights[f"{name}.characters.weight"]).mT
            found.append(torch.cat([peaks(letters, f"{name}.filters.{i}") for i in range(filters)], 1))
        x = getattr(torch, activation)(torch.cat(found))
        for i in range(highways):
            x = x + layer(x, f"gates.{i}").sigmoid() * (layer(x, f"highways.{i}").relu() - x)
        return replace(characters, rows=layer(x, "projection").index_select(0, places))

    def lstm(
        self, ahead: Packed, back: Packed, name: str, clips: tuple[float, float]
    ) -> tuple[Packed, Packed]:
        gates, biases, projections = (
            torch.stack([self._weights[f"{name}.{way}_{part}"] for way in ("ahead", "back")])
            for part in ("gates.weight", "gates.bias", "projection.weight")
        )
        layout, width = ahead.layout, ahead.rows.shape[1]
        mirror = layout.mirror
        # (steps, directions, sequences, gates). Padding comes last in both directions, so nothing reads it.
        given = torch.stack((ahead.rows, back.rows[mirror])) @ gates[:, :width] + biases[:, None]
        steps = torch.stack([layout.pad(one) for one in given]).permute(2, 0, 1, 3)
        state = steps.new_zeros(2, steps.shape[2], width)
        cell, recurrent, states = state.new_zeros(()), gates[:, width:], []
        for step in steps:
            entry, candidate, forget, exit_ = step.baddbmm(state, recurrent).chunk(4, 2)
            cell = (entry.sigmoid() * candidate.tanh() + (forget + 1).sigmoid() * cell).clamp(
                -clips[0], clips[0]
            )
            state = ((exit_.sigmoid() * cell.tanh()) @ projections).clamp(-clips[1], clips[1])
            states.append(state)
        first, second = map(layout.unpad, torch.stack(states, 2))
        return replace(ahead, rows=first), replace(back, rows=second[mirror])

    def add(self, x: Packed, y: Packed) -> Packed:
        return replace(x, rows=x.rows + y.rows)

    def mix(self, layers: Sequence[Packed], name: str) -> Packed:
        shares = self._weights[f"{name}.shares.weight"].softmax(0) * self._weights[f"{name}.gain.weight"]
        return replace(layers[0], rows=torch.stack([layer.rows for layer in layers], 2) @ shares)


def _padded(ids: Packed) -> Tensor:
    """(sequences, 1, 1, longest), as keys lie in attention's scores."""
    return ids.layout.pad(ids.rows[:, None]).mT[:, None]


def _sinusoids(distances: Tensor, width: int) -> Tensor:
    angles = distances[:, None] / 10_000 ** (torch.arange(0, width, 2, device=distances.device) / width)
    return torch.cat((angles.sin(), angles.cos()), 1)
