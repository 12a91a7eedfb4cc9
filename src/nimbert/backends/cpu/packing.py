"""Weights in the order that the linear kernel reads them, as floats or as int8."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash
from numpy.typing import NDArray

from nimbert import cache
from nimbert.backends.cpu import jit
from nimbert.backends.cpu.isa import InstructionSet
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, stride
from nimbert.backends.cpu.kernels.panels import PANEL_HEADER, PackWeights
from nimbert.backends.ops import Floats, Weights
from nimbert.cache import Bytes
from nimbert.memory import aligned_zeros, round_up


@dataclass(frozen=True, eq=False)
class Conditioning:
    """What is done to a site's input before it is rounded: `(x - centre) * gain`, by channel."""

    centre: Floats
    gain: Floats

    @classmethod
    def balancing(
        cls, mean: NDArray[Any], deviation: NDArray[Any], weights: Sequence[Floats]
    ) -> Conditioning:
        """Split the difference between each input channel's spread and that of its weights."""
        power = sum(np.einsum("oi,oi->i", weight, weight) for weight in weights)
        # The floor keeps a channel that was quiet in calibration from being amplified without end.
        inputs, outputs = (spread + 0.05 * np.mean(spread) + 1e-12 for spread in (deviation, np.sqrt(power)))
        gain = np.sqrt(outputs / inputs)
        return cls(mean.astype(np.float32), np.asarray(gain / np.median(gain), np.float32))

    @cached_property
    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest(self.centre.tobytes() + self.gain.tobytes())


class Packer:
    """Packs one model's layers. Programs that use the same layer share one copy.

    `verify` raises if the weights no longer match `digest`, and so must not be cached under it.
    """

    def __init__(
        self, weights: Weights, digest: str, isa: InstructionSet, verify: Callable[[], None] = lambda: None
    ) -> None:
        self.weights, self.digest, self.isa, self._verify = weights, digest, isa, verify
        self._in_use: WeakValueDictionary[object, Bytes] = WeakValueDictionary()

    def panels(self, name: str, conditioning: Conditioning | None) -> Bytes:
        key = ("panels", self.digest, self.isa, name, conditioning and conditioning.digest)
        panels = self._in_use.get(key)
        if panels is None:
            weight = self.weights[f"{name}.weight"]
            bias = self.weights.get(f"{name}.bias", np.zeros(len(weight), np.float32))
            if conditioning is None:
                panels = self._arrange(weight, bias)
            else:
                panels = cache.remember(key, lambda: self._quantize(weight, bias, conditioning), self._verify)
            self._in_use[key] = panels
        return panels

    def _quantize(self, weight: Floats, bias: Floats, conditioning: Conditioning) -> Bytes:
        width, depth = weight.shape
        rows = np.empty((width, stride(depth)), np.float32)
        rows[:, :depth] = weight
        panels = aligned_zeros(int8_panel_bytes(width, depth, self.isa), np.uint8)
        jit.run(
            PackWeights(width, depth),
            self.isa,
            *packing_arguments(rows, np.ascontiguousarray(bias), conditioning, panels),
        )
        return panels

    def _arrange(self, weight: Floats, bias: Floats) -> Bytes:
        columns = self.isa.tile[1] * LANES
        width, depth = weight.shape
        # A panel's header and weights are all rows of one float for each column.
        count, header = round_up(width, columns) // columns, len(PANEL_HEADER)
        panels = aligned_zeros(count * (header + depth) * columns, np.float32).reshape(count, -1, columns)
        for panel, first in zip(panels, range(0, width, columns), strict=True):
            part = weight[first : first + columns]
            panel[PANEL_HEADER.index("bias"), : len(part)] = bias[first : first + columns]
            panel[header:, : len(part)] = part.T
        return panels.ravel().view(np.uint8)


def int8_panel_bytes(width: int, depth: int, isa: InstructionSet) -> int:
    return round_up(width, isa.tile[1] * LANES) * (4 * len(PANEL_HEADER) + round_up(depth, BLOCK))


def packing_arguments(
    rows: Floats, bias: Floats, conditioning: Conditioning, panels: Bytes
) -> list[NDArray[Any]]:
    """For `PackWeights`. `rows` are laid out as a tensor's are, and `panels` start as zeros."""
    scratch = aligned_zeros(PackWeights(len(bias), len(conditioning.gain)).scratch, np.float32)
    return [rows, bias, conditioning.centre, 1 / conditioning.gain, scratch, panels]
