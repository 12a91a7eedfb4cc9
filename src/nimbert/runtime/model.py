"""The model that users hold."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from typing import TYPE_CHECKING, Any, Literal, get_args, overload

import numpy as np

from nimbert.backends.cpu.threads import available, thread_count
from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import read_checkpoint
from nimbert.errors import NimbertError, check_choice, require
from nimbert.models.encoder import attention_taps, hidden_state_taps
from nimbert.runtime.calibration import Check, Precision
from nimbert.runtime.devices import Device, choose_device
from nimbert.runtime.engine import Engine
from nimbert.runtime.inputs import slabs
from nimbert.tasks.classify import Classify, Label
from nimbert.tasks.embed import Embed, Pooling
from nimbert.tasks.task import Task
from nimbert.text.batch import Encoded
from nimbert.text.tokenizer import Text
from nimbert.text.windows import Long, describe_long

if TYPE_CHECKING:
    from nimbert.runtime.gpu import Gpu
    from nimbert.runtime.module import Module

log = logging.getLogger("nimbert")


@dataclass(frozen=True, slots=True)
class Inspection:
    tokens: list[str]
    hidden_states: Floats  # (layers + 1, tokens, width), the embeddings first
    attention: Floats  # (layers, heads, queries, keys)


@dataclass(frozen=True, slots=True)
class ModelInfo:
    model: str
    family: str
    layers: int
    width: int
    parameters: int
    max_tokens: int
    task: str
    labels: tuple[str, ...]
    precision: str
    calibrated_on: str | None
    check: Check | None


class Model:
    """Made by `nimbert.load`. It may be shared between threads, forked and pickled."""

    def __init__(
        self, name: str, *, precision: Precision = "auto", threads: int | None = None, device: Device = "auto"
    ) -> None:
        check_choice("precision", precision, get_args(Precision))
        self._options: dict[str, Any] = {"precision": precision, "threads": threads, "device": device}
        self.device = choose_device(device, precision)
        self.checkpoint = checkpoint = read_checkpoint(name)
        self._classify = Classify.of(checkpoint)
        head = self._classify.head_shapes(checkpoint.config) if self._classify else {}
        self._engine = Engine(checkpoint, head, precision, thread_count(threads))
        self._tokenizer_threads = self._engine.threads if self._engine.threads < available() else None

    def __repr__(self) -> str:
        return f"<nimbert.Model {self.checkpoint.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.checkpoint.address, self._options, self.checkpoint.digest)

    @property
    def labels(self) -> tuple[str, ...]:
        return self._classifier().labels

    @property
    def reads_pairs(self) -> bool | None:
        """None for a model from elsewhere, which does not say."""
        return self.checkpoint.settings.get("pairs")

    @property
    def unsure_below(self) -> float | None:
        """The threshold that `min_precision` saved."""
        return self.checkpoint.settings.get("unsure", {}).get("below")  # type: ignore[no-any-return]

    @overload
    def predict(self, texts: str, *, all_scores: bool = ..., long: Long | None = ...) -> Label: ...  # type: ignore[overload-overlap]
    @overload
    def predict(
        self, texts: Iterable[Text], *, all_scores: bool = ..., long: Long | None = ...
    ) -> list[Label]: ...
    def predict(
        self, texts: str | Iterable[Text], *, all_scores: bool = False, long: Long | None = None
    ) -> Label | list[Label]:
        """A label for each text or pair, or for the one string given."""
        labels = list(
            self.predict_stream(
                [texts] if isinstance(texts, str) else texts, all_scores=all_scores, long=long
            )
        )
        return labels[0] if isinstance(texts, str) else labels

    def predict_stream(
        self, texts: Iterable[Text], *, all_scores: bool = False, long: Long | None = None
    ) -> Iterator[Label]:
        """`predict`, reading only a few thousand texts ahead."""
        task = self._classifier()
        for _, _, logits in self._run(task, texts, self.checkpoint.max_tokens, long, self.reads_pairs):
            yield from task.decode(logits, all_scores=all_scores, unsure_below=self.unsure_below or 0.0)

    @overload
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Literal["tokens"],
        normalize: bool | None = ...,
        long: Long | None = ...,
    ) -> list[Floats]: ...
    @overload
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Literal["mean", "cls", "max"] | None = ...,
        normalize: bool | None = ...,
        long: Long | None = ...,
    ) -> Floats: ...
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Pooling | None = None,
        normalize: bool | None = None,
        long: Long | None = None,
    ) -> Floats | list[Floats]:
        """A row for each text, or with `pooling="tokens"` a list with a (tokens, width) array for each.

        Pooling and normalising default to the model's own. One string gives its own result alone.
        """
        single, many = isinstance(texts, str), [texts] if isinstance(texts, str) else texts
        parts = list(self.embed_stream(many, pooling=pooling, normalize=normalize, long=long))
        if pooling == "tokens":
            return parts[0] if single else parts
        vectors = (
            parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, self.width), np.float32), *parts])
        )
        return vectors[0] if single else vectors

    def embed_stream(
        self,
        texts: Iterable[Text],
        *,
        pooling: Pooling | None = None,
        normalize: bool | None = None,
        long: Long | None = None,
    ) -> Iterator[Floats]:
        """`embed`, as arrays that each hold a few thousand texts' vectors, or one text's tokens."""
        task, limit = self._embedder(pooling, normalize), self.checkpoint.max_embedded_tokens
        for slab, encoded, vectors in self._run(task, texts, limit, long, pairs=None):
            if task.pooling != "tokens":
                yield vectors
                continue
            yield from (
                vectors[rows] for rows in self.checkpoint.tokenizer.rows_of_each(slab, encoded, limit)
            )

    @property
    def width(self) -> int:
        return self.checkpoint.config.width

    def inspect(self, text: Text) -> Inspection:
        """The tokens, and every layer's hidden states and attention in fp32. The text must fit a window."""
        config, tokenizer = self.checkpoint.config, self.checkpoint.tokenizer
        encoded = tokenizer.encode(next(slabs([text], pairs=None)), self.checkpoint.max_tokens)
        if encoded.long:
            raise NimbertError(
                f"inspect shows one window, and this text has over {self.checkpoint.max_tokens} tokens"
            )
        states, attention, count = hidden_state_taps(config), attention_taps(config), encoded.windows.rows
        seen = self._engine.tapped(encoded.windows, (*states, *attention))
        return Inspection(
            tokens=[
                str(tokenizer.backend.id_to_token(token))
                for token in encoded.windows.arrays["tokens"].tolist()
            ],
            hidden_states=np.stack([seen[tap] for tap in states]),
            attention=np.stack(
                [
                    seen[tap].reshape(count, -1, config.heads)[:, :count].transpose(2, 0, 1)
                    for tap in attention
                ]
            ),
        )

    def info(self) -> ModelInfo:
        """What the model is, and how int8 compares with fp32 on its own task."""
        task, engine, checkpoint = self._classify or self._embedder(None, None), self._engine, self.checkpoint
        calibration = (
            None if engine.precision == "fp32" or self.device == "cuda" else engine.calibration(task)
        )
        check = calibration.checks[engine.precision] if calibration else None
        share = check.int8_share if check else 0
        on_cpu = "fp32" if share == 0 else "int8" if share == 1 else "int8 and fp32"
        return ModelInfo(
            model=checkpoint.name,
            family=checkpoint.hub_config["model_type"],
            layers=checkpoint.config.layers,
            width=self.width,
            parameters=sum(weight.size for weight in engine.weights.values()),
            max_tokens=checkpoint.max_tokens if self._classify else checkpoint.max_embedded_tokens,
            task=task.name,
            labels=self.labels if self._classify else (),
            precision="bf16" if self._in_bf16 else on_cpu,
            calibrated_on=calibration.source if calibration else None,
            check=check,
        )

    def to_torch(
        self, *, pooling: Pooling | None = None, normalize: bool | None = None, long: Long | None = None
    ) -> "Module":
        """A copy as a `torch.nn.Module` that takes texts. It gives logits or, with `pooling`, vectors."""
        require("torch", extra="train", purpose="to_torch")
        from nimbert.runtime.module import Module

        checkpoint = self.checkpoint
        checkpoint.files.check()
        if self._classify and pooling is None and normalize is None:
            return Module(checkpoint, self._classify, checkpoint.max_tokens, self._reading(long))
        task = self._embedder(pooling, normalize)
        return Module(checkpoint, task, checkpoint.max_embedded_tokens, self._reading(long))

    @property
    def _in_bf16(self) -> bool:
        return self.device == "cuda" and self._options["precision"] == "auto"

    @cached_property
    def _gpu(self) -> "Gpu":
        from nimbert.runtime.gpu import Gpu

        self.checkpoint.files.check()
        return Gpu(self.checkpoint.config, self._engine.weights, bf16=self._in_bf16)

    def _reading(self, long: Long | None) -> Long:
        reading: Long = long or self.checkpoint.settings.get("long", "window")
        check_choice("long", reading, get_args(Long))
        return reading

    def _classifier(self) -> Classify:
        if self._classify is None:
            raise NimbertError(
                f"{self.checkpoint.name} has no head that picks one label, the only kind that predict runs; "
                "finetune can give it one"
            )
        return self._classify

    def _embedder(self, pooling: Pooling | None, normalize: bool | None) -> Embed:
        own = self.checkpoint.sentences
        if own.unsupported:
            raise NimbertError(
                f"{self.checkpoint.name} has {' and '.join(own.unsupported)}, which nimbert cannot apply"
            )
        chosen: Any = pooling or own.pooling
        check_choice("pooling", chosen, get_args(Pooling))
        return Embed(chosen, own.normalize and chosen != "tokens" if normalize is None else normalize)

    def _run(
        self, task: Task, texts: Iterable[Text], limit: int, long: Long | None, pairs: bool | None
    ) -> Iterator[tuple[list[Text], Encoded, Floats]]:
        tokenizer, threads, too_long = self.checkpoint.tokenizer, self._engine.threads, 0
        reading = self._reading(long)
        ahead, behind = tee(
            (slab, tokenizer.encode(slab, limit, reading, self._tokenizer_threads))
            for slab in slabs(texts, pairs=pairs, threads=threads)
        )
        tokens = (encoded for _, encoded in ahead)
        if self.device == "cuda":
            results = self._gpu.outputs(task, tokens)
        else:
            results = self._engine.pipeline(task).outputs(tokens, threads)
        for outputs, (slab, encoded) in zip(results, behind, strict=True):
            self.checkpoint.files.check()
            if not np.isfinite(outputs).all():
                raise NimbertError(
                    f"{self.checkpoint.name} gives results that are not finite: its weights are broken"
                )
            too_long += encoded.long
            yield slab, encoded, outputs
        if too_long:
            log.warning(describe_long(too_long, limit, reading))


def _reopen(address: str, options: dict[str, Any], digest: str) -> Model:
    model = Model(address, **options)
    if model.checkpoint.digest != digest:
        raise NimbertError(f"{address} has other weights than when this model was pickled")
    return model
