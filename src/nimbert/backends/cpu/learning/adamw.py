"""The optimiser's kernels. They are bound by memory, so a weight's two moments share one 32-bit word."""

from dataclasses import dataclass

import numpy as np

from nimbert.backends.cpu.codegen import F32, I32, Pointer, Value
from nimbert.backends.cpu.kernels.layout import LANES, share
from nimbert.backends.cpu.kernels.maths import multiply_add, sqrt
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


def adamw(constants: Pointer, weights: Pointer, gradients: Pointer, moments: Pointer, at: Value) -> None:
    """The moments are bfloat16. The second changes by less than its last bit, so it is rounded at random."""
    clipping, first_rate, second_rate, eps, length, shrink = (constants[i] for i in range(6))
    weight, gradient, both = (array.load(at, LANES) for array in (weights, gradients, moments))
    first, second, gradient = (both << 16).view(F32), (both & _HIGH_HALF).view(F32), gradient * clipping
    first = multiply_add(gradient - first, first_rate, first)
    second = multiply_add(multiply_add(gradient, gradient, -second), second_rate, second)
    weights[at] = weight = multiply_add(weight, shrink, -(length * first / (sqrt(second) + eps)))

    chance = weight.view(I32) & 0xFFFF  # a weight's last bits are as good as random
    moments[at] = ((second.view(I32) + chance) & _HIGH_HALF) | ((first.view(I32) + 0x8000) >> 16)


@dataclass(frozen=True)
class AdamW:
    size: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        constants, weights, gradients, moments = arguments.addresses(F32, F32, F32, I32)
        for vector in share(self.size // LANES, part, parts):
            adamw(constants, weights, gradients, moments, vector * LANES)
