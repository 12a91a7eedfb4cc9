"""Embedding beside sentence-transformers: `python -m benchmarks.search.speed [--python PATH]`."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np

import nimbert
from benchmarks.search import peer
from benchmarks.search.sets import MODELS
from benchmarks.workloads import WORKLOADS
from nimbert import cache
from nimbert.tasks.embed import unit_length

ROUNDS, DEFAULT_TARGET, BEST_TARGET = 3, 4, 1.4
COUNTS = {"minilm": 768, "mpnet": 192}


def report(name: str, python: str | None, back_ends: list[str]) -> None:
    (folder := cache.folder().parent / "benchmarks" / f"sentences-{name}").mkdir(parents=True, exist_ok=True)
    count, model = COUNTS.get(name, 384), nimbert.SentenceTransformer(MODELS[name])
    dev, texts = (WORKLOADS["minilm"].texts(split)[:count] for split in ("dev", "test"))
    for split, own in (("dev", dev[: count // 2]), ("test", texts)):
        (folder / f"{split}.json").write_text(json.dumps(own))
    np.save(folder / "nimbert.npy", model.encode(texts))
    with ExitStack() as stack:
        peers, sizes = {}, {}
        for back_end in ["default", *back_ends * bool(python)]:
            command = [sys.executable if back_end == "default" else python, "-P", peer.__file__]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
            peers[back_end] = stack.enter_context(
                subprocess.Popen([*command, MODELS[name], back_end, folder], **pipes)
            )
            sizes[back_end] = int(peers[back_end].stdout.readline())

        def timed(who: str) -> float:
            time.sleep(0.25)  # until the last one's threads have stopped spinning
            if who in peers:
                print(file=peers[who].stdin)
                return float(peers[who].stdout.readline())
            started = time.perf_counter()
            model.encode(texts)
            return time.perf_counter() - started

        rounds = [{who: timed(who) for who in ("nimbert", *peers)} for _ in range(ROUNDS)]
    seconds = {who: statistics.median(one[who] for one in rounds) for who in rounds[0]}
    vectors = {who: unit_length(np.load(folder / f"{who}.npy")) for who in seconds}
    print(f"\n## {name}\n\n| Engine | Sentences/s | nimbert's lead | Cosine | Batch |\n|---|--:|--:|--:|--:|")
    for who, taken in seconds.items():
        cosine = (vectors[who] * vectors["default"]).sum(1).mean()
        speed = f"{count / taken:.0f} | {taken / seconds['nimbert']:.2f}x"
        print(f"| {who} | {speed} | {cosine:.4f} | {sizes.get(who, '')} |")
    ours = seconds.pop("nimbert")
    print(f"\n- {seconds['default'] / ours:.2f}x the default; the target is {DEFAULT_TARGET}x")
    print(f"- {min(seconds.values()) / ours:.2f}x the best; the target is {BEST_TARGET}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="Of an environment that has sentence-transformers[onnx,openvino].")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--back-ends", nargs="+", choices=peer.BACK_ENDS, default=list(peer.BACK_ENDS))
    chosen = parser.parse_args()
    os.environ.update(CI="true", NNCF_CI="1", TRANSFORMERS_VERBOSITY="error")  # no telemetry
    for name in chosen.models:
        report(name, chosen.python, chosen.back_ends)


if __name__ == "__main__":
    main()
