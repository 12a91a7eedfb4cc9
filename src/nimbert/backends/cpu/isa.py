"""The instruction sets that kernels are generated for: a row each."""

import os
from dataclasses import dataclass, replace
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from nimbert.errors import NimbertError


@dataclass(frozen=True)
class InstructionSet:
    name: str
    machine: str  # the start of the target triple; empty for any
    features: tuple[str, ...]
    lanes: int  # 32-bit lanes in a register
    tile: tuple[int, int]  # rows, and 16-lane vectors of columns, whose sums fit in the registers
    byte_dot: str | None = None  # the intrinsic that adds four 8-bit products to each lane
    word_dot: str | None = None  # the intrinsic that gives or adds two 16-bit products in each lane
    unsigned_inputs: bool = False  # `byte_dot` multiplies unsigned inputs by signed weights
    pair_dot: str | None = None  # the intrinsic that gives the sum of two 8-bit products, if 16 bits hold it

    @property
    def unpaired(self) -> InstructionSet:
        """For right-hand sides that are not rounded to suit `pair_dot`."""
        return replace(self, pair_dot=None)

    @property
    def fused_multiply_add(self) -> bool:
        return "fma" in self.features or "neon" in self.features

    @property
    def integer_attention(self) -> bool:
        return self.word_dot is not None

    @property
    def int8_is_faster(self) -> bool:
        return bool(self.byte_dot or self.word_dot)


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# Best first. Without a product of bytes or of their pairs, bytes are widened.
INSTRUCTION_SETS = (
    InstructionSet(
        "avx512-vnni",
        "x86_64",
        (*_AVX512, "avx512vnni"),
        lanes=16,
        tile=(6, 4),
        byte_dot="llvm.x86.avx512.vpdpbusd.512",
        word_dot="llvm.x86.avx512.vpdpwssd.512",
        unsigned_inputs=True,
    ),
    InstructionSet(
        "avx512",
        "x86_64",
        _AVX512,
        lanes=16,
        tile=(6, 4),
        word_dot="llvm.x86.avx512.pmaddw.d.512",
        pair_dot="llvm.x86.avx512.pmaddubs.w.512",
    ),
    InstructionSet(
        "avx-vnni",
        "x86_64",
        (*_AVX2, "avxvnni"),
        lanes=8,
        tile=(6, 1),
        byte_dot="llvm.x86.avx512.vpdpbusd.256",
        word_dot="llvm.x86.avx512.vpdpwssd.256",
        unsigned_inputs=True,
    ),
    InstructionSet(
        "avx2",
        "x86_64",
        _AVX2,
        lanes=8,
        tile=(6, 1),
        word_dot="llvm.x86.avx2.pmadd.wd",
        pair_dot="llvm.x86.avx2.pmadd.ub.sw",
    ),
    InstructionSet(
        "neon-dot",
        "aarch64",
        ("neon", "dotprod"),
        lanes=4,
        tile=(4, 1),
        byte_dot="llvm.aarch64.neon.sdot.v4i32.v16i8",
    ),
    InstructionSet("generic", "", (), lanes=4, tile=(2, 1)),
)


def host_triple() -> str:
    return str(llvm.get_process_triple()).replace("arm64", "aarch64")


@cache
def supported() -> tuple[InstructionSet, ...]:
    """The sets that this machine can run, best first."""
    features: set[str] = set()
    if host_triple().startswith("x86_64"):
        features = {name for name, present in llvm.get_host_cpu_features().items() if present}
    elif host_triple().startswith("aarch64"):  # LLVM does not look for Arm's dot product, but NumPy does
        extensions = np.show_config("dicts")["SIMD Extensions"]
        if "ASIMDDP" in [*extensions.get("baseline", ()), *extensions.get("found", ())]:
            features = {"neon", "dotprod"}
    return tuple(
        isa
        for isa in INSTRUCTION_SETS
        if host_triple().startswith(isa.machine) and features.issuperset(isa.features)
    )


def chosen() -> InstructionSet:
    """The best set, or the one that `NIMBERT_ISA` names."""
    name = os.environ.get("NIMBERT_ISA")
    for isa in supported():
        if not name or isa.name == name:
            return isa
    raise NimbertError(f"NIMBERT_ISA is {name}, but this CPU runs {', '.join(i.name for i in supported())}")
