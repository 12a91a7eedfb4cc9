"""From a kernel's description to the address of its machine code, by way of the disk cache."""

import ctypes
import os
import threading
from functools import cache
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm
from llvmlite import ir
from numpy.typing import NDArray

from nimbert import cache as disk
from nimbert.backends.cpu import codegen
from nimbert.backends.cpu.codegen import Pointer, Value
from nimbert.backends.cpu.isa import InstructionSet, host_triple

SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)  # releases the GIL
MOST_ARGUMENTS = 15
_SYMBOL = "kernel"

_lock = threading.Lock()  # LLVM's context is not thread-safe
_engines: list[Any] = []  # they own the machine code
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Kernel(Protocol):
    """A frozen dataclass whose fields, such as widths, become constants of the code."""

    def __hash__(self) -> int: ...

    def emit(self, arguments: Pointer, part: Value, parts: Value, /) -> None:
        """Write the code that does share number `part` of `parts` of the work."""


@cache
def address_of(kernel: Kernel, isa: InstructionSet) -> int:
    with _lock:
        triple = host_triple()
        machine = target_machine(isa, triple)
        key = ("kernel", kernel, isa, triple, llvmlite.__version__)
        code = disk.remember(key, lambda: machine.emit_object(optimized_module(kernel, isa, machine)))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code.tobytes()))
        engine.finalize_object()
        _engines.append(engine)
        return int(engine.get_function_address(_SYMBOL))


def run(kernel: Kernel, isa: InstructionSet, *arrays: NDArray[Any]) -> None:
    """Call a kernel once, on this thread."""
    arguments = (ctypes.c_int64 * MOST_ARGUMENTS)(*(array.ctypes.data for array in arrays))
    SIGNATURE(address_of(kernel, isa))(arguments, 0, 1)


def target_machine(isa: InstructionSet, triple: str) -> Any:
    """A machine with only the set's features, so that its code runs on every CPU that has them."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = ",".join(f"+{feature}" for feature in isa.features)
    return llvm.Target.from_triple(triple).create_target_machine(features=features, opt=3, jit=True)


def optimized_module(kernel: Kernel, isa: InstructionSet, machine: Any) -> Any:
    source = ir.Module()
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    with codegen.function(source, _SYMBOL, isa) as arguments:
        kernel.emit(*arguments)
    module = llvm.parse_assembly(str(source))
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    # The kernels are already vectorised and unrolled as they should be.
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module
