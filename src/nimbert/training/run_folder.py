"""The folder beside a run's output: taking it, and removing it when it has nothing to keep."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from nimbert import atomic
from nimbert.checkpoints.checkpoint import EVENTS_FILE
from nimbert.errors import NimbertError


class RunFolder:
    def __init__(self, out: Path) -> None:
        self.path = Path(f"{out.resolve()}.run")
        self.checkpoint, self.events = self.path / "checkpoint.npz", self.path / EVENTS_FILE
        self.diverged = self.path / "diverged"  # present if the loss was not finite after the checkpoint
        self.corpus = self.path / "corpus"  # as tokens
        self._marker, self._lock = self.path / "nimbert-run", self.path / "nimbert-run.lock"

    def best(self, epoch: int) -> Path:
        return self.path / f"best-{epoch}.npz"

    def prune(self, keep_epoch: int | None = None) -> None:
        for file in self.path.glob("best-*.npz"):
            if (epoch := file.stem.removeprefix("best-")).isdecimal() and int(epoch) != keep_epoch:
                file.unlink()

    def discard(self) -> None:
        self.checkpoint.unlink(missing_ok=True)
        self.diverged.unlink(missing_ok=True)
        shutil.rmtree(self.corpus, ignore_errors=True)
        self.prune()

    @contextmanager
    def taken(self) -> Iterator[None]:
        if (
            self.path.exists()
            and not self._marker.exists()
            and (self.path.is_file() or any(self.path.iterdir()))
        ):
            raise NimbertError(
                f"checkpoints would go in {self.path}, which is taken: move it, or change --out"
            )
        self.path.mkdir(parents=True, exist_ok=True)
        self._marker.touch()
        try:
            lock = filelock.FileLock(self._lock, blocking=False).acquire()
        except filelock.Timeout:
            raise NimbertError(f"another run is using {self.path}") from None
        try:
            with lock:
                atomic.remove_drafts(self.path)
                yield
        finally:
            if not self.checkpoint.exists():
                self._remove()

    def _remove(self) -> None:
        """Whatever else has been put here stays, with the marker."""
        with suppress(OSError):
            self.discard()
            self.events.unlink(missing_ok=True)
            self._lock.unlink(missing_ok=True)
            if list(self.path.iterdir()) == [self._marker]:
                self._marker.unlink()
                self.path.rmdir()
