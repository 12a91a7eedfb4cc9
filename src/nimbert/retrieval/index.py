"""Searching the rows of an index, and adding to them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import overload

from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.checkpoints.prompts import prompt_text
from nimbert.data import Columns, Example, Examples, Source, read_examples
from nimbert.errors import NimbertError, whole_number
from nimbert.retrieval import neighbours, store
from nimbert.retrieval.passages import MOST_TOKENS, passages
from nimbert.retrieval.ranking import Hit, best_rows
from nimbert.retrieval.store import Manifest, Slab, Store
from nimbert.runtime.inputs import slabs
from nimbert.runtime.model import Model
from nimbert.tasks.embed import Embed, stacked

log = logging.getLogger("nimbert")
RERANKED = 50  # rows, or as many as are asked for
_PROBE = "Where's the Café? 42 WINGS, 我的手机"  # stored indexes hold its tokens, so it must not change


class Index:
    """Made by `nimbert.index` or `nimbert.load_index`. It may be shared between threads."""

    def __init__(self, folder: Path, model: Model) -> None:
        self.folder, self.model, self._store = folder, model, Store(folder)
        check_model(folder, self._store.manifest, model)

    def __len__(self) -> int:
        return self._store.manifest.rows

    def __repr__(self) -> str:
        return f"<nimbert.Index {self.folder}: {len(self):,} rows>"

    def add(self, data: Source, *, text: Sequence[str] | str = (), sheet: str | None = None) -> None:
        """Save more rows: all of them or, if that fails, none."""
        with store.locked(self.folder):
            before = Manifest.read(self.folder)
            check_model(self.folder, before, self.model)
            asked = Columns((text,) if isinstance(text, str) else tuple(text))
            own = Columns(tuple(before.text))
            table = read_examples(
                data, asked, labelled=False, remembered=own, pairs=False, sheet=sheet, task=Embed.name
            )
            fill(self.folder, before, self.model, table)
            self._store = Store(self.folder)

    @overload
    def search(self, queries: str, *, top_k: int = ..., rerank: Model | None = ...) -> list[Hit]: ...  # type: ignore[overload-overlap]
    @overload
    def search(
        self, queries: Iterable[str], *, top_k: int = ..., rerank: Model | None = ...
    ) -> list[list[Hit]]: ...
    def search(
        self, queries: Iterable[str], *, top_k: int = 10, rerank: Model | None = None
    ) -> list[Hit] | list[list[Hit]]:
        """The best rows for a query, or a list of them for each. `rerank` is a cross-encoder."""
        if not isinstance(rerank, Model | None):
            raise NimbertError("rerank must be a model from nimbert.load")
        top_k, held, found = whole_number("top_k", top_k), self._store, []
        task = _task(self.model, held.manifest, held.manifest.query_prompt)
        for slab in slabs([queries] if isinstance(queries, str) else queries, pairs=False, problem=_blank):
            vectors = stacked(list(self.model.runner.vectors(task, slab, "window")), held.manifest.dimensions)
            neighbours.use_threads(min(self.model.runner.engine.threads, len(slab)))
            hits = best_rows(held, vectors, max(top_k, RERANKED) if rerank else top_k)
            for query, own in zip(map(str, slab), hits, strict=True):
                ranks = rerank and rerank.rerank(query, [hit.passage for hit in own], top_k=top_k)
                found.append([replace(own[one.index], score=one.score) for one in ranks] if ranks else own)
        return found[0] if isinstance(queries, str) else found


def new_manifest(
    model: Model,
    table: Examples,
    kind: neighbours.Kind,
    prompts: tuple[str | None, str | None],
    dimensions: int | None,
) -> Manifest:
    """`prompts` are a query's and a document's, if not the model's own."""
    checkpoint = model.checkpoint
    task = Embed.of(checkpoint, dimensions=dimensions)
    for_query, for_document = (
        prompt_text(checkpoint, role if given is None else given)
        for role, given in zip(("query", "document"), prompts, strict=True)
    )
    if prompts == (None, None) and not (for_query or for_document):
        for_query = for_document = task.prompt
    cosine = checkpoint.sentences.general.get("similarity_fn_name") != "dot"
    return Manifest(
        *(checkpoint.address, checkpoint.digest, _reading(checkpoint), for_query, for_document),
        *(task.width(checkpoint.config), cosine, kind, list(table.columns.text)),
    )


def check_model(folder: Path, manifest: Manifest, model: Model) -> None:
    checkpoint = model.checkpoint
    if (checkpoint.digest, _reading(checkpoint)) != (manifest.weights, manifest.reading):
        other = (
            "it has changed since"
            if checkpoint.address == manifest.model
            else f"{checkpoint.name} is another"
        )
        raise NimbertError(
            f"{folder} was made with the model {manifest.model}, and {other}: index the rows again"
        )


def fill(folder: Path, before: Manifest, model: Model, table: Examples) -> None:
    task, tokenizer = _task(model, before, before.document_prompt), model.checkpoint.tokenizer
    limit, threads = min(task.limit(model.checkpoint), MOST_TOKENS), model.runner.engine.threads
    room = max(limit // 2, limit - tokenizer.single.size - tokenizer.count(task.prompt))

    def embedded() -> Iterator[Slab]:
        ahead, behind = tee(table)
        for slab in slabs((example.text for example in ahead), pairs=False, threads=4 * threads):
            rows: list[Example] = [next(behind) for _ in slab]
            places = passages(tokenizer, [row.text for row in rows], room)
            pieces = (row.text[a:b] for row, own in zip(rows, places, strict=True) for a, b in own)
            yield Slab(
                rows, places, stacked(list(model.runner.vectors(task, pieces, "window")), before.dimensions)
            )

    neighbours.use_threads(threads)
    after = store.append(folder, before, embedded())
    log.info(f"Indexed {after.rows - before.rows:,} rows as {after.passages - before.passages:,} passages")


def _task(model: Model, manifest: Manifest, prompt: str) -> Embed:
    task = Embed.of(
        model.checkpoint, normalize=manifest.cosine or None, prompt="", dimensions=manifest.dimensions
    )
    return task.with_prompt(prompt, model.checkpoint)


def _blank(query: object) -> str | None:
    return None if str(query).strip() else "the query is empty"


def _reading(checkpoint: Checkpoint) -> str:
    own, (ids,) = checkpoint.sentences, checkpoint.tokenizer.whole([_PROBE])
    return " ".join(map(str, (own.pooling, own.normalize, *(layer.activation for layer in own.dense), *ids)))
