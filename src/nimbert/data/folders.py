"""A folder per class, holding a file per text."""

from collections.abc import Iterator
from pathlib import Path

from nimbert.data.files import MAX_LINE, TextFile, open_bytes
from nimbert.data.names import fold_label
from nimbert.data.table import Record, Table, Wanted, counted, log
from nimbert.errors import NimbertError

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")
_SYSTEM_FILES = ("Thumbs.db", "desktop.ini", "__MACOSX")


def folder_table(folder: Path, wanted: Wanted) -> Table:
    found = entries(folder)
    classes = [entry for entry in found if entry.is_dir()]
    files = [file for each in classes for file in entries(each)] if classes else found
    for file in files:
        if file.is_dir():
            raise NimbertError(f"{folder} should hold a folder per class, but {file} is a folder inside one")
        if file.suffix.lower() in _TABLE_SUFFIXES:
            raise NimbertError(f"{folder} is a folder with tables in it: name one, such as {file}")
    if wanted.labelled and not classes:
        raise NimbertError(f"{folder} has no labels: it should hold a folder per class")
    if classes and not wanted.labelled and wanted.labels.isdisjoint(fold_label(one.name) for one in classes):
        files += [one for one in found if one.is_file() and one.suffix.lower() not in _TABLE_SUFFIXES]
    if classes and (loose := set(found).difference(classes, files)):
        log.info("%s: skipped %s outside the class folders", folder, counted(len(loose), "file"))
    return Table(str(folder), _records(folder, files), implicit=True)


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.name[0] != "." and path.name not in _SYSTEM_FILES)


def _records(folder: Path, files: list[Path]) -> Iterator[Record]:
    for number, file in enumerate(files, 1):
        content = TextFile(open_bytes(file, str(file)), str(file))
        if content.length > MAX_LINE:
            raise NimbertError(f"{file} is over {MAX_LINE:,} characters long, the limit for one text")
        text = content.read(content.length).replace("\r\n", "\n").strip()
        cells = {"file": file.relative_to(folder).as_posix(), "text": text}
        yield number, cells if file.parent == folder else cells | {"label": file.parent.name}
