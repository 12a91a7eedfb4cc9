"""One job for each file of a folder, on Ray Data."""

import logging
import math
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nimbert.data import Source
from nimbert.data.folders import entries
from nimbert.errors import NimbertError, require
from nimbert.runtime.model import Model

type Job[Part] = Callable[[Model, Source], Iterable[Part]]


def on_ray[Part](address: str, model: Model, data: Source, job: Job[Part]) -> Iterator[tuple[str, Part]]:
    """Each part of each file's results, in order, with the file's name."""
    for module in ("ray", "pandas", "pyarrow"):
        require(module, extra="ray", purpose="--ray")
    files = _files(data)
    with _connected(address) as ray:
        needs = {"num_cpus": model.runner.engine.threads, "num_gpus": int(model.device == "cuda")}
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        workers = sum(
            int(
                min(
                    node.get("CPU", 0) // needs["num_cpus"],
                    node.get("GPU", 0) if needs["num_gpus"] else math.inf,
                )
            )
            for node in nodes
        )
        if not workers:
            gpu = " and a GPU" * needs["num_gpus"]
            raise NimbertError(f"no machine of the cluster has {needs['num_cpus']} cores{gpu} for a worker")
        work = ray.data.from_items([{"file": str(file)} for file in files], override_num_blocks=len(files))
        work.context.execution_options.preserve_order = True
        work.context.enable_progress_bars = False
        done = work.map_batches(
            _Worker,
            batch_size=1,
            fn_constructor_args=(pickle.dumps(model), job),
            compute=ray.data.ActorPoolStrategy(
                size=min(len(files), workers), max_tasks_in_flight_per_actor=1
            ),
            **needs,
        )
        for row in done.iter_rows():
            if isinstance(part := pickle.loads(row["part"]), NimbertError | OSError):
                raise part
            yield row["file"], part


class _Worker:
    """Parts travel pickled, since Arrow would change the types of users' cells."""

    def __init__(self, model: bytes, job: Job[Any]) -> None:
        self._pickled, self._job = model, job
        self._model: Model | None = None

    def __call__(self, batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
        file = Path(batch["file"][0])
        for part in self._parts(file):
            yield {"file": [file.name], "part": [pickle.dumps(part)]}

    def _parts(self, file: Path) -> Iterator[Any]:
        """A refusal is one of them, so that it reaches the user as its one line."""
        try:
            self._model = self._model or pickle.loads(self._pickled)
            yield from self._job(self._model, file)
        except (NimbertError, OSError) as error:
            yield error


def _files(data: Source) -> list[Path]:
    if not isinstance(data, str | os.PathLike) or not (path := Path(data).expanduser()).exists():
        raise NimbertError("--ray takes a folder of files that every machine can read, at one path")
    files = entries(path.resolve()) if path.is_dir() else [path.resolve()]
    files = [file for file in files if file.name != "_SUCCESS"]  # which Spark leaves
    if not files or any(file.is_dir() for file in files):
        raise NimbertError(f"with --ray, {path} must hold files, and no folders")
    return files


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """A program that is connected already stays so."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray
    import ray.data

    if ray.is_initialized():
        yield ray
        return
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    own = {"include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, logging_level=logging.ERROR, **own)
    except (ConnectionError, ValueError) as error:
        raise NimbertError(
            f"there is no Ray cluster at {address}: {str(error).partition('\n')[0]}"
        ) from error
    try:
        yield ray
    finally:
        ray.shutdown()
