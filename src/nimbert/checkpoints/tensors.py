"""Weight files to arrays, without torch in this process."""

import json
import mmap
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors.numpy
import xxhash
from numpy.typing import NDArray

from nimbert import cache
from nimbert.errors import NimbertError, require

Tensors = dict[str, NDArray[Any]]

_SECONDS_TO_REST = 10  # a write within one tick of a coarse clock could leave the times as they were
_CONVERT = """
import sys, torch, safetensors.torch
state = torch.load(sys.argv[1], map_location="cpu", weights_only=True)
untied = {name: tensor.contiguous().clone() for name, tensor in state.items()}
safetensors.torch.save_file(untied, sys.argv[2])
"""


class WeightFiles:
    """The float tensors in some files. Those in safetensors files are mapped, and read only when used."""

    def __init__(self, prefixes: Mapping[Path, str]) -> None:
        """Each file, with what goes before its tensors' names."""
        real = {path: path.resolve() for path in prefixes}  # once, since a link may be repointed meanwhile
        self._seen = {str(path): _identity(str(path)) for path in real.values()}
        self._maps: list[mmap.mmap] = []
        self.digest = self._digest(list(real.values()))  # names the content, whatever its place and date
        self.tensors = {
            prefix + name: tensor
            for path, prefix in prefixes.items()
            for name, tensor in (
                _hdf5(path) if path.suffix == ".hdf5" else _views(self._content(path, real[path], prefix))
            ).items()
        }
        self.check(replaced_too=True)

    def check(self, *, replaced_too: bool = False) -> None:
        """Stop if a file has been rewritten. One that is replaced or deleted stays mapped as it was."""
        for path, before in self._seen.items():
            now = _identity(path)
            if now != before and (replaced_too or now[0] == before[0]):
                raise NimbertError(f"{path} has changed since the model was loaded: load it again")

    def release_pages(self) -> None:
        """Once weights are packed, the originals need not count as this process's memory."""
        if sys.platform != "win32":
            for mapping in self._maps:
                mapping.madvise(mmap.MADV_DONTNEED)

    def _digest(self, paths: list[Path]) -> str:
        """Reading every byte is much of a short command, so the digest of files at rest is remembered."""
        stats = [path.stat() for path in paths]
        # Windows keeps no time of change that a program cannot set.
        if sys.platform == "win32" or any(time.time() - one.st_ctime < _SECONDS_TO_REST for one in stats):
            return _hashed(paths)
        key = "digest", paths, [(one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in stats]
        verify = partial(self.check, replaced_too=True)
        return cache.remember(key, lambda: _hashed(paths).encode(), verify).tobytes().decode()

    def _content(self, path: Path, real: Path, prefix: str) -> cache.Bytes:
        if path.suffix == ".bin":
            key = ("converted", self.digest, prefix + path.name)
            return cache.remember(key, partial(_convert, path), partial(self.check, replaced_too=True))
        try:
            with safetensors.safe_open(real, "np"), real.open("rb") as file:  # the first checks the header
                self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except safetensors.SafetensorError as error:
            raise NimbertError(f"{path} is damaged or cut short: {error}") from error
        return np.frombuffer(self._maps[-1], np.uint8)


def save_tensors(tensors: Mapping[str, NDArray[Any]], path: Path) -> None:
    """Beside a config.json, whose permissions it gets: the library would make it private."""
    try:
        safetensors.numpy.save_file(dict(tensors), path, {"format": "pt"})
    except safetensors.SafetensorError as error:  # such as a full disk
        raise OSError(str(error)) from error
    shutil.copymode(path.with_name("config.json"), path)


def _identity(path: str) -> tuple[int, int, int]:
    try:
        status = os.stat(path)  # noqa: PTH116 (this runs for every request)
    except OSError:
        return -1, 0, 0
    return status.st_ino, status.st_size, status.st_mtime_ns


def _hashed(paths: list[Path]) -> str:
    total, block = xxhash.xxh3_128(), memoryview(bytearray(1 << 18))
    for path in paths:
        with path.open("rb", buffering=0) as stream:
            while count := stream.readinto(block):
                total.update(block[:count])
    return total.hexdigest()


def _views(content: NDArray[np.uint8]) -> Tensors:
    """The library would copy every tensor, though int8 inference needs only a few rows of most."""
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    tensors: Tensors = {}
    for name, entry in json.loads(content[8:start].tobytes()).items():
        if name != "__metadata__" and (dtype := _float_type(entry["dtype"])):
            first, last = entry["data_offsets"]
            tensors[name] = content[start + first : start + last].view(dtype).reshape(entry["shape"])
    return tensors


def _hdf5(path: Path) -> Tensors:
    require("h5py", extra="train", purpose=f"reading {path.name}")
    import h5py

    try:
        with h5py.File(path) as file:
            file.visit((names := list[str]()).append)
            return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
    except OSError as error:
        raise NimbertError(f"{path} is damaged or cut short: {error}") from error


def _float_type(code: str) -> Any:
    if code == "BF16":
        from ml_dtypes import bfloat16

        return bfloat16
    return {"F16": np.float16, "F32": np.float32, "F64": np.float64}.get(code)


def _convert(path: Path) -> bytes:
    """Only torch's restricted loader may unpickle, and it does so in a process of its own."""
    require("torch", extra="train", purpose=f"reading {path.name}")
    with TemporaryDirectory() as scratch:
        converted = Path(scratch) / "model.safetensors"
        if subprocess.run(
            [sys.executable, "-P", "-c", _CONVERT, path, converted], capture_output=True
        ).returncode:
            raise NimbertError(f"{path} is damaged, or holds something other than plain weights")
        return converted.read_bytes()
