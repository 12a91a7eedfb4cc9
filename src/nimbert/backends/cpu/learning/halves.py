"""bfloat16, the high half of a float. Training is bound by memory wherever it is not by products."""

from dataclasses import dataclass
from operator import add

from nimbert.backends.cpu.codegen import F32, I16, I32, I64, Pointer, Value, Variable, constant, loop
from nimbert.backends.cpu.kernels.layout import LANES
from nimbert.backends.cpu.kernels.maths import multiply_add, reduce


def widen(half: Value) -> Value:
    """From 16-bit lanes, or from the low half of 32-bit ones."""
    return (half.to(I32) << 16).view(F32)


def narrow(x: Value, chance: Value | None = None) -> Value:
    """To the low half of 32-bit lanes, rounded to nearest or else at random, by the last bits of `chance`.

    Rounding at random lets a sum follow changes that are smaller than its last bit.
    """
    return (x.view(I32) + (0x8000 if chance is None else chance.view(I32) & 0xFFFF)) >> 16


@dataclass(frozen=True)
class AddHalves:
    """Adds equally spaced arrays to the first of them, and leaves the sum of the result's squares."""

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        sizes, halves, result = arguments.addresses(I64, I16, F32)
        length, count, spacing = (sizes[i] for i in range(3))
        squares = Variable(constant(0.0, F32, LANES))
        for at in loop(0, length, LANES):
            total = Variable(widen(halves.load(at, LANES)))
            for other in loop(1, count):
                total.value += widen(halves.load(at + other * spacing, LANES))
            halves[at] = narrow(total.value).to(I16)
            squares.value = multiply_add(total.value, total.value, squares.value)
        result[0] = reduce(squares.value, add)
