"""The helper threads that all models share, and how many of them the machine allows."""

import ctypes
import math
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

from nimbert.errors import NimbertError

_MOST_HELPERS = 255
_CGROUP = Path("/sys/fs/cgroup")


def thread_count(asked: int | None) -> int:
    if asked is not None and asked < 1:
        raise NimbertError("threads must be 1 or more")
    return asked or available()


def available(cgroup: Path = _CGROUP) -> int:
    """The cores that this process may use: its affinity, or its container's quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no such version of cgroups, or a quota of "max"
            quota, period = map(int, " ".join((cgroup / file).read_text() for file in files).split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def start(work: Callable[[], object], count: int) -> list[Future[object]]:
    """Ask `count` helpers to call `work`. If they are busy, they come late."""
    return [_pool().submit(work) for _ in range(count)]


@cache
def yield_address() -> int:
    """The system's call for giving way to another thread."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_HELPERS, "nimbert")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork
