"""The memory in which one chunk of rows goes through a program."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.cpu import jit, threads
from nimbert.backends.cpu.graph import span_of
from nimbert.backends.cpu.isa import InstructionSet
from nimbert.backends.cpu.kernels.layout import SPARE_ROWS
from nimbert.backends.cpu.kernels.replay import LARGEST_TEAM, STATE_WORDS, STEP_WORDS, Replay
from nimbert.backends.cpu.schedule import Argument, Buffer, Schedule
from nimbert.memory import CACHE_LINE, aligned_zeros, round_up
from nimbert.text.batch import Batch, Indexes

_State = ctypes.c_int64 * STATE_WORDS


def allocate(sizes: list[int]) -> list[NDArray[np.int32]]:
    """From one block, so that it can have huge pages."""
    starts = np.cumsum([0, *(round_up(size, CACHE_LINE // 4) for size in sizes)]).tolist()
    memory = aligned_zeros(starts[-1], np.int32)
    return [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]


class Workspace:
    """Buffers for up to `capacity` rows, and the program's steps with their addresses filled in."""

    def __init__(self, schedule: Schedule, isa: InstructionSet, capacity: int) -> None:
        self.capacity = capacity
        heights = [LARGEST_TEAM if buffer.scratch else capacity + SPARE_ROWS for buffer in schedule.buffers]
        sizes = [height * buffer.words for height, buffer in zip(heights, schedule.buffers, strict=True)]
        self.arrays: dict[Buffer, NDArray[Any]] = {
            buffer: words.view(buffer.dtype).reshape(-1, buffer.words)
            for buffer, words in zip(schedule.buffers, allocate(sizes), strict=True)
        }
        self._bounds: dict[str, NDArray[Any]] = {
            rows: self.arrays[buffer].ravel() for rows, buffer in schedule.bounds.items()
        }
        self._bounds["sequences"][1:] = np.arange(capacity + SPARE_ROWS - 1)

        self._steps = np.zeros((len(schedule.steps), STEP_WORDS), np.int64)
        for row, step in zip(self._steps, schedule.steps, strict=True):
            words = [jit.address_of(step.kernel, isa), *map(self._address, step.arguments)]
            row[: len(words)] = words
        self._schedule = schedule  # it holds the arrays that the steps point to
        self._steps_address = self._steps.ctypes.data
        self._replay = jit.SIGNATURE(jit.address_of(Replay(), isa))

    def load(self, batch: Batch, first: int, last: int) -> None:
        """Make these sequences the program's input."""
        for rows, side in (("rows", batch), ("source", batch.source)):
            if side is not None:
                self.delimit(rows, side.bounds[first : last + 1] - side.bounds[first])
        for node in self._schedule.inputs:
            side, name = batch.side(node.name)
            values = side.arrays[name][span_of(node.rows, batch, first, last)]
            self.arrays[self._schedule.places[node]][: len(values), : node.width or 1] = values.reshape(
                len(values), -1
            )

    def delimit(self, rows: str, bounds: Indexes | list[int]) -> None:
        self._bounds[rows][0] = len(bounds) - 1
        self._bounds["sequences"][0] = self._bounds["rows"][0]
        self._bounds[rows][1 : len(bounds) + 1] = bounds

    def run(self, steps: range, thread_count: int) -> None:
        # The state is new each time, so a helper that comes too late finds nothing to claim and leaves.
        state = _State(self._steps_address + steps.start * STEP_WORDS * 8, threads.yield_address())
        team = min(thread_count, LARGEST_TEAM)

        def replay() -> None:  # it keeps this memory alive for a helper, should Ctrl-C stop the caller
            self._replay(state, len(steps), team)

        threads.start(replay, team - 1, thread_count)
        replay()

    def _address(self, argument: Argument) -> int:
        array = self.arrays[argument] if isinstance(argument, Buffer) else argument
        return 0 if array is None else array.ctypes.data
