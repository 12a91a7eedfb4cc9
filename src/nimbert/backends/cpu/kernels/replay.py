"""The loop that runs a recorded list of kernel calls, on one thread or on a team."""

from dataclasses import dataclass

from llvmlite import ir

from nimbert.backends.cpu.codegen import (
    ADDRESS,
    I32,
    I64,
    VOID,
    Pointer,
    Value,
    Variable,
    builder,
    call,
    constant,
    loop,
    repeat,
    target,
    when,
)
from nimbert.backends.cpu.jit import MOST_ARGUMENTS

STEP_WORDS = 1 + MOST_ARGUMENTS  # a kernel's address, then its arguments
LARGEST_TEAM = 8  # threads on one chunk; more would only wait for each other
# A run's state, in int64: the addresses of the steps and of a way to yield, then counters, a cache line each.
_LINE = 8
_ARRIVED, _FINISHED, _CLAIMS = _LINE, 2 * _LINE, 3 * _LINE
STATE_WORDS = _CLAIMS + LARGEST_TEAM * _LINE
_SPINS_BEFORE_YIELDING = 200


@dataclass(frozen=True)
class Replay:
    """Each step is cut into `parts`, and starts when the step before it has finished.

    A thread claims its own part, whose data is in its cache from the steps before, and then any that
    is still unclaimed. So a helper may come late or never, and the result is the same.
    """

    def emit(self, state: Pointer, step_count: Value, parts: Value) -> None:
        steps, give_way = state.addresses(I64, I64)
        own = _increment(state + _ARRIVED)
        for index in loop(0, step_count):
            step = steps + index * STEP_WORDS
            for turn in loop(own, own + parts):
                part = turn - turn // parts * parts
                claimed = state + (_CLAIMS + part * _LINE)  # how many steps this part has been claimed for
                with when(_read(claimed) < index + 1), when(_advance(claimed, index)):
                    (kernel,) = step.addresses(I64)
                    _call_address(kernel, [(step + 1).code, part.code, parts.code], [ADDRESS, I64, I64])
                    _increment(state + _FINISHED)
            _wait_for(state + _FINISHED, (index + 1) * parts, give_way)


def _read(counter: Pointer) -> Value:
    return Value(builder().load_atomic(counter.code, "acquire", 8, typ=I64))


def _advance(counter: Pointer, count: Value) -> Value:
    """Whether this thread was the one to take the counter from `count` to the next."""
    return Value(
        builder().extract_value(
            builder().cmpxchg(counter.code, count.code, (count + 1).code, "acq_rel", "acquire"), 1
        )
    )


def _increment(counter: Pointer) -> Value:
    return Value(builder().atomic_rmw("add", counter.code, I64(1), "acq_rel"))


def _wait_for(counter: Pointer, count: Value, give_way: Pointer) -> None:
    spins = Variable(constant(0, I64))
    with repeat() as leave_unless:
        leave_unless(_read(counter) < count)
        if target().machine == "x86_64":
            call("llvm.x86.sse2.pause", VOID)
        elif target().machine == "aarch64":
            call("llvm.aarch64.hint", VOID, I32(1))
        spins.value += 1
        with when(spins.value > _SPINS_BEFORE_YIELDING):  # the thread we wait for may need this core
            _call_address(give_way, [], [])


def _call_address(address: Pointer, arguments: list[object], types: list[object]) -> None:
    signature = ir.FunctionType(VOID, types).as_pointer()
    builder().call(builder().inttoptr(builder().ptrtoint(address.code, I64), signature), arguments)
