"""The likeliest tokens in each row of logits."""

from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I32,
    I64,
    Pointer,
    Value,
    Variable,
    constant,
    loop,
    repeat,
    true_lanes,
    when,
)
from nimbert.backends.cpu.kernels.layout import Bounds, share, stride
from nimbert.backends.cpu.kernels.scores import log_total, logit_blocks

MOST_BEST = 128


@dataclass(frozen=True)
class Best:
    """Highest first and, of equals, the lowest id. For more than one, it also finds the row's log-total."""

    width: int
    precise: bool

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, counts, x, all_tokens, all_values, totals = arguments.addresses(I32, I32, F32, I32, F32, F32)
        last = counts[0].to(I64) - 1
        for row in share(Bounds(bounds).rows, part, parts):
            logits, tokens, values = (
                x + row * stride(self.width),
                all_tokens + row * MOST_BEST,
                all_values + row * MOST_BEST,
            )
            for place in loop(0, last + 1):
                tokens[place], values[place] = constant(0, I32), constant(float("-inf"), F32)
            for at, block in logit_blocks(logits, self.width):
                for lane in true_lanes(block > values[last]):
                    with when(logits[lane + at] > values[last]):
                        _insert(tokens, values, last, lane + at, logits[lane + at])
            with when(last > 0):
                totals[row] = log_total(logits, self.width, values[0], precise=self.precise)


def _insert(tokens: Pointer, values: Pointer, last: Value, token: Value, value: Value) -> None:
    place = Variable(last)
    with repeat() as leave_unless:
        leave_unless(place.value > 0)
        leave_unless(values[place.value - 1] < value)
        tokens[place.value], values[place.value] = tokens[place.value - 1], values[place.value - 1]
        place.value -= 1
    tokens[place.value], values[place.value] = token.to(I32), value
