"""One side's way to do a job, through Python, a command or HTTP. Each yields its seconds for some rows."""

import asyncio
import json
import logging
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import nimbert
from benchmarks.overview import peers
from benchmarks.overview.cases import CASES, Case
from benchmarks.overview.peers import Rows
from benchmarks.serving import load

Timer = Callable[[Rows], float]
_PEER = [sys.executable, "-m", peers.__name__]
_loaded, _index = cache(nimbert.load), cache(lambda folder: nimbert.load_index(folder))
_peer_job = cache(lambda name, folder: peers.JOBS[name](folder))


def _out(case: Case, scratch: str) -> dict[str, object]:
    return {} if case.out is None else {"onnx" if case.out == ".onnx" else "out": f"{scratch}/out{case.out}"}


def _call(name: str, folder: Path, ours: bool, rows: Rows) -> float:
    logging.getLogger("nimbert").setLevel("ERROR")
    case = CASES[name]
    with TemporaryDirectory() as scratch:
        started = time.perf_counter()
        if not ours:
            _peer_job(case.peer, folder)(rows)
        elif case.command in ("predict", "embed", "generate"):
            getattr(_loaded(case.place(folder)), case.command)(peers.inputs(rows), **case.options)
        else:
            given, options = case.arguments(case.model and _loaded(case.place(folder)), rows, rows)
            given[0] = _index(given[0]) if case.command == "search" else given[0]
            getattr(nimbert, case.command)(*given, **options, **_out(case, scratch))
        return time.perf_counter() - started


@contextmanager
def python(name: str, folder: Path, ours: bool) -> Iterator[Timer]:
    """Models stay loaded."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda rows: process.submit(_call, name, folder, ours, rows).result()


@contextmanager
def command(name: str, folder: Path, ours: bool) -> Iterator[Timer]:
    """A new process each time."""
    case = CASES[name]

    def seconds(rows: Rows) -> float:
        with TemporaryDirectory() as scratch:
            (file := Path(scratch, "rows.jsonl")).write_text("\n".join(map(json.dumps, rows)))
            given, options = case.arguments(case.place(folder), file, rows)
            flags = [f"--{key.replace('_', '-')}={x}" for key, x in (options | _out(case, scratch)).items()]
            own = [sys.executable, "-m", "nimbert", case.command, *given, *flags]
            started = time.perf_counter()
            done = subprocess.run(own if ours else [*_PEER, case.peer, folder, file], capture_output=True)
            assert not done.returncode, done.stderr.decode()
            return time.perf_counter() - started

    yield seconds


@contextmanager
def http(name: str, folder: Path, ours: bool) -> Iterator[Timer]:
    """All the rows in one request."""
    case = CASES[name]

    def request(rows: Rows) -> bytes:
        if not ours:
            return load.request("/", rows)
        if case.command == "explain":
            return load.request("/v1/explain", {"input": rows[0]["text"]})
        decoding = {"decoding": case.options} if case.command == "generate" else {}
        path = "/embed" if case.command == "embed" else "/v1/predict"
        return load.request(path, {"inputs": peers.inputs(rows), **decoding})

    own = [*load.NIMBERT, case.place(folder), *[f"--task={name}"] * ("task" in case.options)]
    with load.server(own if ours else [*_PEER, case.peer, str(folder)]) as (port, _):
        yield lambda rows: asyncio.run(load.answered(port, [request(rows)], 1))


def offered(case: Case) -> list[Callable]:
    return [python, command, *[http] * (case.command in ("predict", "embed", "generate", "explain"))]
