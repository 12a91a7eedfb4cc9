"""The model that users hold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from math import prod
from typing import TYPE_CHECKING, Any, Literal, Unpack, get_args, overload

import numpy as np

from nimbert.backends.cpu.threads import thread_count
from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import read_checkpoint
from nimbert.errors import NimbertError, check_choice, require, whole_number
from nimbert.generation.settings import Decoding
from nimbert.generation.text import Generated
from nimbert.models.bodies import body_shapes
from nimbert.models.transformer import attention_taps, hidden_state_taps
from nimbert.runtime.calibration import Check, Precision
from nimbert.runtime.devices import Device, choose_device
from nimbert.runtime.engine import Engine
from nimbert.runtime.explaining import Explanation, Occlusion
from nimbert.runtime.inputs import Input, each_of, is_question, slabs
from nimbert.runtime.runner import Runner
from nimbert.tasks.classify import Classify
from nimbert.tasks.embed import Embed, Pooling, stacked
from nimbert.tasks.shared import Pooled
from nimbert.tasks.write import Writing
from nimbert.text.tokenizer import Text
from nimbert.text.windows import Long

if TYPE_CHECKING:
    from nimbert.runtime.module import Module

_MOST_INSPECTED = 2048  # tokens; the maps grow with their square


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
        plain_tokenizer: bool = False,
    ) -> None:
        check_choice("precision", precision, get_args(Precision))
        self._options: dict[str, Any] = {
            "task": task,
            "precision": precision,
            "threads": threads,
            "device": device,
            "plain_tokenizer": plain_tokenizer,
        }
        self.device = choose_device(device, precision)
        self.checkpoint = checkpoint = read_checkpoint(name, plain_tokenizer=plain_tokenizer)
        engine, on_gpu = Engine(checkpoint, precision, thread_count(threads)), self.device == "cuda"
        self.runner = Runner(engine, task, device=self.device, bf16=on_gpu and precision == "auto")
        self.task = self.runner.default

    def __repr__(self) -> str:
        return f"<nimbert.Model {self.checkpoint.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.checkpoint.address, self._options, self.checkpoint.digest)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the head's outputs."""
        return () if self.task == Embed.name else self.runner.task().classes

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
        results = list(
            self.predict_stream(
                each_of(texts),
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
        chosen = self.runner.task(task, labels, template)
        return self.runner.results(chosen, texts, self.runner.detail(chosen, all_scores, top_k), long)

    @overload
    def generate(  # type: ignore[overload-overlap]
        self, prompts: str, *, long: Long | None = ..., **options: Unpack[Decoding]
    ) -> Generated: ...
    @overload
    def generate(
        self, prompts: Iterable[str], *, long: Long | None = ..., **options: Unpack[Decoding]
    ) -> list[Generated]: ...
    def generate(
        self, prompts: Iterable[str], *, long: Long | None = None, **options: Unpack[Decoding]
    ) -> Generated | list[Generated]:
        """What follows each prompt, or is written from each source. One string gives its own result alone.

        An option that is left out, or None, is as the checkpoint says.
        """
        results = list(self.runner.writer(options, long).write(prompts))
        return results[0] if isinstance(prompts, str) else results

    def stream(self, prompt: str, *, long: Long | None = None, **options: Unpack[Decoding]) -> Iterator[str]:
        """The text that `generate` gives, in pieces, each as soon as it is certain."""
        return self.runner.writer(options, long).stream(prompt)

    @property
    def reranks(self) -> bool:
        task = self.runner.task(self.task)
        return (
            isinstance(task, Pooled) and len(task.labels) <= 2 and self.runner.takes_pairs(task) is not False
        )

    def rerank(
        self, query: str, documents: Iterable[str], *, top_k: int | None = None, long: Long | None = None
    ) -> list[Ranked]:
        """The documents by a cross-encoder's logit, highest first. Of two labels, by the second's lead."""
        task = self.runner.task(self.task)
        if not self.reranks:
            raise NimbertError(f"{self.checkpoint.name} is no cross-encoder, which scores a pair of texts")
        texts = list(each_of(documents))
        scores = [
            relevance(row)
            for outputs in self.runner.outputs(task, ((query, text) for text in texts), long)
            for row in outputs.values.tolist()
        ]
        ranked = sorted(map(Ranked, count(), scores, texts), key=lambda one: -one.score)
        return ranked if top_k is None else ranked[: whole_number("top_k", top_k)]

    @overload
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Literal["tokens"],
        normalize: bool | None = ...,
        prompt: str | None = ...,
        dimensions: int | None = ...,
        long: Long | None = ...,
    ) -> list[Floats]: ...
    @overload
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Literal["mean", "cls", "max"] | None = ...,
        normalize: bool | None = ...,
        prompt: str | None = ...,
        dimensions: int | None = ...,
        long: Long | None = ...,
    ) -> Floats: ...
    def embed(
        self,
        texts: Iterable[Text],
        *,
        pooling: Pooling | None = None,
        normalize: bool | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        long: Long | None = None,
    ) -> Floats | list[Floats]:
        """A row for each text, or with `pooling="tokens"` a list with a (tokens, width) array for each.

        Pooling and normalising default to the model's own. One string gives its own result alone.
        `prompt` goes before each text: "query", "document", the name of another of the model's, or any text.
        """
        task = Embed.of(self.checkpoint, pooling, normalize, prompt, dimensions)
        parts = list(self.runner.vectors(task, texts, long))
        vectors = parts if pooling == "tokens" else stacked(parts, task.width(self.checkpoint.config))
        return vectors[0] if isinstance(texts, str) else vectors

    def embed_stream(
        self,
        texts: Iterable[Text],
        *,
        pooling: Pooling | None = None,
        normalize: bool | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        long: Long | None = None,
    ) -> Iterator[Floats]:
        """`embed`, as arrays that each hold a few thousand texts' vectors, or one text's tokens."""
        return self.runner.vectors(
            Embed.of(self.checkpoint, pooling, normalize, prompt, dimensions), texts, long
        )

    @property
    def dimensions(self) -> int:
        """Of its vectors."""
        return Embed.of(self.checkpoint).width(self.checkpoint.config)

    @property
    def width(self) -> int:
        return self.checkpoint.config.width

    def inspect(self, text: Text) -> Inspection:
        """The tokens, and every layer's hidden states and attention in fp32. The text must fit a window."""
        config, tokenizer = self.checkpoint.config, self.checkpoint.tokenizer
        if config.needs_torch:
            raise NimbertError("inspect is for the models that the engine runs, so not for XLNet or ELMo")
        limit = min(self.checkpoint.max_tokens, _MOST_INSPECTED)
        encoded = tokenizer.encode(next(slabs([text], pairs=None)), limit)
        if encoded.long:
            raise NimbertError(f"inspect shows one window, and this text has over {limit} tokens")
        states, attention, count = hidden_state_taps(config), attention_taps(config), encoded.windows.rows
        seen = self.runner.engine.tapped(encoded.windows, (*states, *attention))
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

    def explain(self, text: Text, *, label: str | None = None) -> Explanation:
        """How much each word adds to the result, or to `label`, and what the attention heads look at."""
        occlusion = Occlusion(self.runner, text, label)
        outputs = self.runner.outputs(occlusion.task, occlusion.variants) if occlusion.variants else ()
        return occlusion.explanation([row for slab in outputs for row in slab.values], self.inspect)

    def warm_up(self) -> None:
        """Calibrate, pack and compile now, so that the first call does not have to."""
        task = self.runner.task(self.task)
        if isinstance(task, Writing):
            self.generate("a", max_new_tokens=1)
        else:
            reading, paired = self.runner.reading(task, None), self.runner.takes_pairs(task)
            list(self.runner.network(task, [task.encode(reading, [("a", "a") if paired else "a"])]))

    def info(self) -> ModelInfo:
        """What the model is, and how int8 compares with fp32 on its own task."""
        task, engine, checkpoint = self.runner.task(self.task), self.runner.engine, self.checkpoint
        calibration = (
            None if engine.precision == "fp32" or self.device == "cuda" else engine.calibration(task)
        )
        check = calibration.checks[engine.precision] if calibration else None
        share = check.int8_share if check else 0
        on_cpu = "fp32" if share == 0 else "int8" if share == 1 else "int8 and fp32"
        return ModelInfo(
            model=checkpoint.name,
            family=checkpoint.hub_config["model_type"],
            layers=checkpoint.config.layers + checkpoint.config.decoder_layers,
            width=self.width,
            parameters=sum(
                map(prod, (body_shapes(checkpoint.config) | task.head_shapes(checkpoint.config)).values())
            ),
            max_tokens=task.limit(checkpoint),
            task=task.name,
            labels=task.classes,
            precision="bf16" if self.runner.bf16 else on_cpu,
            calibrated_on=calibration.source if calibration else None,
            check=check,
        )

    def to_torch(
        self, *, pooling: Pooling | None = None, normalize: bool | None = None, long: Long | None = None
    ) -> Module:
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
        return Module(checkpoint, task, task.limit(checkpoint), self.runner.reading(task, long).long)


def relevance(logits: Sequence[float]) -> float:
    return logits[-1] - sum(logits[:-1])


def _reopen(address: str, options: dict[str, Any], digest: str) -> Model:
    model = Model(address, **options)
    if model.checkpoint.digest != digest:
        raise NimbertError(f"{address} has other weights than when this model was pickled")
    return model
