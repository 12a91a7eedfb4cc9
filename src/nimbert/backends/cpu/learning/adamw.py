"""The optimiser's step."""

from dataclasses import dataclass

import numpy as np

from nimbert.backends.cpu.codegen import F32, I32, Pointer, Value
from nimbert.backends.cpu.kernels.layout import LANES, share
from nimbert.backends.cpu.kernels.maths import multiply_add, sqrt
from nimbert.backends.cpu.learning.halves import narrow, widen
from nimbert.backends.ops import Floats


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


def adamw(constants: Pointer, weights: Pointer, moments: Pointer, at: Value, gradient: Value) -> None:
    """A weight's two moments are the halves of one word."""
    clipping, first_rate, second_rate, eps, length, shrink = (constants[i] for i in range(6))
    weight, both, gradient = weights.load(at, LANES), moments.load(at, LANES), gradient * clipping
    first, second = widen(both), widen(both >> 16)
    first = multiply_add(gradient - first, first_rate, first)
    second = multiply_add(multiply_add(gradient, gradient, -second), second_rate, second)
    weights[at] = weight = multiply_add(weight, shrink, -(length * first / (sqrt(second) + eps)))
    moments[at] = narrow(first) | (narrow(second, chance=weight) << 16)


@dataclass(frozen=True)
class AdamW:
    size: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        constants, weights, gradients, moments = arguments.addresses(F32, F32, F32, I32)
        for vector in share(self.size // LANES, part, parts):
            adamw(constants, weights, moments, vector * LANES, gradients.load(vector * LANES, LANES))
