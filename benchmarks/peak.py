"""This machine's limit: the engine's tile, on data that never leaves the first-level cache."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from nimbert.backends.cpu import isa, jit
from nimbert.backends.cpu.codegen import F32, I8, I32, Pointer, Value, loop, target
from nimbert.backends.cpu.kernels.layout import LANES
from nimbert.backends.cpu.kernels.tile import FLOATS, int8_product, tile
from nimbert.backends.cpu.threads import available
from nimbert.memory import aligned_zeros

_STEPS, _REPEATS = 128, 40_000


@dataclass(frozen=True)
class _Spin:
    int8: bool

    def emit(self, arguments: Pointer, repeats: Value, _: Value) -> None:
        inputs, weights, out = arguments.addresses(I32, I8 if self.int8 else F32, I32 if self.int8 else F32)
        product, (rows, vectors) = int8_product(target()) if self.int8 else FLOATS, target().tile
        for _ in loop(0, repeats):
            initial = [out.load(v * LANES, LANES) for v in range(vectors)]
            sums = tile(
                product, initial, rows, _STEPS, inputs, (_STEPS, 1), weights, vectors * LANES * product.group
            )
            for i, total in enumerate(total for row in sums for total in row):
                out[(i + vectors) * LANES] = total


def multiplications_per_second(*, int8: bool) -> float:
    instructions, cores = isa.chosen(), available()
    kernel = jit.SIGNATURE(jit.address_of(_Spin(int8), instructions))
    group = int8_product(instructions).group if int8 else 1

    def rate(_: int) -> float:
        arrays = [aligned_zeros(1 << 14, np.float32) for _ in range(3)]
        arrays[0][:], arrays[1][:] = np.random.default_rng(0).normal(size=(2, 1 << 14))
        started = time.perf_counter()
        kernel((ctypes.c_int64 * 3)(*(array.ctypes.data for array in arrays)), _REPEATS, 0)
        return (
            _REPEATS * _STEPS * np.prod(instructions.tile) * LANES * group / (time.perf_counter() - started)
        )

    with ThreadPoolExecutor(cores) as pool:
        return max(sum(pool.map(rate, range(cores))) for _ in range(10))
