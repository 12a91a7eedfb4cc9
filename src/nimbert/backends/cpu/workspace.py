"""The memory in which one chunk of rows goes through a program."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.cpu import jit
from nimbert.backends.cpu.isa import InstructionSet
from nimbert.backends.cpu.kernels.layout import SPARE_ROWS
from nimbert.backends.cpu.kernels.replay import LARGEST_TEAM, STEP_WORDS
from nimbert.backends.cpu.lowering import Argument, Buffer, Lowering
from nimbert.memory import CACHE_LINE, aligned_zeros, round_up


class Workspace:
    """Buffers for up to `capacity` rows, and the program's steps with their addresses filled in."""

    def __init__(self, lowering: Lowering, isa: InstructionSet, capacity: int) -> None:
        self.capacity = capacity
        heights = [LARGEST_TEAM if buffer.scratch else capacity + SPARE_ROWS for buffer in lowering.buffers]
        sizes = [height * buffer.words for height, buffer in zip(heights, lowering.buffers, strict=True)]
        starts = np.cumsum([0, *(round_up(size, CACHE_LINE // 4) for size in sizes)]).tolist()
        memory = aligned_zeros(starts[-1], np.int32)  # one block, so that it can have huge pages
        self.arrays: dict[Buffer, NDArray[Any]] = {
            buffer: memory[start : start + size].view(buffer.dtype).reshape(-1, buffer.words)
            for buffer, start, size in zip(lowering.buffers, starts, sizes, strict=False)
        }
        self.bounds = {rows: self.arrays[buffer].ravel() for rows, buffer in lowering.bounds.items()}
        self.bounds["sequences"][1:] = np.arange(capacity + SPARE_ROWS - 1)

        self._steps = np.zeros((len(lowering.steps), STEP_WORDS), np.int64)
        for row, step in zip(self._steps, lowering.steps, strict=True):
            words = [jit.address_of(step.kernel, isa), *map(self._address, step.arguments)]
            row[: len(words)] = words
        self.steps_address = self._steps.ctypes.data

    def _address(self, argument: Argument) -> int:
        array = self.arrays[argument] if isinstance(argument, Buffer) else argument
        return 0 if array is None else array.ctypes.data
