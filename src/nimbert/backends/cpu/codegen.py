"""A thin layer over llvmlite that lets kernels be written as ordinary Python.

Running a kernel's Python does not compute: it writes LLVM code. Operators on a `Value` and the
bodies of `loop` and `when` happen at run time; all else, such as `range` and `if`, is unrolled or
decided now. No fast-math flags are set, so sums keep the order in which they are written.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from llvmlite import ir

from nimbert.backends.cpu.isa import InstructionSet

Type = Any
F32, I8, I16, I32, I64 = ir.FloatType(), ir.IntType(8), ir.IntType(16), ir.IntType(32), ir.IntType(64)
F16 = ir.HalfType()  # only for storage
ADDRESS, VOID = ir.PointerType(), ir.VoidType()

_current: ContextVar[tuple[Any, InstructionSet]] = ContextVar("function being written")


def builder() -> Any:
    return _current.get()[0]


def target() -> InstructionSet:
    return _current.get()[1]


@contextmanager
def function(module: Any, name: str, isa: InstructionSet) -> Iterator[tuple[Pointer, Value, Value]]:
    """Write `void name(int64 *, int64, int64)`, the one signature that all kernels share."""
    definition = ir.Function(module, ir.FunctionType(VOID, [ADDRESS, I64, I64]), name)
    definition.attributes.add("nounwind")
    token = _current.set((ir.IRBuilder(definition.append_basic_block()), isa))
    try:
        first, second, third = definition.args
        yield Pointer(first, I64), Value(second), Value(third)
        builder().ret_void()
    finally:
        _current.reset(token)


def vector(element: Type, lanes: int) -> Type:
    return ir.VectorType(element, lanes)


class Value:
    """A number, or a vector of numbers, known at run time. Scalars spread to meet vectors."""

    def __init__(self, code: Any) -> None:
        self.code = code
        self.type = code.type
        self.lanes: int = getattr(code.type, "count", 0)
        self.element = code.type.element if self.lanes else code.type

    def _apply(self, other: Number, on_integers: str, on_floats: str = "") -> Value:
        a, b = unify(self, other)
        return Value(getattr(builder(), on_floats if a.element == F32 else on_integers)(a.code, b.code))

    def _compare(self, relation: str, other: Number) -> Value:
        a, b = unify(self, other)
        compare = builder().fcmp_ordered if a.element == F32 else builder().icmp_signed
        return Value(compare(relation, a.code, b.code))

    def __add__(self, other: Number) -> Value:
        return self._apply(other, "add", "fadd")

    def __sub__(self, other: Number) -> Value:
        return self._apply(other, "sub", "fsub")

    def __mul__(self, other: Number) -> Value:
        return self._apply(other, "mul", "fmul")

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return constant(other, self.element) - self

    def __neg__(self) -> Value:
        return Value(builder().fneg(self.code))

    def __truediv__(self, other: Number) -> Value:
        return self._apply(other, "", "fdiv")

    def __rtruediv__(self, other: float) -> Value:
        return constant(other, self.element) / self

    def __floordiv__(self, other: Number) -> Value:
        """For counts, which are never negative."""
        return self._apply(other, "udiv")

    def __lshift__(self, other: Number) -> Value:
        return self._apply(other, "shl")

    def __rshift__(self, other: Number) -> Value:
        """Zeros come in from the left."""
        return self._apply(other, "lshr")

    def __and__(self, other: Number) -> Value:
        return self._apply(other, "and_")

    def __or__(self, other: Number) -> Value:
        return self._apply(other, "or_")

    def __lt__(self, other: Number) -> Value:
        return self._compare("<", other)

    def __gt__(self, other: Number) -> Value:
        return self._compare(">", other)

    def __abs__(self) -> Value:
        return intrinsic("llvm.fabs", self.type, self)

    def to(self, element: Type) -> Value:
        """Convert integers to floats, or either to another width."""
        kind = vector(element, self.lanes) if self.lanes else element
        if element == self.element:
            return self
        if F16 in (element, self.element):
            return Value((builder().fptrunc if element == F16 else builder().fpext)(self.code, kind))
        if element == F32:
            return Value(builder().sitofp(self.code, kind))
        resize = builder().sext if element.width > self.element.width else builder().trunc
        return Value(resize(self.code, kind))

    def view(self, element: Type) -> Value:
        """The same bits, as a vector of another element."""
        lanes = max(self.lanes, 1) * size_of(self.element) // size_of(element)
        return Value(builder().bitcast(self.code, vector(element, lanes)))

    def pick(self, lanes: Iterable[int], other: Value | None = None) -> Value:
        """Lanes of this vector followed by `other`, or by zeros."""
        indexes = list(lanes)
        second = other.code if other else self.type(None)
        return Value(builder().shuffle_vector(self.code, second, vector(I32, len(indexes))(indexes)))

    def spread(self, lanes: int) -> Value:
        """This scalar in every lane."""
        single = builder().insert_element(vector(self.type, 1)(None), self.code, I32(0))
        return Value(single).pick([0] * lanes)

    def lane(self, index: int) -> Value:
        return Value(builder().extract_element(self.code, I32(index)))

    def split(self, pieces: int) -> list[Value]:
        size = self.lanes // pieces
        return [self.pick(range(start, start + size)) for start in range(0, self.lanes, size)]


Number = Value | float
Index = Value | int


def size_of(element: Type) -> int:
    return 4 if element == F32 else 2 if element == F16 else int(element.width) // 8


def constant(number: float | Sequence[float], element: Type, lanes: int = 0) -> Value:
    if isinstance(number, Sequence):
        return Value(vector(element, len(number))([constant(one, element).code for one in number]))
    scalar = Value(element(float(np.float32(number)) if element == F32 else number))
    return scalar.spread(lanes) if lanes else scalar


def unify(*numbers: Number) -> list[Value]:
    """The numbers as values of one type: that of the widest, or int64 if none is a `Value`."""
    known = [number for number in numbers if isinstance(number, Value)] or [constant(0, I64)]
    widest = max(known, key=lambda value: value.lanes)
    values = [n if isinstance(n, Value) else constant(n, widest.element) for n in numbers]
    return [value.spread(widest.lanes) if value.lanes < widest.lanes else value for value in values]


def join(pieces: Sequence[Value]) -> Value:
    """One vector from a power of two of equal pieces."""
    if len(pieces) == 1:
        return pieces[0]
    left, right = join(pieces[: len(pieces) // 2]), join(pieces[len(pieces) // 2 :])
    return left.pick(range(2 * left.lanes), right)


def select(condition: Value, chosen: Number, otherwise: Number) -> Value:
    return Value(builder().select(condition.code, *(value.code for value in unify(chosen, otherwise))))


def call(name: str, result: Type, *arguments: Any) -> Any:
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def intrinsic(name: str, kind: Type, *arguments: Value) -> Value:
    """Call one of LLVM's intrinsics that exist for every float type."""
    suffix = f"v{kind.count}f32" if isinstance(kind, ir.VectorType) else "f32"
    return Value(call(f"{name}.{suffix}", kind, *(argument.code for argument in arguments)))


class Pointer:
    """An address, with offsets counted in elements."""

    def __init__(self, code: Any, element: Type) -> None:
        self.code, self.element = code, element

    def __add__(self, offset: Index) -> Pointer:
        (index,) = unify(offset)
        return Pointer(builder().gep(self.code, [index.code], source_etype=self.element), self.element)

    def __getitem__(self, offset: Index) -> Value:
        return Value(builder().load((self + offset).code, typ=self.element, align=1))

    def __setitem__(self, offset: Index, value: Value) -> None:
        """Store a scalar, or a whole vector from here on."""
        builder().store(value.code, (self + offset).code, align=1)

    def load(self, offset: Index, lanes: int, count: int | None = None) -> Value:
        """A vector of `lanes`, of which only the first `count` are read; the rest are zero."""
        count = count or lanes
        loaded = Value(builder().load((self + offset).code, typ=vector(self.element, count), align=1))
        return loaded if count == lanes else loaded.pick(min(lane, count) for lane in range(lanes))

    def store(self, offset: Index, value: Value, count: int) -> None:
        """Store the first `count` lanes."""
        self[offset] = value if count == value.lanes else value.pick(range(count))

    def view(self, element: Type) -> Pointer:
        return Pointer(self.code, element)

    def addresses(self, *elements: Type) -> list[Pointer]:
        """Read a table of addresses, such as a kernel's arguments."""
        return [Pointer(builder().inttoptr(self[i].code, ADDRESS), kind) for i, kind in enumerate(elements)]

    def prefetch(self) -> None:
        """Ask for this line in the second-level cache. Any address is safe."""
        call("llvm.prefetch.p0", VOID, self.code, I32(0), I32(2), I32(1))


class Variable:
    """A value that a loop changes. LLVM keeps it in registers."""

    def __init__(self, initial: Value) -> None:
        with builder().goto_entry_block():
            self._slot = builder().alloca(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(builder().load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        builder().store(value.code, self._slot)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with builder().if_then(condition.code):
        yield


@contextmanager
def repeat() -> Iterator[Any]:
    """A loop that yields `unless`: `unless(condition)` leaves it if the condition is false."""
    code = builder()
    top, end = code.append_basic_block(), code.append_basic_block()

    def unless(condition: Value) -> None:
        onward = code.append_basic_block()
        code.cbranch(condition.code, onward, end)
        code.position_at_end(onward)

    code.branch(top)
    code.position_at_end(top)
    yield unless
    code.branch(top)
    code.position_at_end(end)


def loop(start: Index, stop: Index, step: int = 1) -> Iterator[Value]:
    """`range`, at run time."""
    index = Variable(*unify(start))
    with repeat() as leave_unless:
        current = index.value
        leave_unless(current < stop)
        yield current
        index.value = current + step


def true_lanes(conditions: Value) -> Iterator[Value]:
    """Loop over those of 64 lanes that hold."""
    bits = Variable(Value(builder().bitcast(conditions.code, I64)))
    with repeat() as leave_unless:
        leave_unless(bits.value._compare("!=", 0))
        yield Value(builder().cttz(bits.value.code, ir.IntType(1)(1)))
        bits.value &= bits.value - 1


def blocks(width: int, size: int) -> Iterator[tuple[Index, int]]:
    """(start, count) over `width`: a loop over the whole blocks, then the remainder."""
    whole = width // size * size
    if whole:
        for start in loop(0, whole, size):
            yield start, size
    if width > whole:
        yield whole, width - whole
