"""The optimiser's kernels. They are bound by memory, so a weight's two moments share one 32-bit word."""

from dataclasses import dataclass

import numpy as np

from nimbert.backends.cpu.codegen import F32, I32, Pointer, Value
from nimbert.backends.cpu.kernels.layout import LANES, share, stride
from nimbert.backends.cpu.kernels.maths import multiply_add, sqrt
from nimbert.backends.cpu.kernels.rows import row_sum
from nimbert.backends.ops import Floats

_HIGH_HALF = -(1 << 16)


@dataclass(frozen=True)
class Update:
    step: int  # from 1
    lr: float
    betas: tuple[float, float]
    eps: float
    weight_decay: float  # for matrices
    clipping: float  # the gradient's factor

    def constants(self, *, decayed: bool) -> Floats:
        """As `AdamW` reads them, with the bias corrections folded in."""
        first, second = self.betas
        root = (1 - second**self.step) ** 0.5
        stride_length = self.lr * root / (1 - first**self.step)
        shrink = 1 - self.lr * self.weight_decay * decayed
        return np.array(
            [self.clipping, 1 - first, 1 - second, self.eps * root, stride_length, shrink], np.float32
        )


@dataclass(frozen=True)
class AdamW:
    """The moments are bfloat16. The second changes by less than its last bit, so it is rounded at random."""

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        size, constants, weights, gradients, moments = arguments.addresses(I32, F32, F32, F32, I32)
        clipping, first_rate, second_rate, eps, length, shrink = (constants[i] for i in range(6))
        for vector in share(size[0].to(part.type) // LANES, part, parts):
            at = vector * LANES
            weight, gradient, both = (
                weights.load(at, LANES),
                gradients.load(at, LANES) * clipping,
                moments.load(at, LANES),
            )
            first, second = (both << 16).view(F32), (both & _HIGH_HALF).view(F32)
            first = multiply_add(gradient - first, first_rate, first)
            second = multiply_add(gradient * gradient - second, second_rate, second)
            weights[at] = weight = weight * shrink - length * first / (sqrt(second) + eps)

            chance = weight.view(I32) & 0xFFFF  # a weight's last bits are as good as random
            moments[at] = ((second.view(I32) + chance) & _HIGH_HALF) | ((first.view(I32) + 0x8000) >> 16)


@dataclass(frozen=True)
class RowSquares:
    rows: int
    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        x, out = arguments.addresses(F32, F32)
        for row in share(self.rows, part, parts):
            out[row] = row_sum(self.width, lambda block: block * block, x + row * stride(self.width))
