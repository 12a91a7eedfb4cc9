"""A linear layer: tiles over packed weights, with all that follows done in their registers."""

from dataclasses import dataclass

from nimbert.backends.cpu.codegen import (
    F32,
    I8,
    I32,
    Pointer,
    Value,
    Variable,
    constant,
    repeat,
    size_of,
    target,
)
from nimbert.backends.cpu.kernels.layout import BLOCK, LANES, Bounds, share, stride
from nimbert.backends.cpu.kernels.maths import activate, maximum, minimum, multiply_add
from nimbert.backends.cpu.kernels.quantize import quantized_stride
from nimbert.backends.cpu.kernels.tile import FLOATS, int8_product, tile
from nimbert.backends.ops import Activation
from nimbert.memory import CACHE_LINE, round_up

# A panel holds all that a tile's columns need, in the order it is read: three 32-bit numbers a
# column (the bias, the int8 scale, and the sum that cancels the zero point), then the weights.
PANEL_HEADER = ("bias", "scale", "start")


@dataclass(frozen=True)
class Linear:
    depth: int
    width: int
    int8: bool
    activation: Activation | None
    residual: bool

    def emit(self, arguments: Pointer, part: Value, parts: Value) -> None:
        bounds, x, x_scales, panels, residual, out = arguments.addresses(I32, F32, F32, I8, F32, F32)
        rows = Bounds(bounds).rows
        tile_rows, vectors = target().tile
        columns = vectors * LANES
        if self.int8:
            product, weight_type = int8_product(target()), I8
            steps, x_stride = (
                round_up(self.depth, BLOCK) // product.group,
                quantized_stride(self.depth, product),
            )
        else:
            product, weight_type, steps, x_stride = FLOATS, F32, self.depth, stride(self.depth)
        header_bytes = len(PANEL_HEADER) * columns * 4
        step_bytes = columns * product.group * size_of(weight_type)
        panel_bytes = header_bytes + steps * step_bytes
        # The tiles of one panel share out the fetching of the next, so that memory is never waited for.
        pace = minimum(constant(step_bytes, rows.type) // maximum(rows // tile_rows, 1) + 1, CACHE_LINE)

        # Panels outermost: each leaves memory once, and serves every row from cache.
        for index in share(round_up(self.width, columns) // columns, part, parts):
            panel = panels + index * panel_bytes
            biases, scales, starts = (panel.view(F32) + i * columns for i in range(len(PANEL_HEADER)))
            row, fetched = Variable(constant(0, rows.type)), Variable(constant(panel_bytes, rows.type))

            # Whole tiles, then one of fewer rows for what is left.
            for height in range(tile_rows, 0, -2):
                with repeat() as leave_unless:
                    first = row.value
                    leave_unless(first + (height - 2) < rows)
                    ahead = panel + fetched.value
                    initial = starts.view(I32) if self.int8 else biases
                    sums = tile(
                        product,
                        [initial.load(v * LANES, LANES) for v in range(vectors)],
                        height,
                        steps,
                        x + first * x_stride,
                        (x_stride, 1),
                        (panel + header_bytes).view(weight_type),
                        columns * product.group,
                        lambda step, ahead=ahead: (ahead + step * pace).prefetch(),  # type: ignore[misc]
                    )
                    corner = first * stride(self.width) + index * columns
                    for r in range(height):
                        for v, y in enumerate(sums[r]):
                            at = corner + (r * stride(self.width) + v * LANES)
                            if self.int8:
                                scale, bias = scales.load(v * LANES, LANES), biases.load(v * LANES, LANES)
                                y = multiply_add(y.to(F32) * x_scales[first + r], scale, bias)
                            y = activate(y, self.activation, precise=not self.int8)
                            out[at] = y + residual.load(at, LANES) if self.residual else y
                    row.value = first + height
                    fetched.value += pace * steps
