"""The register tile behind every matrix product, for floats and integers on any instruction set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I8,
    I16,
    I32,
    Index,
    Pointer,
    Type,
    Value,
    Variable,
    call,
    constant,
    join,
    loop,
    target,
)
from nimbert.backends.cpu.isa import InstructionSet
from nimbert.backends.cpu.kernels.layout import LANES
from nimbert.backends.cpu.kernels.maths import maximum, multiply_add


@dataclass(frozen=True)
class Product:
    """One way to multiply: each 32-bit lane of a sum takes `group` products at a step."""

    input: Type
    group: int
    accumulate: Callable[[Value, Value, Value], Value]  # (sums, one word of inputs, weights)
    zero_point: int = 0  # added to signed inputs to make them unsigned

    @property
    def sum(self) -> Type:
        return F32 if self.input == F32 else I32


def _accumulate_bytes(sums: Value, word: Value, weights: Value) -> Value:
    def dot(sums: Value, weights: Value) -> Value:
        inputs = word.spread(sums.lanes).view(I8)
        return Value(call(str(target().byte_dot), sums.type, sums.code, inputs.code, weights.code))

    return _by_register(dot, sums, weights)


def _accumulate_pairs(sums: Value, word: Value, weights: Value) -> Value:
    """Exact only if no two weights of a pair add up to over 128 in size: see `pair_sizes`."""

    def dot(sums: Value, weights: Value) -> Value:
        inputs, ones = word.spread(sums.lanes).view(I8), constant(1, I16, 2 * sums.lanes)
        pairs = call(str(target().pair_dot), ones.type, inputs.code, weights.code)
        return sums + Value(call(str(target().word_dot), sums.type, pairs, ones.code))

    return _by_register(dot, sums, weights)


def pair_sizes(weights: Value) -> Value:
    """Scaled so that these are at most 127, and then rounded, weights cannot make a pair saturate."""
    return maximum(abs(weights), abs(weights + weights.pick(lane ^ 1 for lane in range(weights.lanes))))


def _accumulate_words(sums: Value, word: Value, weights: Value) -> Value:
    def dot(sums: Value, weights: Value) -> Value:
        inputs, name = word.spread(sums.lanes).view(I16), target().word_dot
        if name is None:
            products = inputs.to(I32) * weights.to(I32)
            even, odd = (products.pick(range(first, products.lanes, 2)) for first in (0, 1))
            return sums + (even + odd)
        if target().byte_dot:  # VNNI's form adds to the sums itself
            return Value(call(name, sums.type, sums.code, inputs.code, weights.code))
        return sums + Value(call(name, sums.type, inputs.code, weights.code))

    return _by_register(dot, sums, weights.to(I16))


def _by_register(dot: Callable[[Value, Value], Value], sums: Value, weights: Value) -> Value:
    registers = LANES // target().lanes
    return join([dot(*pair) for pair in zip(sums.split(registers), weights.split(registers), strict=True)])


FLOATS = Product(F32, 1, lambda sums, word, weights: multiply_add(word, weights, sums))
WORDS = Product(I16, 2, _accumulate_words)


def int8_product(isa: InstructionSet) -> Product:
    """The fastest exact product of 8-bit integers."""
    if isa.pair_dot:
        return Product(I8, 4, _accumulate_pairs, 128)
    return Product(I8, 4, _accumulate_bytes, 128 if isa.unsigned_inputs else 0) if isa.byte_dot else WORDS


def tile(
    product: Product,
    initial: Sequence[Value],
    rows: int,
    steps: Index,
    inputs: Pointer,
    input_strides: tuple[Index, int],
    weights: Pointer,
    weight_stride: int,
    each_step: Callable[[Value], None] = lambda _: None,
) -> list[list[Value]]:
    """`initial + inputs @ weights`, as `rows` rows of `len(initial)` vectors held in registers.

    `input_strides` are the 32-bit words between rows and between steps, and `weight_stride` is the
    elements between steps.
    """
    words = inputs.view(product.sum)
    between_rows, between_steps = input_strides
    size = LANES * product.group
    sums = [[Variable(start) for start in initial] for _ in range(rows)]
    for step in loop(0, steps):
        each_step(step)
        line = [weights.load(step * weight_stride + size * v, size) for v in range(len(initial))]
        for r, row in enumerate(sums):
            word = words[step * between_steps + between_rows * r]
            for total, columns in zip(row, line, strict=True):
                total.value = product.accumulate(total.value, word, columns)
    return [[total.value for total in row] for row in sums]
