"""The model that users hold."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, tee
from math import prod
from typing import TYPE_CHECKING, Any, Literal, get_args, overload

import numpy as np

from nimbert.backends.cpu.threads import available, thread_count
from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import read_checkpoint
from nimbert.errors import NimbertError, check_choice, require, whole_number
from nimbert.models.encoder import attention_taps, encoder_shapes, hidden_state_taps
from nimbert.runtime.batches import Run, in_parts
from nimbert.runtime.calibration import Check, Precision
from nimbert.runtime.devices import Device, choose_device
from nimbert.runtime.engine import Engine
from nimbert.runtime.inputs import Input, is_question, slabs
from nimbert.tasks.answer import Extract
from nimbert.tasks.catalogue import own_task, task_of
from nimbert.tasks.classify import Classify
from nimbert.tasks.embed import Embed, Pooling
from nimbert.tasks.fill import MOST_CANDIDATES, Fill
from nimbert.tasks.multilabel import Multilabel
from nimbert.tasks.shared import Pooled
from nimbert.tasks.task import Detail, Outputs, Task
from nimbert.tasks.zero_shot import zero_shot
from nimbert.text.batch import Encoded
from nimbert.text.reading import Reading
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
class Ranked:
    index: int  # among the documents given
    score: float
    text: str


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
        self,
        name: str,
        *,
        task: str | None = None,
        precision: Precision = "auto",
        threads: int | None = None,
        device: Device = "auto",
    ) -> None:
        check_choice("precision", precision, get_args(Precision))
        self._options: dict[str, Any] = {
            "task": task,
            "precision": precision,
            "threads": threads,
            "device": device,
        }
        self.device = choose_device(device, precision)
        self.checkpoint = checkpoint = read_checkpoint(name)
        self.task = task or own_task(checkpoint)
        self._engine = Engine(checkpoint, precision, thread_count(threads))
        self._tokenizer_threads = self._engine.threads if self._engine.threads < available() else None
        self._tasks: dict[str, Task] = {}
        if self.task != Embed.name:
            self._engine.load_head(self.task_for())

    def __repr__(self) -> str:
        return f"<nimbert.Model {self.checkpoint.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.checkpoint.address, self._options, self.checkpoint.digest)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the head's outputs."""
        return () if self.task == Embed.name else self.task_for().classes

    @property
    def reads_pairs(self) -> bool | None:
        """None for a model from elsewhere, which does not say."""
        return self.checkpoint.settings.get("pairs")

    @property
    def unsure_below(self) -> float | None:
        """The threshold that `min_precision` saved."""
        return self.checkpoint.settings.get("unsure", {}).get("below")  # type: ignore[no-any-return]

    def predict(
        self,
        texts: Input | Iterable[Input],
        *,
        task: str | None = None,
        labels: Sequence[str] | None = None,
        template: str | None = None,
        all_scores: bool = False,
        top_k: int | None = None,
        long: Long | None = None,
    ) -> Any:
        """A list with a result for each text or pair, or the result for the one string or question given.

        With `labels`, an inference model chooses among those.
        """
        single = isinstance(texts, str) or is_question(texts)
        many: Any = [texts] if single else texts
        results = list(
            self.predict_stream(
                many,
                task=task,
                labels=labels,
                template=template,
                all_scores=all_scores,
                top_k=top_k,
                long=long,
            )
        )
        return results[0] if single else results

    def predict_stream(
        self,
        texts: Iterable[Input],
        *,
        task: str | None = None,
        labels: Sequence[str] | None = None,
        template: str | None = None,
        all_scores: bool = False,
        top_k: int | None = None,
        long: Long | None = None,
    ) -> Iterator[Any]:
        """`predict`, reading only a few thousand texts ahead."""
        chosen = self.task_for(task, labels, template)
        return self.results(chosen, texts, self.detail(chosen, all_scores, top_k), long)

    def rerank(
        self, query: str, documents: Iterable[str], *, top_k: int | None = None, long: Long | None = None
    ) -> list[Ranked]:
        """The documents by a cross-encoder's logit, highest first. Of two labels, by the second's lead."""
        task = self.task_for(self.task)
        if not isinstance(task, Pooled) or len(task.labels) > 2 or self.pairs_for(task) is False:
            raise NimbertError(f"{self.checkpoint.name} is no cross-encoder, which scores a pair of texts")
        texts = [documents] if isinstance(documents, str) else list(documents)
        scores = [
            row[-1] - sum(row[:-1])
            for outputs in self._run(task, ((query, text) for text in texts), long, pairs=True)
            for row in outputs.values.tolist()
        ]
        ranked = sorted(map(Ranked, count(), scores, texts), key=lambda one: -one.score)
        return ranked if top_k is None else ranked[: whole_number("top_k", top_k)]

    def task_for(
        self, name: str | None = None, labels: Sequence[str] | None = None, template: str | None = None
    ) -> Task:
        if labels is not None:
            check_choice("with labels, task", name or Classify.name, [Classify.name, Multilabel.name])
            names = labels.split(",") if isinstance(labels, str) else labels
            return zero_shot(Classify.of(self.checkpoint), names, template, several=name == Multilabel.name)
        if template is not None:
            raise NimbertError("a template needs labels to put in it")
        named = name or self._options["task"] or self.checkpoint.sentences.declared
        if self.task == Embed.name and not named:
            raise NimbertError(
                f"{self.checkpoint.name} has no head to predict with; finetune can give it one"
            )
        if (name := name or self.task) not in self._tasks:
            self._tasks[name] = task_of(self.checkpoint, name)
        return self._tasks[name]

    def pairs_for(self, task: Task) -> bool | None:
        return self.reads_pairs if task.pairs is None and not isinstance(task, Embed) else task.pairs

    def detail(self, task: Task, all_scores: bool = False, top_k: int | None = None) -> Detail:
        if all_scores and not isinstance(task, Classify | Multilabel):
            raise NimbertError(f"all_scores is for a task with labels, not for {task.name}")
        if top_k is not None and not isinstance(task, Extract | Fill):
            raise NimbertError(f"top_k is for answer and fill, not for {task.name}")
        if top_k is not None and whole_number("top_k", top_k) > MOST_CANDIDATES:
            raise NimbertError(f"top_k can be at most {MOST_CANDIDATES}")
        return Detail(bool(all_scores), top_k, self.unsure_below if task.core is task else None)

    def results(
        self, task: Task, texts: Iterable[Input], detail: Detail, long: Long | None = None
    ) -> Iterator[Any]:
        for outputs in self._run(task, texts, long, self.pairs_for(task)):
            yield from task.decode(outputs, detail)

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
        task = Embed.of(self.checkpoint, pooling, normalize)
        for outputs in self._run(task, texts, long, pairs=None, encode=Reading.encode):
            if task.pooling != "tokens":
                yield outputs.values
                continue
            each = self.checkpoint.tokenizer.rows_of_each(
                outputs.texts, outputs.encoded, task.limit(self.checkpoint)
            )
            yield from (outputs.values[rows] for rows in each)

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
        task, engine, checkpoint = self.task_for(self.task), self._engine, self.checkpoint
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
            parameters=sum(
                map(prod, (encoder_shapes(checkpoint.config) | task.head_shapes(checkpoint.config)).values())
            ),
            max_tokens=task.limit(checkpoint),
            task=task.name,
            labels=task.classes,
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
        logits = (
            Classify.of(checkpoint)
            if self.task == Classify.name and (pooling, normalize) == (None, None)
            else None
        )
        task = logits or Embed.of(checkpoint, pooling, normalize)
        return Module(checkpoint, task, task.limit(checkpoint), self._reading(long))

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

    def _run(
        self,
        task: Task,
        texts: Iterable[Input],
        long: Long | None,
        pairs: bool | None,
        encode: Callable[[Reading, Sequence[Text]], Encoded] | None = None,
    ) -> Iterator[Outputs]:
        checkpoint, threads, too_long = self.checkpoint, self._engine.threads, 0
        reading = Reading(
            checkpoint.tokenizer, task.limit(checkpoint), self._reading(long), self._tokenizer_threads
        )
        ahead, behind = tee(
            (slab, (encode or task.encode)(reading, slab))
            for slab in slabs(
                texts, pairs=pairs, threads=threads / task.inputs_per_text, problem=task.problem
            )
        )
        if self.device == "cuda":
            self._engine.load_head(task.core)
            run: Run = partial(self._gpu.outputs, task.core)
        else:
            run = partial(self._engine.pipeline(task.core).outputs, threads=threads)
        results = in_parts(run, task, (encoded for _, encoded in ahead))
        for values, (slab, encoded) in zip(results, behind, strict=True):
            checkpoint.files.check()
            if not np.isfinite(values).all():
                raise NimbertError(
                    f"{checkpoint.name} gives results that are not finite: its weights are broken"
                )
            too_long += encoded.long
            yield Outputs(slab, encoded, values)
        if too_long:
            log.warning(describe_long(too_long, reading.limit, reading.long))


def _reopen(address: str, options: dict[str, Any], digest: str) -> Model:
    model = Model(address, **options)
    if model.checkpoint.digest != digest:
        raise NimbertError(f"{address} has other weights than when this model was pickled")
    return model
