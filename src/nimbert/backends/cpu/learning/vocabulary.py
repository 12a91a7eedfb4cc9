"""The backward passes at the two ends of a model that writes: its loss, and a table that is also a layer."""

from dataclasses import dataclass
from operator import add

from nimbert.backends.cpu.codegen import (
    F32,
    I16,
    I32,
    Pointer,
    Value,
    Variable,
    blocks,
    constant,
    loop,
    select,
)
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, Bounds, real_columns, share, stride
from nimbert.backends.cpu.kernels.maths import LOG2_E, exp2, multiply_add, reduce
from nimbert.backends.cpu.kernels.scores import LOG_TOTAL, token_at
from nimbert.backends.cpu.learning.halves import narrow, widen
from nimbert.backends.ops import SURPRISES
from nimbert.memory import round_up


@dataclass(frozen=True)
class SurpriseGradient:
    """It takes the logits' place."""

    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, ids, results, dy = arguments.addresses(I32, F32, I32, F32, F32)
        for row in share(Bounds(bounds).rows, part, parts):
            logits, start = x + row * stride(self.width), row * stride(SURPRISES)
            total, own, mean = results[start + LOG_TOTAL], dy[start], dy[start + 1]
            for at, count in blocks(self.width, BLOCK):
                chances = exp2(logits.load(at, BLOCK, count) - total, precise=False, unit=LOG2_E)
                logits.store(at, multiply_add(chances, own + mean, mean * (-1 / self.width)), count)
            token = token_at(ids, row, self.width)
            logits[token] = logits[token] - own


@dataclass(frozen=True)
class TiedGradient:
    """Adds to the rows that were looked up, and leaves the growth in the sum of the gradient's squares."""

    width: int
    table_rows: int
    scale: float

    @property
    def sums(self) -> int:
        return round_up(self.width, LANES) // LANES

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, ids, dy, halves, sums = arguments.addresses(I32, I32, F32, I16, F32)
        for strip in share(self.sums, part, parts):
            column, growth = strip * LANES, Variable(constant(0.0, F32, LANES))
            for row in loop(0, Bounds(bounds).rows):
                at = token_at(ids, row, self.table_rows) * stride(self.width) + column
                gradient = select(
                    real_columns(column, LANES, self.width),
                    dy.load(row * stride(self.width) + column, LANES),
                    0.0,
                )
                before = widen(halves.load(at, LANES))
                halves[at] = after = narrow(multiply_add(gradient, self.scale, before), chance=gradient).to(
                    I16
                )
                growth.value += widen(after) * widen(after) - before * before
            sums[strip] = reduce(growth.value, add)
