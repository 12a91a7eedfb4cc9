"""One checkpoint on the CPU engine: a pipeline for each task, at the precision asked for."""

import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from nimbert import cache, messages
from nimbert.backends.cpu import isa
from nimbert.backends.cpu.graph import record
from nimbert.backends.cpu.packing import Conditioning, Packer
from nimbert.backends.cpu.program import Program
from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import SETTINGS_FILE, Checkpoint
from nimbert.errors import NimbertError, require
from nimbert.generation.settings import Decoding
from nimbert.memory import round_up
from nimbert.models.bodies import body_shapes, encode
from nimbert.models.transformer import next_token_logits
from nimbert.runtime.calibrate import Calibrator
from nimbert.runtime.calibration import ARITHMETIC_VERSION, NO_INT8, Calibration, Precision
from nimbert.runtime.pipeline import Pipeline
from nimbert.runtime.samples import builtin_texts
from nimbert.tasks.embed import Embed
from nimbert.tasks.task import Task
from nimbert.tasks.write import Rewrite, Writing
from nimbert.text.batch import Batch
from nimbert.text.reading import Reading
from nimbert.text.tokenizer import Text

if TYPE_CHECKING:  # only models that write pay for importing it
    from nimbert.backends.cpu.decoding.decoder import Decoder

log = logging.getLogger("nimbert")
_PROBE_CHARACTERS, _PROBE_TOKENS = 400, 24
_TAPPED_TOKENS = 512


class Engine:
    def __init__(self, checkpoint: Checkpoint, precision: Precision, threads: int) -> None:
        self.checkpoint, self.threads, self.isa = checkpoint, threads, isa.chosen()
        if (saved := checkpoint.settings.get("calibration")) and not saved.get("paired"):
            self.isa = self.isa.unpaired  # its check says nothing of the coarser weights
        if checkpoint.config.needs_torch:
            require("torch", extra="train", purpose=checkpoint.name)
            if precision == "int8":
                raise NimbertError(NO_INT8)
        exact = checkpoint.config.needs_torch or (precision == "auto" and not self.isa.int8_is_faster)
        self.precision = "fp32" if exact else precision
        self.weights = checkpoint.weights(body_shapes(checkpoint.config))
        self._heads: set[Task] = set()
        self._packer = Packer(self.weights, checkpoint.digest, self.isa, checkpoint.files.check)
        self._pipelines: dict[Task, Pipeline] = {}
        self._decoder: Decoder | None = None
        self._tapped: dict[object, Program] = {}

    def load_head(self, task: Task) -> None:
        if task not in self._heads:
            self.weights.update(self.checkpoint.weights(task.head_shapes(self.checkpoint.config)))
            self.weights.update(task.borrowed_weights(self.checkpoint))
            self._heads.add(task)

    def pipeline(self, task: Task) -> Pipeline:
        self.checkpoint.files.check()
        # Threads that race here build equal pipelines, and one is kept.
        if task not in self._pipelines:
            self.load_head(task)
            self._pipelines[task] = Pipeline(
                task, self.checkpoint.config, self._packer, self._int8_sites(task)
            )
            self.checkpoint.files.release_pages()
        return self._pipelines[task]

    def decoder(self, task: Writing) -> Decoder:
        self.checkpoint.files.check()
        if self._decoder is None:
            self.load_head(task)
            self._decoder = self._new_decoder(self._int8_sites(task))
            self.checkpoint.files.release_pages()
        return self._decoder

    def _new_decoder(self, int8: Mapping[str, Conditioning]) -> Decoder:
        from nimbert.backends.cpu.decoding.decoder import Decoder

        config = self.checkpoint.config
        graph = record(
            lambda ops: next_token_logits(ops, config, last_only=True),
            self.weights,
            config.max_tokens,
            cached=True,
        )
        return Decoder(graph, self._packer, int8)

    def _int8_sites(self, task: Task) -> Mapping[str, Conditioning]:
        return {} if self.precision == "fp32" else self.calibration(task).int8_sites(self.precision)

    def _probes(self, task: Task) -> list[list[Text]]:
        """Only the model itself knows what to make of a source, so the targets are drawn from it."""
        if not isinstance(task, Rewrite):
            return list(map(task.probes, builtin_texts()))
        from nimbert.runtime.writer import Writer

        self.load_head(task)
        exact, length = self._new_decoder({}), min(_PROBE_TOKENS, self.checkpoint.max_tokens)
        drawing = Decoding(max_new_tokens=length, min_new_tokens=length // 2, temperature=1, beams=1)
        writer = Writer(self.checkpoint, lambda: exact, drawing, "truncate", self.threads)
        with messages.silenced(True):
            sides = [[text[:_PROBE_CHARACTERS] for text in map(str, texts)] for texts in builtin_texts()]
            return [[(a, b.text) for a, b in zip(texts, writer.write(texts), strict=True)] for texts in sides]

    def calibration(self, task: Task) -> Calibration:
        """The one saved with the model, if it was made for just this, or else one on built-in texts."""
        checkpoint = self.checkpoint
        checkpoint.files.check()
        if isinstance(task, Embed) and task.pooling != "tokens":  # the check is by cosines
            task = replace(task, normalize=checkpoint.sentences.normalize)
        saved = checkpoint.settings.get("calibration", {})
        if saved.get("valid_for") == self._scope(task):
            return self._saved_calibration(task, saved)

        def on_builtin_texts() -> bytes:
            log.info("First use of this model: calibrating int8 and checking it against fp32")
            sample, held_out = self._probes(task)
            return json.dumps(self.calibrate(task, sample, held_out, "built-in").to_json()).encode()

        key = (
            "calibration",
            checkpoint.digest,
            checkpoint.config,
            checkpoint.tokenizer_settings,
            task,
            self.isa,
        )
        return Calibration.from_json(
            json.loads(cache.remember(key, on_builtin_texts, checkpoint.files.check).tobytes())
        )

    def _saved_calibration(self, task: Task, saved: dict[str, Any]) -> Calibration:
        """The kernels trust the lengths of its arrays."""
        self.load_head(task)
        with suppress(KeyError, TypeError, ValueError):
            found = Calibration.from_json(saved)
            if found.checks.keys() == {"auto", "int8"} and all(
                len(one.centre) == len(one.gain) == self.weights[f"{site}.weight"].shape[1]
                for site, one in found.conditioning.items()
            ):
                return found
        raise NimbertError(
            f"{self.checkpoint.name}: the calibration in {SETTINGS_FILE} is damaged: delete it there"
        )

    def to_save(self, task: Task, calibration: Calibration) -> dict[str, object]:
        return {"valid_for": self._scope(task), "paired": bool(self.isa.pair_dot), **calibration.to_json()}

    def _scope(self, task: Task) -> dict[str, object]:
        """What a saved check speaks for."""
        return {
            "task": repr(task) if isinstance(task, Embed) else task.name,  # each pooling is checked apart
            "weights": self.checkpoint.digest,
            "arithmetic": ARITHMETIC_VERSION,
            "integer_attention": self.isa.integer_attention,
        }

    def calibrate(
        self, task: Task, sample: Sequence[Text], held_out: Sequence[Text], source: str
    ) -> Calibration:
        self.load_head(task)
        reading = Reading(self.checkpoint.tokenizer, self.checkpoint.max_tokens, "truncate")
        calibrator = Calibrator(task, self.checkpoint.config, self._packer, self.threads)
        seen, unseen = (task.encode(reading, texts) for texts in (sample, held_out))
        return calibrator.calibrate(seen, unseen, source)

    def tapped(self, windows: Batch, taps: tuple[str, ...]) -> dict[str, Floats]:
        """The encoder's tapped tensors, in fp32."""
        self.checkpoint.files.check()
        config = self.checkpoint.config
        # Each row of attention has room for this many keys.
        longest = min(config.max_tokens, round_up(int(windows.lengths.max()), _TAPPED_TOKENS))
        if (program := self._tapped.get((taps, longest))) is None:
            graph = record(lambda ops: encode(ops, config), self.weights, longest, taps)
            self._tapped = {(taps, longest): (program := Program(graph, self._packer, {}))}
        return program.run(windows, self.threads)
