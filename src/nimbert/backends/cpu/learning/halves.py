"""bfloat16, the high half of a float. Training is bound by memory wherever it is not by products."""

from nimbert.backends.cpu.codegen import F32, I32, Value


def widen(half: Value) -> Value:
    """From 16-bit lanes, or from the low half of 32-bit ones."""
    return (half.to(I32) << 16).view(F32)


def narrow(x: Value, chance: Value | None = None) -> Value:
    """To the low half of 32-bit lanes, rounded to nearest or else at random, by the last bits of `chance`.

    Rounding at random lets a sum follow changes that are smaller than its last bit.
    """
    return (x.view(I32) + (0x8000 if chance is None else chance.view(I32) & 0xFFFF)) >> 16
