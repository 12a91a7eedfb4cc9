"""Weights in the order that the linear kernel reads them, as floats or as int8."""

import ctypes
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
from nimbert.backends.cpu.kernels.linear import PANEL_HEADER
from nimbert.backends.cpu.kernels.quantize import Quantize, quantized_stride
from nimbert.backends.cpu.kernels.tile import int8_product
from nimbert.backends.ops import Floats, Weights
from nimbert.cache import Bytes
from nimbert.memory import aligned_zeros, round_up


@dataclass(frozen=True, eq=False)
class Conditioning:
    """What is done to a site's input before it is rounded: `(x - centre) * gain`, by channel."""

    centre: Floats
    gain: Floats

    @classmethod
    def balancing(cls, mean: Floats, deviation: Floats, weights: Sequence[Floats]) -> "Conditioning":
        """Split the difference between each input channel's spread and that of its weights."""
        power = sum(np.einsum("oi,oi->i", weight, weight) for weight in weights)
        # The floor keeps a channel that was quiet in calibration from being amplified without end.
        inputs, outputs = (spread + 0.05 * np.mean(spread) + 1e-12 for spread in (deviation, np.sqrt(power)))
        gain = np.sqrt(outputs / inputs)
        return cls(mean.astype(np.float32), (gain / np.median(gain)).astype(np.float32))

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
            weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
            if conditioning is None:
                panels = self._arrange(weight, 1, bias=bias)
            else:
                panels = cache.remember(key, lambda: self._quantize(weight, bias, conditioning), self._verify)
            self._in_use[key] = panels
        return panels

    def _quantize(self, weight: Floats, bias: Floats, conditioning: Conditioning) -> Bytes:
        product = int8_product(self.isa)
        width, depth = weight.shape
        rows = np.empty((width, stride(depth)), np.float32)
        rows[:, :depth] = weight
        words = np.empty((width, quantized_stride(depth, product)), np.int32)
        scales = np.empty(width, np.float32)
        bounds, scratch = np.array([1, 0, width], np.int32), np.empty(Quantize(depth).scratch, np.float32)
        arrays = (bounds, rows, 1 / conditioning.gain, np.zeros(depth, np.float32), scratch, words, scales)
        arguments = (ctypes.c_int64 * len(arrays))(*(array.ctypes.data for array in arrays))
        jit.SIGNATURE(jit.address_of(Quantize(depth), self.isa))(arguments, 0, 1)

        stored = words.view(f"i{4 // product.group}")[:, : round_up(depth, BLOCK)]
        integers = stored.astype(np.int8) ^ np.int8(-product.zero_point)
        return self._arrange(
            integers,
            product.group,
            bias=(bias + np.einsum("oi,i->o", weight, conditioning.centre, dtype=np.float64)).astype(
                np.float32
            ),
            scale=scales / BLOCK,
            start=integers.sum(axis=1, dtype=np.int32) * np.int32(-product.zero_point),
        )

    def _arrange(self, weight: NDArray[Any], group: int, **header: NDArray[Any]) -> Bytes:
        columns = self.isa.tile[1] * LANES
        width, depth = weight.shape
        layout = [(name, header.get(name, np.float32(0)).dtype, columns) for name in PANEL_HEADER]
        panels = aligned_zeros(
            round_up(width, columns) // columns,
            [*layout, ("weights", weight.dtype, (depth // group, columns, group))],
        )
        for panel, first in zip(panels, range(0, width, columns), strict=True):
            part = weight[first : first + columns]
            panel["weights"][:, : len(part)] = part.reshape(len(part), -1, group).swapaxes(0, 1)
            for name, values in header.items():
                panel[name][: len(part)] = values[first : first + columns]
        return panels.view(np.uint8)
