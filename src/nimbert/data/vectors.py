"""Word vectors, in the text files of GloVe, word2vec and fastText."""

import re
from collections.abc import Container
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nimbert.data.files import TextFile, file_errors, open_bytes
from nimbert.data.names import is_number
from nimbert.data.table import row_error

_CELL = re.compile(r"\S+", re.ASCII)  # other spaces may be part of a word


def read_vectors(path: Path, wanted: Container[str]) -> dict[str, NDArray[np.float32]]:
    """Those of the wanted words. A word's own spelling outranks one with capitals."""
    found: dict[str, NDArray[np.float32]] = {}
    width = 0
    with file_errors():
        for row, line in enumerate(TextFile(open_bytes(path, str(path)), str(path)).lines(), 1):
            if not width:
                cells = _CELL.findall(line)
                width = (
                    0 if len(cells) <= 2 and all(map(is_number, cells)) else len(cells) - 1
                )  # after any header
            word, _, rest = line.replace("\t", " ").partition(" ")
            key = word if word in wanted else word.lower() if word.lower() not in found else None
            if not width or key not in wanted or not key or len(numbers := _CELL.findall(rest)) > width:
                continue  # with more cells, the word has spaces in it
            try:
                found[key] = np.asarray_chkfinite(numbers, np.float32).reshape(width)
            except ValueError as error:
                raise row_error(str(path), row, f"expected a word and {width} numbers") from error
    return found
