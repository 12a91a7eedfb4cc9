"""Indexing rows, searching them, and finding those that say the same."""

from __future__ import annotations  # `Index` needs faiss, and signatures must be readable without it

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import tee
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from nimbert import atomic, cache, messages
from nimbert.api.columns import Column, asked_columns, column_names
from nimbert.api.loading import opened
from nimbert.api.rows import Joined, Row, beside, delivered
from nimbert.api.vectors import texts_to_embed
from nimbert.backends.ops import Floats
from nimbert.checkpoints.folders import Name
from nimbert.checkpoints.prompts import prompt_text
from nimbert.data import Source
from nimbert.errors import NimbertError, check_choice, require
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.model import Model
from nimbert.runtime.samples import builtin_texts

if TYPE_CHECKING:
    from nimbert.retrieval.index import Index

log = logging.getLogger("nimbert")
_UNRELATED_TEXTS, _UNRELATED_CHARACTERS = 24, 200


def index(
    model: Name | Model,
    data: Source,
    out: Name,
    *,
    kind: Literal["exact", "lsh", "hnsw"] | None = None,
    add: bool = False,
    query_prompt: str | None = None,
    document_prompt: str | None = None,
    dimensions: int | None = None,
    text: Column | Sequence[Column] | None = None,
    sheet: str | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    overwrite: bool = False,
) -> Index:
    """Save the rows in the folder `out`, with a vector for each passage. With `add`, after those there."""
    _require_faiss("an index")
    from nimbert.retrieval import index as indexes
    from nimbert.retrieval import store

    folder, prompts = Path(out).expanduser(), (query_prompt, document_prompt)
    check_choice("kind", kind or "exact", ["exact", "lsh", "hnsw"])
    if add:
        if overwrite:
            raise NimbertError("pass --add or --overwrite, not both")
        found = load_index(folder, model=model, precision=precision, threads=threads, device=device)
        kept, given = store.Manifest.read(folder), dict[str, object](kind=kind, dimensions=dimensions)
        for name, prompt in zip(("query_prompt", "document_prompt"), prompts, strict=True):
            given[name] = prompt and prompt_text(found.model.checkpoint, prompt)
        for name, value in given.items():
            if value not in (None, own := getattr(kept, name)):
                raise NimbertError(f"{folder} was made with {name} {own!r}, which --add cannot change")
        found.add(data, text=column_names(text), sheet=sheet)
        return found

    def check_folder() -> None:
        if not overwrite and (folder / store.MANIFEST).exists():
            raise NimbertError(f"{folder} is an index already: pass --add, or --overwrite")
        atomic.check_destination(folder, overwrite=overwrite, folder=True)
        ours = store.PATTERNS if (folder / store.PASSAGES).exists() else ()
        if foreign := sorted(path.name for path in folder.glob("*") if not any(map(path.match, ours))):
            raise NimbertError(
                f"{folder} holds {foreign[0]}, which is no part of an index: choose another name"
            )

    check_folder()
    if isinstance(data, str | Path) and folder.resolve().is_relative_to(Path(data).expanduser().resolve()):
        raise NimbertError(f"{folder} would be read as one of the documents: save the index outside {data}")
    model = opened(model, precision, threads, device)
    table = texts_to_embed(model, data, asked_columns(text, None), sheet)
    replaces = (folder / store.MANIFEST).exists()
    with store.locked(folder) if replaces else nullcontext(), atomic.draft_folder(folder) as draft:
        indexes.fill(
            draft, indexes.new_manifest(model, table, kind or "exact", prompts, dimensions), model, table
        )
        check_folder()  # something may have been put there meanwhile
        atomic.publish(draft, folder)
    return indexes.Index(folder.resolve(), model)


def load_index(
    folder: Name,
    *,
    model: Name | Model | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
) -> Index:
    """Open an index with the model that made it. `model` says where that is, if it has moved."""
    _require_faiss("an index")
    from nimbert.retrieval.index import Index
    from nimbert.retrieval.store import Manifest

    path = Path(folder).expanduser()
    own = Manifest.read(path).model
    if model is None and Path(own).is_absolute() and not Path(own).exists():
        raise NimbertError(f"the model that made {folder} is no longer at {own}: name its place with --model")
    try:
        return Index(path.resolve(), opened(model or own, precision, threads, device))
    except NimbertError:
        if not isinstance(name := model or own, Model):
            with suppress(NimbertError):  # a stored index may hold the vectors of the plain tokenizer
                plain = Model(
                    str(name), precision=precision, threads=threads, device=device, plain_tokenizer=True
                )
                return Index(path.resolve(), plain)
        raise


def search(
    index: Name | Index,
    query: str,
    *,
    out: Name | None = None,
    top_k: int = 10,
    rerank: Name | Model | None = None,
    model: Name | Model | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    overwrite: bool = False,
) -> list[Row] | None:
    """The best rows, each with its columns, its score and its best passage. `out` is as for `predict`."""
    _require_faiss("searching")
    from nimbert.retrieval.index import Index

    if not isinstance(query, str) or not query.strip():
        raise NimbertError(f"the query must be one text that is not empty, not {query!r:.60}")
    if not isinstance(index, Index):
        index = load_index(index, model=model, precision=precision, threads=threads, device=device)
    judge = None if rerank is None else opened(rerank, precision, threads, device)
    hits = index.search(query, top_k=top_k, rerank=judge)
    headers = [name for hit in hits for name in hit.columns]
    rows = beside((hit.columns, {"score": hit.score, "passage": hit.passage}, headers) for hit in hits)
    return delivered(rows, out, overwrite)


def dedupe(
    model: Name | Model,
    data: Source,
    *,
    out: Name | None = None,
    threshold: float | None = None,
    drop: bool = False,
    text: Column | Sequence[Column] | None = None,
    sheet: str | None = None,
    precision: Precision = "auto",
    device: Device = "auto",
    threads: int | None = None,
    overwrite: bool = False,
) -> list[Row] | None:
    """The rows, each with its group and whether an earlier row has that too. `out` is as for `predict`.

    With `drop`, only the first row of each group is given, as it was.
    """
    _require_faiss("dedupe")
    from nimbert.retrieval import duplicates, neighbours

    if threshold is not None and not (isinstance(threshold, Real) and 0 < threshold <= 1):
        raise NimbertError(f"threshold is a cosine above 0 and at most 1, not {threshold!r}")
    model = opened(model, precision, threads, device)
    table = texts_to_embed(model, data, asked_columns(text, None), sheet)
    neighbours.use_threads(model.runner.engine.threads)

    def rows() -> Iterator[Joined]:
        least = threshold or duplicates.usual_threshold(_unrelated_vectors(model))
        ahead, behind = tee(table)
        texts = (example.text for example in ahead if example.text.strip())
        found = duplicates.grouped(model.embed_stream(texts, normalize=True, long="window"), least)
        count = copies = 0
        for example in behind:
            group, cosine = next(found) if example.text.strip() else (None, None)
            count, copies = count + 1, copies + (cosine is not None)
            if not drop:
                yield (
                    example.cells,
                    {"group": group, "duplicate": cosine is not None, "similarity": cosine},
                    table.headers,
                )
            elif cosine is None:
                yield example.cells, {}, ()
        next(found, None)  # so that it reports on the long texts
        log.info(f"{copies:,} of {count:,} rows repeat an earlier one, with a cosine of {least:g} or more")

    return delivered(beside(rows()), out, overwrite)


def _unrelated_vectors(model: Model) -> Floats:
    checkpoint, engine = model.checkpoint, model.runner.engine
    texts = [str(one)[:_UNRELATED_CHARACTERS] for one in builtin_texts()[0][:_UNRELATED_TEXTS]]

    def embedded() -> bytes:
        with messages.silenced(True):
            return model.embed(texts, normalize=True).tobytes()

    network = checkpoint.digest, checkpoint.config, checkpoint.sentences, checkpoint.settings
    key = "vectors", checkpoint.tokenizer.whole(texts), network, engine.isa, engine.precision, model.device
    return cache.remember(key, embedded, checkpoint.files.check).view("f4").reshape(len(texts), -1)


def _require_faiss(purpose: str) -> None:
    for module in ("faiss", "filelock"):
        require(module, extra="search", purpose=purpose)
