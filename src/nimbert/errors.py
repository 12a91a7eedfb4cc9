"""The one exception that users are meant to see."""

from importlib.util import find_spec


class NimbertError(Exception):
    """A problem with the user's input or set-up, stated in one line."""


def require(module: str, *, extra: str, purpose: str) -> None:
    """Stop with the name of the extra unless `module` is installed."""
    if find_spec(module) is None:
        raise NimbertError(
            f"{purpose} needs {module}: install nimbert's '{extra}' extra "
            f"(in a clone, pip install '.[{extra}]')"
        )
