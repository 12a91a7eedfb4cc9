"""Kernels over rows of logits, each as wide as the vocabulary."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import add

from nimbert.backends.cpu.codegen import F32, I32, I64, Index, Pointer, Value, Variable, blocks, constant
from nimbert.backends.cpu.kernels.layout import BLOCK, Bounds, share, stride
from nimbert.backends.cpu.kernels.maths import LOG2_E, exp2, log, maximum, minimum, reduce
from nimbert.backends.cpu.kernels.rows import row_sum
from nimbert.backends.ops import SURPRISES

LOG_TOTAL = SURPRISES  # where `Surprise` leaves each row's, in the padding of its result


def logit_blocks(row: Pointer, width: int) -> Iterator[tuple[Index, Value]]:
    """Loop over (start, block). Past the end of the row, logits are minus infinity."""
    lowest = constant(float("-inf"), F32, BLOCK)
    for at, count in blocks(width, BLOCK):
        yield (
            at,
            row.load(at, BLOCK, count).pick(
                (min(lane, count - 1) + BLOCK * (lane >= count) for lane in range(BLOCK)), lowest
            ),
        )


def log_total(row: Pointer, width: int, peak: Value, *, precise: bool = True) -> Value:
    """What the log-softmax takes off each logit."""
    total = Variable(constant(0.0, F32, BLOCK))
    for _, block in logit_blocks(row, width):
        total.value += exp2(block - peak, precise=precise, unit=LOG2_E)
    return peak + log(reduce(total.value, add).spread(1)).lane(0)


def token_at(ids: Pointer, row: Value, width: int) -> Value:
    return maximum(minimum(ids[row].to(I64), width - 1), 0)


@dataclass(frozen=True)
class Surprise:
    width: int

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, ids, out = arguments.addresses(I32, F32, I32, F32)
        for row in share(Bounds(bounds).rows, part, parts):
            logits, results = x + row * stride(self.width), out + row * stride(SURPRISES)
            peaks = Variable(logits[0].spread(BLOCK))
            for _, block in logit_blocks(logits, self.width):
                peaks.value = maximum(peaks.value, block)
            peak = reduce(peaks.value, maximum)
            results[LOG_TOTAL] = total = log_total(logits, self.width, peak)
            results[0] = total - logits[token_at(ids, row, self.width)]
            results[1] = total - row_sum(self.width, lambda block: block, logits) * (1 / self.width)
            results[2] = total - peak
