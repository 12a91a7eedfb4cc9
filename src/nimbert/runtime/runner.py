"""Running any of a checkpoint's tasks on a stream of texts, on the CPU engine or on torch."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import tee
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from nimbert.backends.cpu.threads import available
from nimbert.backends.ops import Floats
from nimbert.errors import NimbertError, check_choice, whole_number
from nimbert.generation.settings import Decoding
from nimbert.runtime.engine import Engine
from nimbert.runtime.inputs import Input, slabs
from nimbert.tasks.answer import Extract
from nimbert.tasks.catalogue import own_task, task_of
from nimbert.tasks.classify import Classify
from nimbert.tasks.embed import Embed
from nimbert.tasks.fill import MOST_CANDIDATES, Fill
from nimbert.tasks.multilabel import Multilabel
from nimbert.tasks.task import Detail, Outputs, Task
from nimbert.tasks.write import Continue, Rewrite, Writing
from nimbert.tasks.zero_shot import zero_shot
from nimbert.text.batch import Encoded, runs
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text, with_prompt
from nimbert.text.windows import Long, describe_long

if TYPE_CHECKING:
    from nimbert.runtime.on_torch import OnTorch
    from nimbert.runtime.writer import Writer

log = logging.getLogger("nimbert")
Run = Callable[[Iterable[Encoded]], Iterator[Floats]]


class Runner:
    def __init__(self, engine: Engine, asked_task: str | None, *, device: str, bf16: bool) -> None:
        self.engine, self.checkpoint, self.bf16 = engine, engine.checkpoint, bf16
        self.warns_of_long = True
        self.default = asked_task or own_task(self.checkpoint)
        self._device, self._tasks = device, dict[str, Task]()
        # An encoder that never learnt to embed is more likely a model that was meant to be fine-tuned.
        self._headless = self.default == Embed.name and not (asked_task or self.checkpoint.sentences.declared)
        self._tokenizer_threads = engine.threads if engine.threads < available() else None
        if asked_task or self.default == Classify.name:  # a model with a broken head may still embed
            engine.load_head(self.task())

    def task(
        self, name: str | None = None, labels: Sequence[str] | None = None, template: str | None = None
    ) -> Task:
        if labels is not None:
            check_choice("with labels, task", name or Classify.name, [Classify.name, Multilabel.name])
            names = labels.split(",") if isinstance(labels, str) else list(labels)
            several = (name or self.default) == Multilabel.name
            return zero_shot(Classify.of(self.checkpoint), names, template, several=several)
        if template is not None:
            raise NimbertError("a template needs labels to put in it")
        if name is None and self._headless:
            raise NimbertError(
                f"{self.checkpoint.name} has no head to predict with; finetune can give it one"
            )
        if (name := name or self.default) not in self._tasks:
            self._tasks[name] = task_of(self.checkpoint, name)
        return self._tasks[name]

    def takes_pairs(self, task: Task) -> bool | None:
        """None if either will do, or if a model from elsewhere does not say."""
        if task.pairs is None and not isinstance(task, Embed):
            return self.checkpoint.settings.get("pairs")
        return task.pairs

    def detail(self, task: Task, all_scores: bool = False, top_k: int | None = None) -> Detail:
        if all_scores and not isinstance(task, Classify | Multilabel):
            raise NimbertError(f"all_scores is for a task with labels, not for {task.name}")
        if top_k is not None and not isinstance(task, Extract | Fill):
            raise NimbertError(f"top_k is for answer and fill, not for {task.name}")
        if top_k is not None and whole_number("top_k", top_k) > MOST_CANDIDATES:
            raise NimbertError(f"top_k can be at most {MOST_CANDIDATES}")
        unsure = self.checkpoint.settings.get("unsure", {}) if task.core is task else {}
        return Detail(
            bool(all_scores), top_k, unsure.get("below"), Decoding() if isinstance(task, Writing) else None
        )

    def reading(self, task: Task, long: Long | None) -> Reading:
        chosen: Long = long or self.checkpoint.settings.get("long", "window")
        check_choice("long", chosen, get_args(Long))
        return Reading(
            self.checkpoint.tokenizer, task.limit(self.checkpoint), chosen, self._tokenizer_threads
        )

    def results(
        self, task: Task, texts: Iterable[Input], detail: Detail, long: Long | None = None
    ) -> Iterator[Any]:
        if detail.decoding is not None:
            return self.writer(detail.decoding, long).write(texts)
        return (
            result for outputs in self.outputs(task, texts, long) for result in task.decode(outputs, detail)
        )

    def vectors(self, task: Embed, texts: Iterable[Text], long: Long | None) -> Iterator[Floats]:
        """Arrays that each hold a slab's vectors, or one text's tokens."""
        if task.pooling != "tokens":
            yield from (outputs.values for outputs in self.outputs(task, texts, long, task.encode_whole))
            return
        # Each token has one vector, so the prompt is not repeated in later windows.
        prompted = (with_prompt(task.prompt, text) for slab in slabs(texts, pairs=None) for text in slab)
        for outputs in self.outputs(task, prompted, long, Reading.encode):
            each = self.checkpoint.tokenizer.rows_of_each(
                outputs.texts, outputs.encoded, task.limit(self.checkpoint)
            )
            yield from (outputs.values[rows] for rows in each)

    def problem(self, task: Task, detail: Detail, long: Long | None) -> Callable[[Text], str | None]:
        """What says why `results` would refuse a text."""
        return task.problem if detail.decoding is None else self.writer(detail.decoding, long).problem

    @property
    def writing(self) -> Writing:
        if not self.checkpoint.config.writes:
            advice = "" if self.checkpoint.config.needs_torch else "; finetune --task seq2seq can teach it to"
            raise NimbertError(f"{self.checkpoint.name} does not write text{advice}")
        task = self.task(Continue.name if self.checkpoint.config.causal else Rewrite.name)
        assert isinstance(task, Writing)
        return task

    def writer(self, decoding: Decoding, long: Long | None) -> Writer:
        """It runs on the CPU, whatever the device."""
        from nimbert.runtime.writer import Writer

        decoder, reading = partial(self.engine.decoder, self.writing), self.reading(self.writing, long)
        return Writer(self.checkpoint, decoder, decoding, reading.long, self.engine.threads)

    def outputs(
        self,
        task: Task,
        texts: Iterable[Input],
        long: Long | None = None,
        encode: Callable[[Reading, Sequence[Text]], Encoded] | None = None,
        threads: int | None = None,
    ) -> Iterator[Outputs]:
        """A slab of texts at a time. `encode` and `threads` take the place of the usual ones."""
        checkpoint, reading, too_long = self.checkpoint, self.reading(task, long), 0
        share = self.engine.threads / task.inputs_per_text
        ahead, behind = tee(
            (slab, (encode or task.encode)(reading, slab))
            for slab in slabs(
                texts,
                pairs=isinstance(task, Rewrite) or self.takes_pairs(task),
                threads=share,
                problem=task.problem,
            )
        )
        results = self.network(task, (encoded for _, encoded in ahead), threads)
        for values, (slab, encoded) in zip(results, behind, strict=True):
            checkpoint.files.check()
            if not np.isfinite(values).all():
                raise NimbertError(
                    f"{checkpoint.name} gives results that are not finite: its weights are broken"
                )
            too_long += encoded.long
            yield Outputs(slab, encoded, task.finish(values))
        if too_long and self.warns_of_long:
            log.warning(describe_long(too_long, reading.limit, reading.long))

    def network(self, task: Task, encoded: Iterable[Encoded], threads: int | None = None) -> Iterator[Floats]:
        """The head's outputs for each slab."""
        if self._device == "cuda" or self.checkpoint.config.needs_torch:
            self.engine.load_head(task.core)
            run: Run = partial(self._on_torch.outputs, task.core)
        else:
            run = partial(self.engine.pipeline(task.core).outputs, threads=threads or self.engine.threads)
        return _in_parts(run, encoded, task.tokens_at_once) if task.per_token else run(encoded)

    @cached_property
    def _on_torch(self) -> OnTorch:
        from nimbert.runtime.on_torch import OnTorch

        self.checkpoint.files.check()
        return OnTorch(self.checkpoint.config, self.engine.weights, bf16=self.bf16, device=self._device)


def _in_parts(run: Run, encoded: Iterable[Encoded], most_tokens: int) -> Iterator[Floats]:
    """A few windows at a time, so that the vectors of a whole document are never held."""

    def parts() -> Iterator[tuple[Encoded, bool]]:
        for slab in encoded:
            windows = slab.by_window()
            for part in runs(windows.token_counts, most_tokens):
                yield windows.take(part), part[-1] == len(windows) - 1

    ahead, behind = tee(parts())
    gathered = []
    for outputs, (_, last) in zip(run(part for part, _ in ahead), behind, strict=True):
        gathered.append(outputs)
        if last:
            yield np.concatenate(gathered)
            gathered = []
