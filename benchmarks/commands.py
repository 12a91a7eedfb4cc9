"""What surrounds the engine: starting, first use and streaming. `python -m benchmarks.commands`."""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import psutil

import nimbert
from benchmarks.workloads import BERT, DATA, MINILM

ROWS = (100_000, 1_000_000)


def run(*arguments: object, **environment: str) -> tuple[float, float]:
    """A new Python process's seconds, and the most memory that it had resident, in MB."""
    started, most = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen([sys.executable, *map(str, arguments)], env=os.environ | environment, **quiet)
    while process.poll() is None:
        most = max(most, process.memory_info().rss)
        time.sleep(0.005 if time.perf_counter() - started < 2 else 0.1)
    assert process.returncode == 0, arguments
    return time.perf_counter() - started, most / 1e6


def starting() -> None:
    scripts = {
        "nimbert": f"import nimbert; nimbert.load({MINILM!r}).embed(['hello'])",
        "peer": f"import sentence_transformers as s; s.SentenceTransformer({MINILM!r}).encode(['hello'])",
    }
    rounds = [[run("-c", script, HF_HUB_OFFLINE="1")[0] for script in scripts.values()] for _ in range(4)]
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
    print(
        f"New process to first vector: {ours:.2f} s; sentence-transformers {theirs:.2f} s; {theirs / ours:.1f}x (6x)"
    )
    with tempfile.TemporaryDirectory() as cache:
        script = f"import nimbert; nimbert.load({BERT!r}).embed(['hello ' * 500] * 8)"
        (first, _), (later, memory) = (run("-c", script, NIMBERT_CACHE=cache) for _ in range(2))
    print(
        f"BERT-base, 8 texts of 500 tokens: first use {first:.1f} s (20), then {later:.1f} s in {memory:.0f} MB (400)"
    )


def streaming(texts: list[str], folder: Path) -> None:
    head = [{"text": text, "label": len(text) % 2} for text in texts[:100]]
    model = nimbert.finetune(head, folder / "model", model=MINILM, epochs=1, freeze=True)
    model = nimbert.load(folder / "model", precision="int8")
    for rows in ROWS:
        with (folder / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("id", "text"), *enumerate(islice(cycle(texts), rows))])
        for command, out in (("predict", "out.jsonl"), ("embed", "out.npy")):
            call = getattr(model, command)
            call(texts[:100])
            started = time.perf_counter()
            call(texts * 2)
            direct = 2 * len(texts) / (time.perf_counter() - started)
            options = ("--out", folder / out, "--overwrite", "--precision", "int8")
            seconds, memory = run("-m", "nimbert", command, folder / "model", folder / "rows.csv", *options)
            print(
                f"{command}, {rows:,} rows: {rows / seconds / direct:.0%} of the in-process rate (90%), {memory:.0f} MB"
            )


def main() -> None:
    with (DATA / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    starting()
    with tempfile.TemporaryDirectory() as folder:
        streaming(texts, Path(folder))


if __name__ == "__main__":
    main()
