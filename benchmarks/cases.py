"""The command line of a benchmark that trains models into a folder and scores them."""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import nimbert
from nimbert.metrics.scores import title

Scored = Iterator[tuple[str, nimbert.Scores]]


def made(folder: Path, command: Callable[..., object], data: object, **options: object) -> Path:
    """One that is there already is kept, and a stopped run resumes."""
    if not folder.exists():
        started = time.perf_counter()
        command(data, out=folder, **options)
        print(f"{folder.name} took {(time.perf_counter() - started) / 60:.1f} minutes")
    return folder


def run(description: str, *cases: Callable[[Path], Scored]) -> None:
    named = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=named, default=list(named))
    chosen = parser.parse_args()
    chosen.folder.mkdir(parents=True, exist_ok=True)
    for name in chosen.cases:
        for variant, scores in named[name](chosen.folder):
            shown = ", ".join(f"{title(score)} {value:.4g}" for score, value in scores.overall().items())
            print(f"| {name} | {variant} | {shown} |", flush=True)
