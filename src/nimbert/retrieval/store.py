"""An index's folder. Its files only grow, and `index.json`, replaced last, says how much of each counts."""

import json
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import filelock
import numpy as np
import xxhash
from numpy.typing import NDArray

from nimbert import atomic
from nimbert.backends.ops import Floats
from nimbert.checkpoints.folders import read_json, write_json
from nimbert.data import Example
from nimbert.data.values import to_json
from nimbert.errors import NimbertError
from nimbert.retrieval.neighbours import Kind, Neighbours, Shortcut
from nimbert.text.words import Place

FORMAT_VERSION = 1
MANIFEST, LOCK = "index.json", ".lock"
_ROWS, PASSAGES, _VECTORS = "rows.jsonl", "passages.bin", "vectors.bin"
_SHORTCUT = "shortcut-{}.faiss"
PATTERNS = (MANIFEST, LOCK, _ROWS, PASSAGES, _VECTORS, _SHORTCUT.format("*"), ".*.partial", ".DS_Store")
_PASSAGE = np.dtype([(name, "<i8") for name in ("row", "line", "start", "end", "hash")])


@dataclass(frozen=True)
class Manifest:
    model: str
    weights: str  # their digest
    reading: str  # how it tokenises and pools
    query_prompt: str
    document_prompt: str
    dimensions: int
    cosine: bool  # or else the plain inner product
    kind: Kind
    text: list[str]  # the columns
    rows: int = 0
    passages: int = 0
    row_bytes: int = 0

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        if not (stated := read_json(folder / MANIFEST)):
            raise NimbertError(f"{folder} is not an index: it has no {MANIFEST}")
        if (version := stated.pop("format", FORMAT_VERSION)) != FORMAT_VERSION:
            raise NimbertError(f"{folder} was saved by a newer nimbert (format {version}): please upgrade")
        try:
            manifest = cls(**stated)
            for name, size in manifest.sizes.items():
                if not (folder / name).is_file() or not 0 < size <= (folder / name).stat().st_size:
                    raise NimbertError(f"{folder / name} is missing or cut short")
        except TypeError as error:
            raise NimbertError(f"{folder / MANIFEST} does not describe an index") from error
        return manifest

    @property
    def sizes(self) -> dict[str, int]:
        return {
            _ROWS: self.row_bytes,
            PASSAGES: self.passages * _PASSAGE.itemsize,
            _VECTORS: self.passages * self.dimensions * 4,
        }


class Slab(NamedTuple):
    rows: Sequence[Example]
    places: Sequence[Sequence[Place]]  # of each row's passages
    vectors: Floats  # of all the passages


class Store:
    """The index as it was when it was opened."""

    def __init__(self, folder: Path) -> None:
        self.manifest = manifest = Manifest.read(folder)
        self.passages, self.vectors = _arrays(folder, manifest)
        self.neighbours = Neighbours(self.vectors, self.passages["hash"], _shortcut(folder, manifest))
        self._name = folder / _ROWS
        with self._name.open("rb") as file:
            self._rows = mmap.mmap(file.fileno(), manifest.row_bytes, access=mmap.ACCESS_READ)

    def row_at(self, line: int) -> tuple[str, dict[str, Any]]:
        """The text and cells at this offset."""
        try:
            text, cells = json.loads(
                self._rows[line : self._rows.find(b"\n", line)].decode(errors="surrogatepass")
            )
        except ValueError as error:
            raise NimbertError(f"{self._name} is damaged") from error
        return text, cells


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Only one caller at a time may write to a folder."""
    try:
        lock = filelock.FileLock(folder / LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise NimbertError(f"rows are being added to {folder} just now: try again after that") from None
    with lock:
        yield


def append(folder: Path, before: Manifest, slabs: Iterable[Slab]) -> Manifest:
    """All of them or, if anything stops it, none."""
    rows, passages, row_bytes = before.rows, before.passages, before.row_bytes
    with ExitStack() as opened:
        files = {name: opened.enter_context((folder / name).open("ab")) for name in before.sizes}
        for name, size in before.sizes.items():
            files[name].truncate(size)  # what an addition that was stopped left
        for slab in slabs:
            found, hashes = [], (xxhash.xxh3_64_intdigest(vector.tobytes()) >> 1 for vector in slab.vectors)
            for example, places in zip(slab.rows, slab.places, strict=True):
                found += [(rows, row_bytes, *place, next(hashes)) for place in places]
                line = to_json([example.text, example.cells]) + "\n"
                rows, row_bytes = (
                    rows + 1,
                    row_bytes + files[_ROWS].write(line.encode(errors="surrogatepass")),
                )
            files[PASSAGES].write(np.array(found, _PASSAGE).tobytes())
            files[_VECTORS].write(slab.vectors.astype("<f4").tobytes())
            passages += len(found)
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())
    if not passages:
        raise NimbertError("there is nothing to index: every text is empty")

    after = replace(before, rows=rows, passages=passages, row_bytes=row_bytes)
    kept, (records, vectors) = folder / _SHORTCUT.format(passages), _arrays(folder, after)
    near = Neighbours(vectors, records["hash"], _shortcut(folder, before))
    near.extend(after.kind, before.passages)
    if near.shortcut:
        with atomic.new_file(kept) as draft:
            draft.write_bytes(faiss.serialize_index(near.shortcut).data)
    with atomic.new_file(folder / MANIFEST) as draft:
        write_json(draft, {"format": FORMAT_VERSION, **asdict(after)})
    for old in set(folder.glob(_SHORTCUT.format("*"))) - {kept}:
        old.unlink()
    atomic.remove_drafts(folder)
    return after


def _arrays(folder: Path, manifest: Manifest) -> tuple[NDArray[Any], Floats]:
    records = np.memmap(folder / PASSAGES, _PASSAGE, "r", shape=manifest.passages)
    vectors = np.memmap(folder / _VECTORS, "<f4", "r", shape=(manifest.passages, manifest.dimensions))
    return np.asarray(records), np.asarray(vectors)


def _shortcut(folder: Path, manifest: Manifest) -> Shortcut:
    if manifest.kind == "exact" or not manifest.passages:
        return None
    path = folder / _SHORTCUT.format(manifest.passages)
    try:
        shortcut = faiss.read_index(str(path))
    except RuntimeError as error:
        raise NimbertError(f"{path} is missing or damaged") from error
    if shortcut.ntotal > manifest.passages or shortcut.d != manifest.dimensions:
        raise NimbertError(f"{path} is from another index")
    return shortcut
