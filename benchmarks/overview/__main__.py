"""The whole product in one table: `python -m benchmarks.overview FOLDER [--cases ...] [--interfaces ...]`."""

import argparse
import compileall
import os
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import benchmarks
import nimbert
from benchmarks.overview import interfaces
from benchmarks.overview.cases import CASES, set_up
from benchmarks.overview.peers import Rows

INTERFACES = ("python", "command", "http")
_ENOUGH_SECONDS, _MOST_ROUNDS, _CALLS_A_TURN, _SHORT_TURN = 2.5, 5, 9, 0.1


def _turn(timer: interfaces.Timer, rows: Rows) -> float:
    time.sleep(0.1)  # until the other side's threads have stopped spinning
    times = [timer(rows)]
    while sum(times) < _SHORT_TURN and len(times) < _CALLS_A_TURN:
        times.append(timer(rows))
    return statistics.median(times)


def _measure(name: str, folder: Path, interface: Callable) -> list[list[float]]:
    """For each size, our median seconds and then any peer's."""
    case, found = CASES[name], []
    with ExitStack() as stack:
        timers = [
            stack.enter_context(interface(name, folder, ours))
            for ours in (True, False)[: 1 + bool(case.peer)]
        ]
        for size in case.sizes:
            rows, rounds = case.rows(size, folder), []
            if name != "compress" and (
                size == case.sizes[0] or (size <= 100 and interface is not interfaces.command)
            ):
                for timer in timers:  # which loads, compiles and calibrates
                    timer(rows)
            started = time.perf_counter()
            while time.perf_counter() - started < _ENOUGH_SECONDS and len(rounds) < _MOST_ROUNDS:
                rounds.append([_turn(timer, rows) for timer in timers])
            found.append(list(map(statistics.median, zip(*rounds, strict=True))))
    return found


def _cell(times: list[list[float]]) -> str:
    ours = ", ".join(f"{one[0] * 1000:.2g} ms" if one[0] < 0.0995 else f"{one[0]:.2g} s" for one in times)
    leads = [peer / own for own, *peers in times for peer in peers]
    return f"{ours} | " + ", ".join(f"**{lead:.2f}**" if lead < 1 else f"{lead:.1f}" for lead in leads)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=list(CASES))
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACES, default=INTERFACES)
    chosen = parser.parse_args()
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    (folder := chosen.folder.resolve()).mkdir(parents=True, exist_ok=True)
    set_up(folder)
    for package in (nimbert, benchmarks):  # as installing does
        compileall.compile_dir(package.__path__[0], quiet=1)
    os.environ["HF_HUB_OFFLINE"] = "1"  # so that no peer waits for the hub
    print("| Job | Sizes | Python | Lead | Command | Lead | HTTP | Lead |\n" + "|---" * 8 + "|")
    for name in chosen.cases:
        case = CASES[name]
        offered = {one.__name__: one for one in interfaces.offered(case) if one.__name__ in chosen.interfaces}
        cells = [_cell(_measure(name, folder, offered[one])) if one in offered else "|" for one in INTERFACES]
        print(
            f"| `{name}` | {', '.join(map(str, case.sizes))} {case.unit} | {' | '.join(cells)} |", flush=True
        )


if __name__ == "__main__":
    main()
