"""The one exception that users are meant to see."""

from collections.abc import Sequence
from importlib.util import find_spec
from operator import index
from typing import SupportsIndex


class NimbertError(Exception):
    """A problem with the user's input or set-up, stated in one line."""


def check_choice(option: str, value: object, choices: Sequence[str]) -> None:
    if value not in choices:
        raise NimbertError(f"{option} must be one of {', '.join(choices)}, not {value!r}")


def whole_number(option: str, value: object, least: int = 1) -> int:
    """`value` as a plain int, which NumPy's are not."""
    if not isinstance(value, SupportsIndex) or index(value) < least:
        raise NimbertError(f"{option} must be a whole number of {least} or more, not {value!r}")
    return index(value)


def require(module: str, *, extra: str, purpose: str) -> None:
    """Stop with the name of the extra unless `module` is installed."""
    if find_spec(module) is None:
        raise NimbertError(
            f"{purpose} needs {module}: install nimbert's '{extra}' extra "
            f"(in a clone, pip install '.[{extra}]')"
        )
