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
        if not (path.is_dir() if folder else path.is_file()):  # a device or a pipe would be replaced too
            raise NimbertError(f"{path} exists and is not a {'folder' if folder else 'file'}")
        if not overwrite and (not folder or any(path.iterdir())):
            raise NimbertError(f"{path} already exists: choose another name, or pass --overwrite")
    if (place := path.resolve()) == Path.cwd() or place.is_mount():
        what = "a mount point" if place.is_mount() else "the working folder"
        raise NimbertError(f"{path} is {what}, and saving would replace it: choose a name within it")
    parent = next(parent for parent in place.parents if parent.exists())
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
        flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def draft_folder(path: Path) -> Iterator[Path]:
    """Yield an empty hidden folder beside `path`, which is removed unless it is published."""
    draft = _sibling(path.resolve())
    draft.mkdir(parents=True)
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def publish(draft: Path, path: Path) -> None:
    """Put a finished folder in the place of `path`."""
    path = path.resolve()
    retired = _sibling(path)
    for file in draft.rglob("*"):
        if file.is_file():
            flush(file)
    try:
        # No portable call swaps two folders, so the old one steps aside until the new one is in place.
        if path.exists():
            path.rename(retired)
        draft.rename(path)
    finally:
        if retired.exists() and not path.exists():
            retired.rename(path)
        shutil.rmtree(retired, ignore_errors=True)


def remove_drafts(folder: Path) -> None:
    """Clear away what killed processes left, in a folder that no other is writing to."""
    for draft in folder.glob(".*.partial"):
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink()


def _sibling(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def flush(file: Path) -> None:
    with file.open("r+b") as stream:
        os.fsync(stream.fileno())
