"""A run's checkpoints: saving them, and deciding whether one may be resumed from."""

import json
import logging
import shutil
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nimbert import atomic
from nimbert.checkpoints.checkpoint import EVENTS_FILE
from nimbert.errors import NimbertError
from nimbert.training.events import Events
from nimbert.training.history import History
from nimbert.training.processes import Processes
from nimbert.training.run_folder import RunFolder

log = logging.getLogger("nimbert")
FORMAT_VERSION = 1


class Diverged(NimbertError):
    """The loss stopped being finite."""


class Run:
    """A run resumes only if `contents` (digests) and `settings` are as they were. `machine` may change."""

    def __init__(
        self,
        out: Path,
        processes: Processes,
        *,
        contents: Mapping[str, str],
        settings: Mapping[str, object],
        machine: Mapping[str, object],
        save_every: float,
    ) -> None:
        self._files, self.processes, self._save_every = RunFolder(out), processes, save_every
        self.folder, self.corpus = self._files.path, self._files.corpus
        self._identity = {"contents": contents, "settings": settings, "machine": machine}
        self._events: Events | None = None
        self._saved_at = time.monotonic()
        self._saved_step: int | None = None
        self._saved_best: int | None = None

    @contextmanager
    def held(self, *, restart: bool) -> Iterator[History | None]:
        """Yield the history to resume from. The checkpoint is discarded if the block succeeds."""
        with ExitStack() as stack:
            if self.processes.leads:
                stack.enter_context(self._files.taken())
                stack.callback(self._abandon_events)
                if restart:
                    self._files.discard()
            self.processes.check_agreement(
                "data and settings", (self._identity["contents"], self._identity["settings"])
            )
            history = self._read_history() if self._files.checkpoint.exists() else None
            self.processes.check_agreement(f"folder {self.folder}, which they must share", self._saved_step)
            self._saved_at = time.monotonic()
            try:
                yield history
            except KeyboardInterrupt as stop:
                # A run within this one may have said so already.
                if self._saved_step is not None and not hasattr(stop, "__notes__"):
                    stop.add_note(f"Stopped. Run the same command to resume: {self.kept}")
                    log.warning(*stop.__notes__)
                raise
            if self.processes.leads:
                self._files.discard()

    def prepare_corpus[Made](self, fill: Callable[[Path], Made], *, resumed: bool) -> Made | None:
        """In a new run, the leading process fills the folder `corpus` while the others wait."""
        made = None
        if resumed and not self.corpus.is_dir():
            raise NimbertError(f"{self.corpus} is missing: pass --restart to train afresh")
        if self.processes.leads and not resumed:
            with self.writing(), atomic.draft_folder(self.corpus) as draft:
                made = fill(draft)
                atomic.publish(draft, self.corpus)
        self.processes.leaders(0)
        return made

    def diverged(self, step: int) -> Diverged:
        """The same settings would diverge again, so the checkpoint may now be resumed at another rate."""
        if self.processes.leads and self._saved_step is not None:
            with self.writing():
                self._files.diverged.touch()
        advice = "a lower --lr" if "--lr" in self._identity["settings"] else "--restart and another --seed"
        return Diverged(f"the loss is not finite at step {step:,}, and {self.kept}: run again with {advice}")

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._save_every

    @property
    def kept(self) -> str:
        """What is left if the run stops now, for messages."""
        if self._saved_step is None:
            return "there is no checkpoint yet"
        if not self._saved_step:
            return f"{self.folder} holds the work so far"
        return f"{self.folder} holds the checkpoint of step {self._saved_step:,}"

    def record(self, history: History) -> None:
        if self.processes.leads:
            with self.writing():
                self._events = self._events or Events(self._files.events)
                self._events.catch_up(history)

    def copy_events(self, folder: Path) -> None:
        self._close_events()
        shutil.copyfile(self._files.events, folder / EVENTS_FILE)

    def save(self, history: History, state: Mapping[str, Tensor]) -> None:
        if self.processes.leads:
            header = json.dumps({"format": FORMAT_VERSION, **self._identity, "history": asdict(history)})
            best = self._files.best(history.best_epoch)
            with self.writing(), atomic.new_file(self._files.checkpoint) as draft:
                _write(
                    draft,
                    {"header": torch.frombuffer(bytearray(header.encode()), dtype=torch.uint8), **state},
                )
                if best.exists():
                    atomic.flush(best)
            self._files.diverged.unlink(missing_ok=True)
            self._files.prune(keep_epoch=history.best_epoch)
        self._saved(history)

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Fill these tensors from the checkpoint."""
        _fill(self._files.checkpoint, state)
        self.processes.leaders(0)  # so that the leader does not replace a file that others have yet to read

    def save_best(self, epoch: int, weights: Mapping[str, Tensor]) -> None:
        """On disk they cost no memory. Until a checkpoint names them, they need not be safe."""
        if self.processes.leads:
            self._files.prune(keep_epoch=self._saved_best)
            with self.writing():
                _write(self._files.best(epoch), weights)

    def restore_best(self, epoch: int, weights: Mapping[str, Tensor]) -> None:
        if self.processes.leads:
            _fill(self._files.best(epoch), weights)

    def _saved(self, history: History) -> None:
        self._saved_step, self._saved_best = len(history.steps), history.best_epoch
        self._saved_at = time.monotonic()

    def _close_events(self) -> None:
        events, self._events = self._events, None
        if events:
            events.close()

    def _abandon_events(self) -> None:
        with suppress(OSError):  # the error that stopped the run is the one to report
            self._close_events()

    def _read_history(self) -> History:
        header = _header(self._files.checkpoint)
        if header["format"] != FORMAT_VERSION:
            raise NimbertError(
                f"{self.folder} is from a newer nimbert (format {header['format']}): please upgrade"
            )
        if self._files.diverged.exists():
            header["settings"].pop("--lr", None)
        changed = [f"{name} has changed" for name, _, _ in self._changes(header, "contents")]
        changed += [
            f"{name} was {then} and is now {now}" for name, then, now in self._changes(header, "settings")
        ]
        if changed:
            raise NimbertError(
                f"cannot resume from {self.folder}: {'; '.join(changed)}. Undo that, or pass --restart"
            )
        history = History.from_json(header["history"])
        self._saved(history)
        log.info(
            "Resuming from %s%s", self.folder, f", after step {len(history.steps):,}" * bool(history.steps)
        )
        for name, then, now in self._changes(header, "machine"):
            log.info("The %s was %s and is now %s, so rounding may differ from here on", name, then, now)
        return history

    def _changes(self, header: dict[str, Any], part: str) -> list[tuple[str, object, object]]:
        now = self._identity[part]
        return [(name, then, now.get(name)) for name, then in header[part].items() if then != now.get(name)]

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise NimbertError(
                f"cannot write to {self.folder}: {error.strerror or error}. Once that is fixed, "
                f"run the same command again: {self.kept}"
            ) from error


def earlier_lr(out: Path) -> float | None:
    """That of a stopped run, which keeps it even if the default has changed since."""
    files = RunFolder(out)
    stopped = files.checkpoint.is_file() and not files.diverged.exists()
    return _header(files.checkpoint).get("settings", {}).get("--lr") if stopped else None


def _header(checkpoint: Path) -> Any:
    with _reading(checkpoint) as saved:
        return json.loads(saved["header"].tobytes())


def _write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """NumPy's archive streams its arrays without copying them, and checksums each."""
    arrays: dict[str, Any] = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    with path.open("wb") as stream:
        np.savez(stream, **arrays)


def _fill(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with _reading(path) as saved:
        for name, tensor in tensors.items():
            tensor.copy_(torch.from_numpy(saved[name].reshape(tensor.shape)))


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with np.load(path) as saved:
            yield saved
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, FileNotFoundError) as error:
        raise NimbertError(f"{path} is damaged: pass --restart to train afresh") from error
