"""Choosing between the CPU and a GPU, without importing torch where there can be no GPU."""

import ctypes
import sys
from functools import cache
from importlib.util import find_spec
from typing import Literal, get_args

from nimbert.errors import NimbertError, check_choice, require

Device = Literal["auto", "cpu", "cuda"]


def choose_device(asked: Device, precision: str) -> Literal["cpu", "cuda"]:
    check_choice("device", asked, get_args(Device))
    if asked != "cuda":
        return "cuda" if asked == "auto" and precision != "int8" and has_gpu() else "cpu"
    if precision == "int8":
        raise NimbertError("int8 runs on the CPU only: a GPU takes --precision auto (bf16) or fp32")
    require("torch", extra="train", purpose="running on a GPU")
    if not has_gpu():
        raise NimbertError("torch sees no GPU that computes in bf16 (NVIDIA Ampere or later)")
    return "cuda"


@cache
def has_gpu() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
