"""Weight files to arrays, without torch in this process."""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors
import xxhash
from numpy.typing import NDArray

from nimbert import cache
from nimbert.errors import NimbertError, require

Tensors = dict[str, NDArray[Any]]

_CONVERT = """
import sys, torch, safetensors.torch
state = torch.load(sys.argv[1], map_location="cpu", weights_only=True)
untied = {name: tensor.contiguous().clone() for name, tensor in state.items()}
safetensors.torch.save_file(untied, sys.argv[2])
"""


def read_tensors(path: Path) -> Tensors:
    """The file's float tensors. Those of a safetensors file are mapped, and read only when used."""
    if path.suffix == ".bin":
        return _views(cache.remember(("converted", digest([path])), lambda: _convert(path)))
    try:
        with safetensors.safe_open(path, "np"):  # checks the header against the file
            return _views(np.asarray(np.memmap(path, mode="r")))
    except safetensors.SafetensorError as error:
        raise NimbertError(f"{path} is damaged or cut short: {error}") from error


class Watch:
    """Notices when mapped files are rewritten. A file that is replaced, or deleted, is still ours."""

    def __init__(self, paths: list[Path]) -> None:
        self._seen = {str(path.resolve()): path.stat() for path in paths}

    def check(self) -> None:
        for path, before in self._seen.items():
            try:
                now = os.stat(path)  # noqa: PTH116 (this runs for every request)
            except OSError:
                continue
            if now.st_ino == before.st_ino and (now.st_size, now.st_mtime_ns) != (
                before.st_size,
                before.st_mtime_ns,
            ):
                raise NimbertError(f"{path} has been rewritten since the model was loaded: load it again")


def digest(paths: list[Path]) -> str:
    """Names the files' content, whatever their place and date."""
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
