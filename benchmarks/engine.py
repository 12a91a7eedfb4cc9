"""Time the engine beside its peers: `python -m benchmarks.engine [--work NAME...] [--engines NAME...]`."""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

import nimbert
from benchmarks import worker
from benchmarks.contenders import OURS, PEERS, ours
from benchmarks.workloads import WORKLOADS, Workload

ROUNDS = 3
TARGETS = {"transformers": 3.5, "openvino-weights": 2.8, "fp32": 1.2, "single": 1.7}
_IDLE_SECONDS = 0.02
Processes = dict[str, ProcessPoolExecutor]


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _apart(function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
    with _process() as process:
        process.submit(function, *arguments, **options).result()


def _convert(workload: Workload) -> None:
    from benchmarks.convert import convert

    convert(workload)


@contextmanager
def started(
    workload: Workload, names: list[str], *, single: bool
) -> Iterator[tuple[Processes, dict[str, str]]]:
    for name in names:
        _apart(worker.tune, workload, name, single=single)
    with ExitStack() as stack:
        processes = {name: stack.enter_context(_process()) for name in names}
        yield (
            processes,
            {
                name: p.submit(worker.start, workload, name, single=single).result()
                for name, p in processes.items()
            },
        )


def _ask(processes: Processes, function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    answers = {}
    for name, process in processes.items():
        time.sleep(0.25)  # until the last engine's threads have stopped spinning
        answers[name] = process.submit(function, *arguments).result()
    return answers


def in_turn(processes: Processes, function: Callable[..., float], *arguments: Any) -> dict[str, float]:
    """Each engine's median time. They take turns, so that a slow spell of the machine is shared."""
    rounds = [_ask(processes, function, *arguments) for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) for name in processes}


def _size(workload: Workload) -> tuple[int, dict[str, int]]:
    """The tokens, and our multiplications in each precision. Those of attention count only in fp32."""
    model = nimbert.load(workload.model, precision="fp32")
    texts, config = workload.texts("test"), model.checkpoint.config
    windows = model.checkpoint.tokenizer.encode(texts, workload.limit, "truncate").windows
    tokens, whole_layers = windows.rows, config.layers - (workload.output == "logits")
    per_layer = config.width * (4 * config.width + 2 * config.feed_forward)
    skipped = (tokens - len(texts)) * (per_layer - 2 * config.width**2) if workload.output == "logits" else 0
    linear = tokens * config.layers * per_layer - skipped
    attention = 2 * config.width * whole_layers * int((windows.lengths**2).sum())
    return tokens, {"nimbert": linear, "nimbert-fp32": linear + attention}


def _verdict(what: str, seconds: dict[str, float], own: str, rivals: list[str], target: float) -> None:
    if own in seconds and (present := [name for name in rivals if name in seconds]):
        best = min(present, key=seconds.get)
        ratio = seconds[best] / seconds[own]
        print(f"- {what}: {ratio:.2f}x {best}; target {target}x {'met' if ratio >= target else 'MISSED'}")


def bulk(workload: Workload, names: list[str], peaks: dict[str, float]) -> None:
    tokens, multiplications = _size(workload)
    with started(workload, names, single=False) as (processes, settings):
        outputs = _ask(processes, worker.outputs)
        seconds = in_turn(processes, worker.time_all)
        memory = _ask(processes, worker.resident_bytes)
    exact = outputs.get("transformers", outputs.get("nimbert-fp32"))
    print(f"\n## {workload.name}: {workload.count} texts, {tokens:,} tokens\n")
    print("| Engine | Tokens/s | nimbert's lead | Error | Memory, MB | Settings |\n|---|--:|--:|--:|--:|---|")
    for name in sorted(names, key=seconds.get):
        error = (
            "" if exact is None else f"{np.linalg.norm(outputs[name] - exact) / np.linalg.norm(exact):.2%}"
        )
        speed = f"{tokens / seconds[name]:,.0f} | {seconds[name] / seconds['nimbert']:.2f}x"
        print(f"| {name} | {speed} | {error} | {memory[name] / 1e6:.0f} | {settings[name]} |")
    print()
    _verdict("auto", seconds, "nimbert", list(PEERS), workload.target)
    if not workload.articles:
        for rival in ("transformers", "openvino-weights"):
            _verdict("auto", seconds, "nimbert", [rival], TARGETS[rival])
    floats = [name for name in PEERS if PEERS[name].precision == "fp32"]
    _verdict("fp32, unless it reaches 85% of the peak", seconds, "nimbert-fp32", floats, TARGETS["fp32"])
    rivals = [name for name in names if name in PEERS and PEERS[name].precision == "int8"]
    if exact is not None and rivals:
        lowest = min(["nimbert", *rivals], key=lambda name: np.linalg.norm(outputs[name] - exact))
        print(f"- the int8 engine with the least error is {lowest}")
    for name in filter(seconds.__contains__, OURS):
        print(f"- {name}: runs at {multiplications[name] / seconds[name] / peaks[name]:.0%} of the peak")


def single(workload: Workload, names: list[str]) -> None:
    names = [name for name in names if name != "nimbert-fp32"]
    with started(workload, names, single=True) as (processes, settings):
        _ask(processes, worker.time_each, 100, 0)
        busy = in_turn(processes, worker.time_each, 100, 0)
        idle = in_turn(processes, worker.time_each, 40, _IDLE_SECONDS)
    print(f"\n## {workload.name}: one sentence at a time\n")
    print("| Engine | Back to back, ms | After idling, ms | Settings |\n|---|--:|--:|---|")
    for name in sorted(names, key=busy.get):
        print(f"| {name} | {1e3 * busy[name]:.2f} | {1e3 * idle[name]:.2f} | {settings[name]} |")
    print()
    _verdict("back to back", busy, "nimbert", list(PEERS), TARGETS["single"])
    _verdict("after idling", idle, "nimbert", list(PEERS), TARGETS["single"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--engines", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS])
    parser.add_argument("--parts", nargs="+", choices=["bulk", "single"], default=["bulk", "single"])
    chosen = parser.parse_args()
    names = list(dict.fromkeys(["nimbert", *chosen.engines]))
    os.environ.update(
        CI="true", NNCF_CI="1", HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error"
    )  # no telemetry, no bars

    from benchmarks import peak  # not at the top, or every peer's process would carry LLVM

    peaks = {name: peak.multiplications_per_second(int8=name == "nimbert") for name in OURS}
    machine = nimbert.info()
    print(f"{machine.threads} threads, {machine.instruction_set}.", end=" ")
    print("Peak: {:.0f} GOP/s in int8, {:.0f} in fp32".format(*(2e-9 * rate for rate in peaks.values())))
    for workload in map(WORKLOADS.get, chosen.work):
        if not (workload.folder / "converted").exists():
            _apart(_convert, workload)
        ours(workload, "auto")([""])  # calibrating would swell the memory of the timed process
        if "bulk" in chosen.parts:
            bulk(workload, names, peaks)
        if "single" in chosen.parts and not workload.articles:
            single(workload, names)


if __name__ == "__main__":
    main()
