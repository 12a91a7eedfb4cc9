"""The two classes by which programs use sentence-transformers, so that they need change only the import.

As there, long texts are cut short. An option that could change a result is followed or refused.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from nimbert.api.loading import load
from nimbert.backends.ops import Floats
from nimbert.checkpoints.folders import Name
from nimbert.checkpoints.prompts import stated_prompts
from nimbert.errors import NimbertError, check_choice, require, whole_number
from nimbert.runtime.calibration import Precision
from nimbert.runtime.devices import Device
from nimbert.runtime.inputs import each_of
from nimbert.runtime.model import Model
from nimbert.tasks.embed import Embed, stacked, unit_length
from nimbert.tasks.shared import sigmoid, softmax
from nimbert.tasks.task import Task
from nimbert.text.tokenizer import Text

_WITHOUT_EFFECT = (
    "batch_size",
    "show_progress_bar",
    "chunk_size",
    "device",
    "convert_to_numpy",
    "backend",
    "cache_folder",
    "trust_remote_code",
)
_PLAIN_ENCODER = re.compile(
    r"(distil|xlm-)?(bert|roberta)-(base|large)(-multilingual|-german)?(-(un)?cased|-chinese)?"
)
_USUAL = {"output_value": "sentence_embedding", "precision": "float32"}


class SentenceTransformer:
    def __init__(
        self,
        model_name_or_path: Name,
        *,
        device: str | None = None,
        prompts: Mapping[str, str] | None = None,
        default_prompt_name: str | None = None,
        truncate_dim: int | None = None,
        precision: Precision = "auto",
        threads: int | None = None,
        **others: Any,
    ) -> None:
        _refuse(others)
        name = _full_name(model_name_or_path, "sentence-transformers")
        self.model = _load(name, Embed.name, precision, threads, device)
        checkpoint = self.model.checkpoint
        own = checkpoint.sentences.general
        self.prompts = {"query": "", "document": "", **stated_prompts(checkpoint), **(prompts or {})}
        self.default_prompt_name = default_prompt_name or own.get("default_prompt_name")
        self.truncate_dim = truncate_dim or own.get("truncate_dim")
        self.max_seq_length = checkpoint.max_embedded_tokens
        self.similarity_fn_name = own.get("similarity_fn_name") or "cosine"

    def get_embedding_dimension(self) -> int:
        return self._task(False, None).width(self.model.checkpoint.config)

    get_sentence_embedding_dimension = get_embedding_dimension

    def encode(
        self,
        inputs: Iterable[str] | None = None,
        prompt_name: str | None = None,
        prompt: str | None = None,
        *,
        sentences: Iterable[str] | None = None,  # its older name
        normalize_embeddings: bool = False,
        truncate_dim: int | None = None,
        convert_to_tensor: bool = False,
        **others: Any,
    ) -> Any:
        _refuse(others)
        if prompt is None and (name := prompt_name or self.default_prompt_name):
            check_choice("prompt_name", name, list(self.prompts))
            prompt = self.prompts[name]
        checkpoint, texts = self.model.checkpoint, cast(Any, sentences if inputs is None else inputs)
        task = self._task(normalize_embeddings, truncate_dim).with_prompt(prompt or "", checkpoint)
        limit, width = self.max_seq_length, task.width(checkpoint.config)
        vectors = _truncated(self.model, task, texts, limit, task.prompt, width)
        return _as_asked(vectors[0] if isinstance(texts, str) else vectors, convert_to_tensor)

    def encode_query(self, inputs: Any = None, prompt_name: str = "query", **options: Any) -> Any:
        return self.encode(inputs, prompt_name, **options)

    def encode_document(self, inputs: Any = None, prompt_name: str = "document", **options: Any) -> Any:
        return self.encode(inputs, prompt_name, **options)

    def similarity(self, first: Any, second: Any) -> Any:
        """Of each with each, as an array or, for tensors, a tensor."""
        a, b = self._comparable(first), self._comparable(second)
        return _as_asked(a @ b.T, hasattr(first, "numpy"))

    def similarity_pairwise(self, first: Any, second: Any) -> Any:
        return _as_asked((self._comparable(first) * self._comparable(second)).sum(1), hasattr(first, "numpy"))

    def _comparable(self, vectors: Any) -> Any:
        check_choice("similarity_fn_name", self.similarity_fn_name, ["cosine", "dot"])
        rows = np.atleast_2d(np.asarray(vectors, np.float32))
        return unit_length(rows) if self.similarity_fn_name == "cosine" else rows

    def _task(self, normalize: bool, dimensions: int | None) -> Embed:
        checkpoint = self.model.checkpoint
        whole = replace(Embed.of(checkpoint, prompt=""), dimensions=None).width(checkpoint.config)
        return Embed.of(
            checkpoint, None, normalize or None, "", min(whole, dimensions or self.truncate_dim or whole)
        )


class CrossEncoder:
    def __init__(
        self,
        model_name_or_path: Name,
        *,
        device: str | None = None,
        precision: Precision = "auto",
        threads: int | None = None,
        **others: Any,
    ) -> None:
        self.max_length: int | None = others.pop("max_length", None)
        _refuse(others)
        self.model = _load(_full_name(model_name_or_path, "cross-encoder"), None, precision, threads, device)
        checkpoint = self.model.checkpoint
        self.max_length = self.max_length or checkpoint.max_tokens
        if not checkpoint.architecture.endswith("ForSequenceClassification"):
            raise NimbertError(f"{checkpoint.name} is no cross-encoder, which scores a pair of texts")
        config = checkpoint.hub_config
        stated = (checkpoint.sentences.general, config.get("sentence_transformers", {}))
        names = [
            *(one.get("activation_fn") for one in stated),
            config.get("sbert_ce_default_activation_function"),
        ]
        self._activation = next(
            filter(None, names), "Sigmoid" if len(self.model.labels) == 1 else "Identity"
        ).rpartition(".")[2]
        check_choice(f"the activation of {checkpoint.name}", self._activation, ["Sigmoid", "Identity"])

    def predict(
        self,
        inputs: Sequence[Any] = (),
        *,
        apply_softmax: bool = False,
        convert_to_tensor: bool = False,
        **others: Any,
    ) -> Any:
        inputs = others.pop("sentences", inputs)  # its older name
        _refuse(others)
        given, model = list(each_of(inputs)), self.model  # a Series would go by its index
        single = bool(given) and isinstance(given[0], str)
        pairs: Any = [given] if single else (one.tolist() if hasattr(one, "tolist") else one for one in given)
        scores: Any = _truncated(model, model.runner.task(), pairs, self.max_length, "", len(model.labels))
        scores = sigmoid(scores) if self._activation == "Sigmoid" else scores
        scores = scores[:, 0] if scores.shape[1] == 1 else softmax(scores) if apply_softmax else scores
        return _as_asked(scores.astype(np.float32)[0 if single else slice(None)], convert_to_tensor)

    def rank(
        self,
        query: str,
        documents: Sequence[str],
        top_k: int | None = None,
        return_documents: bool = False,
        **others: Any,
    ) -> list[dict[str, Any]]:
        if len(self.model.labels) > 1:
            raise NimbertError("rank needs a model with one score for a pair: use predict")
        documents = list(each_of(documents))
        scores = self.predict([(query, document) for document in documents], **others).tolist()
        return [
            {"corpus_id": i, "score": scores[i]} | ({"text": documents[i]} if return_documents else {})
            for i in sorted(range(len(scores)), key=lambda i: -scores[i])[:top_k]
        ]


def _full_name(name: Name, owner: str) -> Name:
    """As in "all-MiniLM-L6-v2"."""
    bare = isinstance(name, str) and "/" not in name and not _PLAIN_ENCODER.fullmatch(name)
    return f"{owner}/{name}" if bare and not Path(name).exists() else name


def _load(
    name: Name, task: str | None, precision: Precision, threads: int | None, device: str | None
) -> Model:
    model = load(
        name,
        task=task,
        precision=precision,
        threads=threads,
        device=cast(Device, str(device or "auto").removesuffix(":0")),
    )
    model.runner.warns_of_long = False  # a service would repeat it at every call
    return model


def _truncated(
    model: Model, task: Task, texts: Iterable[Text], limit: Any, prompt: str, width: int
) -> Floats:
    limit = min(whole_number("the length limit", limit, least=8), model.checkpoint.config.max_tokens)
    outputs = model.runner.outputs(
        task,
        texts,
        "truncate",
        lambda reading, slab: replace(reading, limit=limit, prompt=prompt).encode(slab),
    )
    return stacked([slab.values for slab in outputs], width)


def _refuse(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in _WITHOUT_EFFECT and (value != _USUAL[name] if name in _USUAL else value):
            raise NimbertError(f"{name}={value!r:.60} is not supported")


def _as_asked(array: Any, tensor: bool) -> Any:
    if not tensor:
        return array
    require("torch", extra="train", purpose="convert_to_tensor")
    import torch

    return torch.as_tensor(array)
