"""One engine in a process of its own, so that its threads and memory are its own too."""

import json
import statistics
import time
from dataclasses import astuple

import numpy as np
import psutil

from benchmarks.contenders import OURS, PEERS, Layout, Run, batched, ours
from benchmarks.workloads import Workload
from nimbert.backends.cpu.threads import available

_run: Run
_texts: list[str]


def tune(workload: Workload, name: str, *, single: bool) -> None:
    """Find and save a peer's best thread layout and batch size."""
    saved = workload.folder / f"{name}-{'single' if single else 'bulk'}-{available()}.json"
    if name in OURS or saved.exists():
        return
    peer, cores, texts = PEERS[name], available(), workload.texts("dev")
    shapes = {
        (1 if single else cores // threads, threads)
        for threads in range(1, cores + 1)
        if cores % threads == 0
    }
    sizes = [1] if single else [1, 2, 4] if workload.articles else [8, 16, 32, 64]
    texts = sorted(texts, key=len)[len(texts) // 3 :]  # as alike in length as a sorted batch of many
    trials = {}
    for layout in (Layout(*shape, option) for shape in shapes for option in peer.options):
        forward = peer.open(workload, layout)
        for size in sizes:
            run = batched(workload, forward, layout, size)
            sample = texts[: 24 if single else sizes[-1] * cores]
            trials[layout, size] = min(_seconds(run, sample) for _ in range(2))
    layout, size = min(trials, key=trials.get)
    saved.write_text(json.dumps([astuple(layout), size]))


def start(workload: Workload, name: str, *, single: bool) -> str:
    """Load the engine, and describe its settings."""
    global _run, _texts
    _texts = workload.texts("test")
    if name in OURS:
        _run = ours(workload, OURS[name])
        _run(_texts[:2])
        return "defaults"
    saved, size = json.loads(
        (workload.folder / f"{name}-{'single' if single else 'bulk'}-{available()}.json").read_text()
    )
    layout = Layout(*saved)
    _run = batched(workload, PEERS[name].open(workload, layout), layout, size)
    return f"batch {size}, {layout.streams}×{layout.threads} threads {layout.option}".strip()


def outputs() -> np.ndarray:
    """What the engine computes, as one array; for a classifier of two labels, the log-odds."""
    results = _run(_texts)
    if hasattr(results[0], "label"):
        signed = np.array([(result.score, result.label == "POSITIVE") for result in results])
        return np.log(signed[:, 0] / (1 - signed[:, 0])) * (2 * signed[:, 1] - 1)
    stacked = np.vstack(results)
    return stacked[:, 1] - stacked[:, 0] if stacked.shape[1] == 2 else stacked


def time_all() -> float:
    return _seconds(_run, _texts)


def time_each(count: int, gap: float) -> float:
    """The median time for one text, with `gap` seconds of idleness before each."""
    times = []
    for text in _texts[:count]:
        if gap:
            time.sleep(gap)
        times.append(_seconds(_run, [text]))
    return statistics.median(times)


def resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _seconds(run: Run, texts: list[str]) -> float:
    started = time.perf_counter()
    run(texts)
    return time.perf_counter() - started
