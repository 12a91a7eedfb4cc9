"""A linear layer: tiles over packed weights, with all that follows done in their registers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I32,
    Index,
    Pointer,
    Value,
    Variable,
    repeat,
    target,
    unify,
)
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, Bounds, share, stride
from nimbert.backends.cpu.kernels.maths import activate, maximum, minimum, multiply_add
from nimbert.backends.cpu.kernels.panels import Panel
from nimbert.backends.cpu.kernels.quantize import quantized_stride
from nimbert.backends.cpu.kernels.tile import int8_product, tile
from nimbert.backends.ops import Activation
from nimbert.memory import CACHE_LINE, round_up


@dataclass(frozen=True)
class Matrix:
    """The left-hand side of a product: rows of floats or, with `scales`, of integers."""

    words: Pointer
    scales: Pointer | None
    rows: Value
    steps: Index
    stride: Index
    bias_factors: Pointer | None = None  # how much of the bias each row gets

    @classmethod
    def quantized(cls, words: Pointer, scales: Pointer, rows: Value, depth: int) -> Matrix:
        product = int8_product(target())
        return cls(
            words, scales, rows, round_up(depth, BLOCK) // product.group, quantized_stride(depth, product)
        )


def multiply(
    x: Matrix,
    panels: Pointer,
    width: int,
    part: Value,
    parts: Value,
    most_rows: int | None = None,
    after_piece: Callable[[Value], None] = lambda _: None,
    fetches: int = 1,
) -> Iterator[tuple[Value, Value, Value]]:
    """Loop over this part's (row, column, `LANES` values) of `x @ panels + bias`.

    It may run a row past the last. With `most_rows`, rows go in bands that stay in cache. A piece is
    one band by one panel. `fetches` is the most cache lines that a tile asks for at each of its steps.
    """
    tile_rows, vectors = target().tile
    count = round_up(width, vectors * LANES) // (vectors * LANES)
    (bands,) = unify(1) if most_rows is None else (maximum((x.rows + (most_rows - 1)) // most_rows, 1),)
    band_rows = ((x.rows + bands - 1) // bands + (tile_rows - 1)) // tile_rows * tile_rows

    # Panels outermost: each leaves memory once, and serves every row of the band from cache.
    for piece in share(bands * count, part, parts):
        band = piece // count
        index = piece - band * count
        panel = Panel(panels, index, x.steps, int8=x.scales is not None)
        row, end = Variable(band * band_rows), minimum((band + 1) * band_rows, x.rows)
        # The tiles of one panel share out the fetching of the next, so that memory is never waited for.
        tiles = maximum((minimum(band_rows, x.rows) + (tile_rows - 1)) // tile_rows, 1)
        pace = minimum((tiles + (panel.step_bytes - 1)) // tiles, fetches * CACHE_LINE)
        fetched = Variable(*unify(panel.bytes))

        # Whole tiles, then one of fewer rows for what is left.
        for height in range(tile_rows, 0, -2):
            with repeat() as leave_unless:
                first = row.value
                leave_unless(first + (height - 2) < end)
                ahead = panel.address + fetched.value

                def fetch(step: Value, ahead: Pointer = ahead, pace: Value = pace) -> None:
                    for line in range(fetches):
                        (ahead + (step * pace + pace * line // fetches)).prefetch()

                initial = panel.biases if x.scales is None else panel.starts
                sums = tile(
                    panel.product,
                    [initial.load(v * LANES, LANES) for v in range(vectors)],
                    height,
                    x.steps,
                    x.words + first * x.stride,
                    (x.stride, 1),
                    panel.weights,
                    panel.step_size,
                    fetch,
                )
                for r in range(height):
                    for v, y in enumerate(sums[r]):
                        if x.scales is not None:
                            scale, bias = (p.load(v * LANES, LANES) for p in (panel.scales, panel.biases))
                            bias = bias * x.bias_factors[first + r] if x.bias_factors else bias
                            y = multiply_add(y.to(F32) * x.scales[first + r], scale, bias)
                        yield first + r, index * panel.columns + v * LANES, y
                row.value = first + height
                fetched.value += pace * x.steps
        after_piece(piece)


@dataclass(frozen=True)
class Linear:
    depth: int
    width: int
    int8: bool
    activation: Activation | None
    residual: bool
    fetches: int = 1

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, x_scales, panels, residual, out = arguments.addresses(I32, *[F32] * 5)
        rows = Bounds(bounds).rows
        if self.int8:
            inputs = Matrix.quantized(x, x_scales, rows, self.depth)
        else:
            inputs = Matrix(x, None, rows, self.depth, stride(self.depth))
        for row, column, y in multiply(inputs, panels, self.width, part, parts, fetches=self.fetches):
            at, y = row * stride(self.width) + column, activate(y, self.activation, precise=not self.int8)
            out[at] = y + residual.load(at, LANES) if self.residual else y
