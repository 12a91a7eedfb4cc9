"""The folder that a run keeps beside its output until the model is saved, and resumes from."""

import json
import logging
import shutil
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import torch
from torch import Tensor

from nimbert import atomic
from nimbert.checkpoints.checkpoint import EVENTS_FILE
from nimbert.errors import NimbertError
from nimbert.training.events import Events
from nimbert.training.history import History
from nimbert.training.processes import Processes

log = logging.getLogger("nimbert")
FORMAT_VERSION = 1
_CHECKPOINT, _LOCK = "checkpoint.npz", "lock"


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
        self.folder = Path(f"{out.resolve()}.run")
        self._checkpoint, self._processes, self._save_every = self.folder / _CHECKPOINT, processes, save_every
        self._identity = json.loads(
            json.dumps({"contents": contents, "settings": settings, "machine": machine})
        )
        self._events: Events | None = None
        self._saved_at = time.monotonic()
        self._saved_step: int | None = None
        self._saved_best = 0

    @contextmanager
    def held(self, *, restart: bool) -> Iterator[History | None]:
        """Yield the history to resume from. The folder goes if the block succeeds, or has nothing to keep."""
        with ExitStack() as stack:
            if self._processes.leads:
                self._take_folder(stack)
                if restart:
                    self._checkpoint.unlink(missing_ok=True)
            self._processes.check_agreement("data and settings", [*self._identity.values()][:2])
            history = self._read_history() if self._checkpoint.exists() else None
            self._processes.check_agreement(f"folder {self.folder}, which they must share", self._saved_step)
            self._saved_at = time.monotonic()
            yield history
            if self._processes.leads:
                self._checkpoint.unlink(missing_ok=True)

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._save_every

    @property
    def kept(self) -> str:
        """What is left if the run stops now, for messages."""
        if self._saved_step is None:
            return "there is no checkpoint yet"
        return f"{self.folder} holds the checkpoint of step {self._saved_step:,}"

    def record(self, history: History) -> None:
        if self._processes.leads:
            with self.writing():
                self._events = self._events or Events(self.folder / EVENTS_FILE)
                self._events.catch_up(history)

    def copy_events(self, folder: Path) -> None:
        self._close_events()
        shutil.copyfile(self.folder / EVENTS_FILE, folder / EVENTS_FILE)

    def save(self, history: History, state: Mapping[str, Tensor]) -> None:
        if self._processes.leads:
            header = json.dumps({"format": FORMAT_VERSION, **self._identity, "history": asdict(history)})
            best = self._best_file(history.best_epoch)
            with self.writing(), atomic.new_file(self._checkpoint) as draft:
                _write(
                    draft,
                    {"header": torch.frombuffer(bytearray(header.encode()), dtype=torch.uint8), **state},
                )
                if best.exists():
                    atomic.flush(best)
        self._saved(history)
        self._prune()

    def restore(self, state: Mapping[str, Tensor]) -> None:
        """Fill these tensors from the checkpoint."""
        _fill(self._checkpoint, state)
        self._processes.leaders(0)  # so that the leader does not replace a file that others have yet to read

    def save_best(self, epoch: int, weights: Mapping[str, Tensor]) -> None:
        """On disk they cost no memory. Until a checkpoint names them, they need not be safe."""
        if self._processes.leads:
            self._prune()
            with self.writing():
                _write(self._best_file(epoch), weights)

    def restore_best(self, epoch: int, weights: Mapping[str, Tensor]) -> None:
        if self._processes.leads:
            _fill(self._best_file(epoch), weights)

    def _best_file(self, epoch: int) -> Path:
        return self.folder / f"best-{epoch}.npz"

    def _saved(self, history: History) -> None:
        self._saved_step, self._saved_best, self._saved_at = (
            len(history.steps),
            history.best_epoch,
            time.monotonic(),
        )

    def _prune(self) -> None:
        """Keep only the best weights that the checkpoint names."""
        if self._processes.leads:
            for file in self.folder.glob("best-*.npz"):
                if file != self._best_file(self._saved_best) or not self._checkpoint.exists():
                    file.unlink()

    def _take_folder(self, stack: ExitStack) -> None:
        if self.folder.exists() and not (self.folder.is_dir() and self._is_ours()):
            raise NimbertError(
                f"checkpoints would go in {self.folder}, which is taken: move it, or change --out"
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.folder / _LOCK, blocking=False).acquire()
        except filelock.Timeout:
            raise NimbertError(f"another run is using {self.folder}") from None
        stack.callback(self._remove_if_unneeded)
        stack.enter_context(lock)
        stack.callback(self._abandon_events)
        atomic.remove_drafts(self.folder)

    def _is_ours(self) -> bool:
        names = {path.name for path in self.folder.iterdir()}
        return not names or not names.isdisjoint([_CHECKPOINT, _LOCK, EVENTS_FILE])

    def _close_events(self) -> None:
        events, self._events = self._events, None
        if events:
            events.close()

    def _abandon_events(self) -> None:
        with suppress(OSError):  # the error that stopped the run is the one to report
            self._close_events()

    def _remove_if_unneeded(self) -> None:
        if not self._checkpoint.exists():
            with suppress(OSError):  # whatever else has been put there stays
                self._prune()
                for name in (EVENTS_FILE, _LOCK):
                    (self.folder / name).unlink(missing_ok=True)
                self.folder.rmdir()

    def _read_history(self) -> History:
        with _reading(self._checkpoint) as saved:
            header = json.loads(saved["header"].tobytes())
        if header["format"] != FORMAT_VERSION:
            raise NimbertError(
                f"{self.folder} is from a newer nimbert (format {header['format']}): please upgrade"
            )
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
        log.info("Resuming from %s, after step %s", self.folder, f"{len(history.steps):,}")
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


def _write(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """NumPy's archive streams its arrays without copying them, and checksums each."""
    arrays: dict[str, Any] = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    with path.open("wb") as stream:
        np.savez(stream, **arrays)


def _fill(path: Path, tensors: Mapping[str, Tensor]) -> None:
    with _reading(path) as saved:
        for name, tensor in tensors.items():
            tensor.copy_(torch.from_numpy(saved[name]))


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        with np.load(path) as saved:
            yield saved
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, FileNotFoundError) as error:
        raise NimbertError(f"{path} is damaged: pass --restart to train afresh") from error
