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
    repeat,
    target,
    when,
)

STEP_WORDS = 16  # a kernel's address, then its arguments
# Places in a run's state, in int64. The two counters have a cache line each.
STEPS, YIELD, TICKETS, FINISHED, STATE_WORDS = 0, 1, 8, 16, 24
_SPINS_BEFORE_YIELDING = 200


@dataclass(frozen=True)
class Replay:
    """Each step is cut into `parts`, and threads draw tickets for them in order.

    A part starts when the step before it has finished. Nobody waits for a thread that has not drawn
    a ticket, so a helper may come late or never, and the result is the same.
    """

    def emit(self, state: Pointer, step_count: Value, parts: Value) -> None:
        steps, give_way = state.addresses(I64, I64)
        with repeat() as leave_unless:
            ticket = _increment(state + TICKETS)
            leave_unless(ticket < step_count * parts)
            index = ticket // parts
            _wait_for(state + FINISHED, index * parts, give_way)
            step = steps + index * STEP_WORDS
            (kernel,) = step.addresses(I64)
            _call_address(
                kernel, [(step + 1).code, (ticket - index * parts).code, parts.code], [ADDRESS, I64, I64]
            )
            _increment(state + FINISHED)
        _wait_for(state + FINISHED, step_count * parts, give_way)


def _increment(counter: Pointer) -> Value:
    return Value(builder().atomic_rmw("add", counter.code, I64(1), "acq_rel"))


def _wait_for(counter: Pointer, count: Value, give_way: Pointer) -> None:
    spins = Variable(constant(0, I64))
    with repeat() as leave_unless:
        leave_unless(Value(builder().load_atomic(counter.code, "acquire", 8, typ=I64)) < count)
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
