"""JSON documents and JSON Lines, told apart by content."""

import json
import re
from typing import Any

from nimbert.data import names
from nimbert.data.files import MAX_LINE, TextFile
from nimbert.data.objects import columns_table, items_table
from nimbert.data.table import Table, listed, quoted, row_error
from nimbert.errors import NimbertError

MAX_DOCUMENT = 512 << 20

# More than a bracket, because prose can start with one too: "[NAME] was right".
_OPENING = re.compile(r'\s*(\{\s*"|\[\s*(\{\s*"|\[\s*"|"([^"\\]|\\.)*"\s*[,\]]))')
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def is_json(file: TextFile, suffix: str) -> bool:
    if suffix in (".json", ".jsonl", ".ndjson"):
        return True
    return suffix not in (".csv", ".tsv") and bool(_OPENING.match(file.read(1 << 14)))


def json_table(file: TextFile, suffix: str) -> Table:
    if _has_value_per_line(file, suffix):
        lines = ((number, line) for number, line in enumerate(file.lines(), 1) if not line.isspace())
        return items_table(file.name, ((number, _parse(line, file.name, number)) for number, line in lines))
    if file.length > MAX_DOCUMENT:
        raise NimbertError(f"{file.name} is over {MAX_DOCUMENT:,} characters long: use JSON Lines")
    text = file.read(file.length)
    return _document_table(file.name, _parse(text, file.name, 1) if text and not text.isspace() else [])


def _has_value_per_line(file: TextFile, suffix: str) -> bool:
    start = file.read(1 << 16)
    if "\n" not in start.strip():
        start = file.read(MAX_LINE)
    first, *others = re.split(r"[\r\n]", start.strip(), maxsplit=1)
    if not others:
        return suffix in (".jsonl", ".ndjson") and not first.startswith("[")
    try:
        json.loads(first)
    except ValueError, RecursionError:
        return suffix in (".jsonl", ".ndjson") and first.strip() not in ("[", "{")
    return True


def _parse(text: str, name: str, row: int) -> Any:
    try:
        value = json.loads(text)
        if _SURROGATE.search(text):
            # Half an emoji, as a cut-off tweet leaves it, cannot be tokenized or written out again.
            whole = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
            value = json.loads(whole.decode("utf-16", "replace"))
    except json.JSONDecodeError as error:
        row += text.rstrip().count("\n", 0, error.pos)
        raise row_error(name, row, f"not valid JSON: {error.msg} (character {error.colno})") from error
    except RecursionError:
        raise row_error(name, row, "the JSON is nested too deeply") from None
    except ValueError as error:
        raise row_error(name, row, "the JSON holds a number with thousands of digits") from error
    return value


def _document_table(name: str, document: Any) -> Table:
    if not isinstance(document, dict):
        return items_table(name, enumerate(document if isinstance(document, list) else [document], 1))
    values = list(document.values())
    wrappers = [key for key, value in document.items() if _holds_rows(value)]
    if _are_columns(document):
        return columns_table(name, document)
    if _is_one_row(document, wrappers):
        return _document_table(name, [document])
    if len(wrappers) > 1:
        raise NimbertError(f"{name} holds several tables ({listed(list(map(quoted, wrappers)))}): keep one")
    if wrappers:
        return _document_table(name, document[wrappers[0]])
    if all(isinstance(value, list) for value in values):
        return columns_table(name, document)
    if all(isinstance(value, dict) for value in values):
        if all(key.isdigit() for key in values[0]):  # pandas' default: column, then row number
            return columns_table(name, {key: list(column.values()) for key, column in document.items()})
        if len(values) == 1 and all(isinstance(column, list) for column in values[0].values()):
            return columns_table(name, values[0])
        return _document_table(name, [{"id": key} | row for key, row in document.items()])
    return _document_table(name, [document])


def _are_columns(document: dict[str, Any]) -> bool:
    """Lists of one length are, even if some hold lists, such as each row's labels."""
    lengths = {len(value) if isinstance(value, list) else 0 for value in document.values()}
    if len(document) < 2 or len(lengths) > 1 or 0 in lengths or "data" in document:
        return False
    return not all(isinstance(value[0], dict) for value in document.values())


def _is_one_row(document: dict[str, Any], lists: list[str]) -> bool:
    """As a text with its entities is."""
    texts = {names.key(key) for key, value in document.items() if isinstance(value, str)}
    annotated = not (names.SPANS | names.ANSWERS).isdisjoint(map(names.key, lists))
    return annotated and not texts.isdisjoint(names.TEXTS[0] | names.SENTENCES | names.QUESTIONS)


def _holds_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict | list)
