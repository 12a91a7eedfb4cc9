"""Cells of any type, as JSON and as the flat columns of a sheet."""

import ast
import base64
import json
import math
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, time
from typing import Any

_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++""")
_NUMPY_LIST = re.compile(rf"\[(?:\s*+(?:{_ITEM.pattern}))*+\s*\]")
_NUMPY_SPELLING = re.compile(rf"(?P<kept>{_ITEM.pattern})|(?P<gap>(?<=\}})\s+(?=\{{))|\barray|,\s*dtype=\w+")
_UNPARSED = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def to_json(value: Any) -> str:
    try:
        return _encode(value)
    except TypeError, ValueError:  # seldom, so most rows are spared the walk
        return _encode(_jsonable(value))


def structured(cell: Any) -> Any:
    """A list or a dict that a sheet holds as JSON's or Python's text. Other cells stay as they are."""
    if hasattr(cell, "tolist"):
        return cell.tolist()
    if isinstance(cell, str) and (text := cell.strip()) and text[0] + text[-1] in ("[]", "{}"):
        for parse in (json.loads, _python_literal):
            with suppress(*_UNPARSED), warnings.catch_warnings(action="ignore"):
                return parse(text)
    return cell


def _python_literal(text: str) -> Any:
    """NumPy prints a list without commas, and Python would join its strings into one."""
    if _NUMPY_LIST.fullmatch(text):
        return [ast.literal_eval(item) for item in _ITEM.findall(text)]
    return ast.literal_eval(
        _NUMPY_SPELLING.sub(lambda found: found["kept"] or "," * bool(found["gap"]), text)
    )


def flat_cells(row: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A dict becomes a column per key, such as `scores.spam`; a list becomes its JSON."""
    for key, value in row.items():
        if isinstance(value, dict) and value:
            yield from flat_cells(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", _cell(value)


def to_text(value: Any) -> str:
    if value is None:
        return ""
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _cell(value: Any) -> Any:
    """What a sheet's types cannot hold exactly, such as a long id or a time zone, is kept as text."""
    if type(value) is str:
        return value
    value = _plain(value)
    if isinstance(value, list | dict):
        return to_json(value)
    if (isinstance(value, int) and abs(value) >= 10**15) or getattr(value, "tzinfo", None):
        return to_text(value)
    return value


def _plain(value: Any) -> Any:
    """The nearest value of a built-in type."""
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int | date | time | dict | list):
        return value
    if isinstance(value, tuple | set):
        return list(value)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _jsonable(value: Any) -> Any:
    value = _plain(value)
    if isinstance(value, dict):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_jsonable(item) for item in value]
    return to_text(value) if isinstance(value, date | time) else value
