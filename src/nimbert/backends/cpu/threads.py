"""The helper threads that all models share, and how many of them the machine allows."""

import ctypes
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path, PurePosixPath
from queue import SimpleQueue

from nimbert.errors import whole_number

_QUOTA_FILES = {"sys/fs/cgroup": ["cpu.max"], "sys/fs/cgroup/cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def thread_count(asked: int | None) -> int:
    return available() if asked is None else whole_number("threads", asked)


def available(root: Path = Path("/")) -> int:
    """The cores that this process may use: its affinity, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    groups = {PurePosixPath("/")}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                groups |= {PurePosixPath(group), *PurePosixPath(group).parents}
    for (mount, files), path in product(_QUOTA_FILES.items(), groups):
        with suppress(OSError, ValueError):  # no such version of cgroups, or a quota of "max"
            folder = root / mount / path.relative_to("/")
            quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


class _Pool:
    """Unlike the standard one, it takes no lock that Ctrl-C could leave held, and works at exit."""

    def __init__(self, threads: int) -> None:
        self.jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.helpers = 0
        with suppress(RuntimeError):  # no more threads can be had
            while self.helpers < threads - 1:
                threading.Thread(target=self._serve, name="nimbert", daemon=True).start()
                self.helpers += 1

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


_pool = cache(_Pool)  # all models with the same number of threads share their helpers
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork


def start(job: Callable[[], object], helpers: int, threads: int) -> None:
    """Ask helpers to call `job`. They may come late or never, so the caller must work too."""
    if helpers > 0:
        pool = _pool(threads)
        for _ in range(min(helpers, pool.helpers)):
            pool.jobs.put(job)


class SharedWork:
    """Pieces of work that helpers may start on while the caller is still busy with other things."""

    def __init__(self, pieces: Sequence[Callable[[], object]]) -> None:
        self._pieces, self._waiting, self._process = pieces, deque(pieces), os.getpid()
        self._outcomes: SimpleQueue[Exception | None] = SimpleQueue()

    def offer(self, threads: int) -> None:
        start(self._work, min(threads - 1, len(self._pieces)), threads)

    def finish(self) -> None:
        if self._process != os.getpid():  # a fork lost the helpers, and what they had taken
            SharedWork(self._pieces).finish()
            return
        self._work()
        for _ in self._pieces:
            if error := self._outcomes.get():
                raise error

    def cancel(self) -> None:
        self._waiting.clear()

    def _work(self) -> None:
        while piece := take(self._waiting):
            try:
                piece()
                self._outcomes.put(None)
            except Exception as error:
                self._outcomes.put(error)


def take[Item](queue: deque[Item]) -> Item | None:
    """The last item, unless another thread has been first to it."""
    try:
        return queue.pop()
    except IndexError:
        return None


@cache
def yield_address() -> int:
    """The system's call for giving way to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
