"""Files and folders that appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nimbert.errors import NimbertError


def check_destination(path: Path, *, overwrite: bool, folder: bool = False) -> None:
    """Refuse, before any long work, a path that is taken or cannot be written."""
    if path.exists():
        if path.is_dir() != folder:
            raise NimbertError(f"{path} exists and is not a {'folder' if folder else 'file'}")
        if not overwrite and (not folder or any(path.iterdir())):
            raise NimbertError(f"{path} already exists: choose another name, or pass --overwrite")
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    probe = _sibling(parent / path.name)
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise NimbertError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a draft path, which replaces `path` if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _sibling(path)
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield an empty draft folder, which replaces `path` if the block succeeds."""
    path = path.resolve()
    draft, retired = _sibling(path), _sibling(path)
    draft.mkdir(parents=True)
    try:
        yield draft
        for file in draft.rglob("*"):
            if file.is_file():
                _flush(file)
        # No portable call swaps two folders, so the old one steps aside until the new one is in place.
        if path.exists():
            path.rename(retired)
        draft.rename(path)
    finally:
        if retired.exists() and not path.exists():
            retired.rename(path)
        shutil.rmtree(draft, ignore_errors=True)
        shutil.rmtree(retired, ignore_errors=True)


def _sibling(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def _flush(file: Path) -> None:
    with file.open("r+b") as stream:
        os.fsync(stream.fileno())
