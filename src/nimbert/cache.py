"""A disposable disk cache. An entry that is missing, damaged or unwritable costs only time."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import platformdirs
import xxhash
from numpy.typing import NDArray

from nimbert.memory import aligned_zeros
from nimbert.version import __version__

Bytes = NDArray[np.uint8]

LIMIT_BYTES = 4 << 30
_CHECKSUM_BYTES = 16
_USUAL_FOLDER = platformdirs.user_cache_dir("nimbert")


def folder() -> Path:
    return Path(os.environ.get("NIMBERT_CACHE") or _USUAL_FOLDER) / "entries"


def remember(
    key: object, build: Callable[[], bytes | Bytes], verify: Callable[[], None] = lambda: None
) -> Bytes:
    """What `build` returns, aligned to a cache line.

    `repr(key)` must name all that it depends on. `verify` raises if that has changed while building.
    """
    name = xxhash.xxh3_128_hexdigest(f"{_CODE} {key!r}".encode())
    path = folder() / name
    with suppress(OSError), path.open("rb") as stream:
        checksum = stream.read(_CHECKSUM_BYTES)
        content = aligned_zeros(os.fstat(stream.fileno()).st_size - len(checksum), np.uint8)
        stream.readinto(content.data)
        if checksum == _checksum(name, content):
            with suppress(OSError):
                os.utime(path)  # marks it as in use, for `_trim`
            return content

    built = np.frombuffer(build(), np.uint8)
    verify()
    content = aligned_zeros(built.size, np.uint8)
    content[:] = built
    # The checksum exposes a torn or racing write, so there is no need for locks or renames.
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        _trim(path.parent)
        with path.open("wb") as stream:
            stream.write(_checksum(name, content))
            stream.write(content.data)
    return content


def _checksum(name: str, content: Bytes) -> bytes:
    checksum = xxhash.xxh3_128(name.encode())
    checksum.update(content.data)
    return checksum.digest()


def _source_digest() -> str:
    package = Path(__file__).parent
    parts = ("backends/cpu", "checkpoints", "generation", "models", "runtime", "tasks", "text")
    files = sorted(file for part in parts for file in (package / part).rglob("*.py"))
    return xxhash.xxh3_128_hexdigest(b"".join(file.read_bytes() for file in files))


# Entries are valid only for the code that made them: the code as imported, not as it may later be on disk.
_CODE = f"{__version__} {_source_digest()}"


@cache
def _trim(entries: Path) -> None:
    """Once in a process, drop the least recently used entries beyond the limit."""
    stats = {path: path.stat() for path in entries.glob("[0-9a-f]" * 32)}
    total = 0
    for path in sorted(stats, key=lambda path: -stats[path].st_mtime):
        total += stats[path].st_size
        if total > LIMIT_BYTES:
            path.unlink(missing_ok=True)
