"""Which reader a source needs. Content decides where it can, since suffixes are often wrong."""

import os
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import IO, Any

from nimbert.data import conll, relations, sheets
from nimbert.data.files import TextFile, open_bytes, peek, unfenced
from nimbert.data.folders import folder_table
from nimbert.data.jsonfiles import is_json, json_table
from nimbert.data.lines import is_fasttext, lines_table
from nimbert.data.objects import items_table, object_table
from nimbert.data.separated import find_separator, separated_table
from nimbert.data.table import SAMPLE_ROWS, Table, Wanted
from nimbert.errors import NimbertError, require

PARQUET = b"PAR1\x15"
_NEVER_PROSE = (".csv", ".tsv", ".json", ".jsonl")
Source = str | os.PathLike[str] | Iterable[Any] | Table
"""A path ("-" is standard input), or a DataFrame, a Dataset, a dict of columns or a list of rows."""


def open_table(source: Source, wanted: Wanted) -> Table:
    if isinstance(source, Table):
        return source
    if not isinstance(source, str | os.PathLike):
        return object_table(source)
    path = None if os.fspath(source) == "-" else Path(source).expanduser()
    name = os.fspath(source) if path else "standard input"
    table = folder_table(path, wanted) if path and path.is_dir() else _file_table(path, name, wanted)
    if not table.columns:
        raise NimbertError(f"{name} has no rows")
    return table


def _file_table(path: Path | None, name: str, wanted: Wanted) -> Table:
    stream = open_bytes(path, name)
    start = peek(stream, 5)
    if start.startswith(sheets.SIGNATURES):
        return sheets.sheet_table(stream, name, wanted)
    if start == PARQUET:
        return items_table(name, enumerate(_parquet_rows(stream, name), 1))
    suffix = suffix_of(path) if path else ""
    return _text_table(TextFile(unfenced(stream) if suffix in _NEVER_PROSE else stream, name), suffix, wanted)


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _text_table(file: TextFile, suffix: str, wanted: Wanted) -> Table:
    if is_json(file, suffix):
        return json_table(file, suffix)
    head = list(islice(dropwhile(str.isspace, file.lines()), SAMPLE_ROWS))
    if not head:
        return Table(file.name, ())
    if wanted.may_be("tag") and conll.is_conll(head, wanted):
        return conll.conll_table(file, head, wanted)
    if wanted.may_be("relate") and relations.is_semeval(head):
        return relations.semeval_table(file)
    separator = (
        None if is_fasttext(head) else find_separator(head, wanted, declared=suffix in (".csv", ".tsv"))
    )
    return separated_table(file, head, separator, wanted) if separator else lines_table(file, head, wanted)


def _parquet_rows(stream: IO[bytes], name: str) -> Iterator[dict[str, Any]]:
    with stream:
        require("pyarrow", extra="parquet", purpose="Reading Parquet")
        import pyarrow.parquet

        try:
            for batch in pyarrow.parquet.ParquetFile(stream).iter_batches(batch_size=4096):
                yield from batch.to_pylist()
        except (pyarrow.ArrowException, OSError) as error:
            raise NimbertError(f"{name} is a damaged Parquet file: {str(error).splitlines()[0]}") from error
