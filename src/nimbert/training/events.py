"""A run's history as a TensorBoard event file."""

from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from nimbert.training.history import History

_SECONDS_BETWEEN_FLUSHES = 10


class Events:
    """It starts the file afresh, so the steps that a stopped run repeats are not in it twice."""

    def __init__(self, path: Path) -> None:
        # The library's own writer would put the machine's name in the file's, and lose a full disk's error.
        self._records = RecordWriter(str(path.resolve()))
        self._records.write(Event(file_version="brain.Event:2").SerializeToString())
        self._written, self._flushed = 0, 0.0

    def catch_up(self, history: History) -> None:
        for number, step in enumerate(history.steps[self._written :], self._written + 1):
            scalars = {
                "train/loss": step.loss,
                "train/lr": step.lr,
                "train/gradient_norm": step.gradient_norm,
            }
            if number in history.ends and history.validations:
                scores = history.validations[history.ends.index(number)].scores
                scalars |= {f"dev/{name}": x for name, x in scores.items()}
            self._write(number, step.time, scalars)
        self._written = len(history.steps)
        if history.steps and history.steps[-1].time > self._flushed + _SECONDS_BETWEEN_FLUSHES:
            self._records.flush()
            self._flushed = history.steps[-1].time

    def close(self) -> None:
        self._records.close()

    def _write(self, step: int, time: float, scalars: Mapping[str, float]) -> None:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=x) for tag, x in scalars.items()])
        self._records.write(Event(wall_time=time, step=step, summary=summary).SerializeToString())
