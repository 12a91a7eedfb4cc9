"""Time starting, first use, the GIL and streaming. `python -m benchmarks.commands`."""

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
        time.sleep(0.01)
    assert process.returncode == 0, arguments
    return time.perf_counter() - started, most / 1e6


def starting() -> None:
    scripts = {
        "nimbert": f"import nimbert; nimbert.load({MINILM!r}).embed(['hello'])",
        "peer": f"import sentence_transformers as s; s.SentenceTransformer({MINILM!r}).encode(['hello'])",
    }
    rounds = [[run("-c", script, HF_HUB_OFFLINE="1")[0] for script in scripts.values()] for _ in range(4)]
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"New process to first vector: {ours:.2f} s, against {theirs:.2f} s for sentence-transformers")
    print(f"- {theirs / ours:.1f}x; target 6x")
    with tempfile.TemporaryDirectory() as cache:
        script = f"import nimbert; nimbert.load({BERT!r}).embed(['hello ' * 500] * 8)"
        (first, first_memory), (later, memory) = (run("-c", script, NIMBERT_CACHE=cache) for _ in range(2))
    print(f"BERT-base, 8 texts of 500 tokens: first use {first:.1f} s, in {first_memory:.0f} MB; target 20 s")
    print(f"- later {later:.1f} s, in {memory:.0f} MB; target 400 MB")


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
            share = f"{rows / seconds / direct:.0%} of the in-process rate"
            print(f"{command}, {rows:,} rows: {memory:.0f} MB, {share}; target 90%")


def gil_share(texts: list[str], folder: Path) -> None:
    """The share of one thread's time that holds the GIL. Its inverse is how many cores could be kept busy."""
    (folder / "texts.txt").write_text("\n".join(texts), encoding="utf-8")
    command = [sys.executable, "-m", "nimbert", "embed", MINILM, folder / "texts.txt", "--threads", "1"]
    counts = []
    for which in ("--gil", "--idle"):
        spy = [Path(sys.executable).with_name("py-spy"), "record", "--nonblocking", "-r", "500", "-f", "raw"]
        outputs = ["-o", folder / "samples", which, "--", *command, "--out", folder / f"{which}.npy"]
        subprocess.run([*spy, *outputs], capture_output=True, check=False)
        stacks = (folder / "samples").read_text().splitlines()
        counts.append(sum(int(line.split()[-1]) for line in stacks if "_write_vectors" in line))
    print(f"MiniLM on sentences, from file to file, holds the GIL {counts[0] / counts[1]:.1%} of the time")


def main() -> None:
    with (DATA / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    starting()
    with tempfile.TemporaryDirectory() as folder:
        gil_share(texts * 4, Path(folder))
        streaming(texts, Path(folder))


if __name__ == "__main__":
    main()
