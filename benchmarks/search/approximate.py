"""Recall and speed of each kind of index: `python -m benchmarks.search.approximate FOLDER [--split dev]`."""

import argparse
import random
import time
from pathlib import Path

import numpy as np

import nimbert
from benchmarks.search.sets import sentences
from benchmarks.workloads import MINILM
from nimbert.retrieval import neighbours
from nimbert.retrieval.store import Store

QUERIES, ALONE, RECALL_TARGET = 1000, 200, 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="Where the index is kept between runs.")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    chosen, model = parser.parse_args(), nimbert.load(MINILM)
    if not chosen.folder.exists():
        nimbert.index(model, {"text": sentences("train")}, chosen.folder)
    vectors, hashes = (held := Store(chosen.folder)).vectors, held.passages["hash"]
    unseen = sorted(set(sentences(chosen.split)) - set(sentences("train")))
    queries, exact = model.embed(random.Random(0).sample(unseen, QUERIES)), None
    print(f"{len(vectors):,} passages. The target for recall is {RECALL_TARGET}.\n")
    print("| Kind | Recall@10 | Building, s | One query, ms | Each of 1,000, ms |\n|---|--:|--:|--:|--:|")
    for kind in ("exact", "lsh", "hnsw"):
        times = [time.perf_counter()]
        neighbours.use_threads(model.runner.engine.threads)
        (near := neighbours.Neighbours(vectors, hashes)).extend(kind, 0)
        times.append(time.perf_counter())
        found = near.nearest(queries, 10)
        times.append(time.perf_counter())
        neighbours.use_threads(1)
        for query in queries[:ALONE]:
            near.nearest(query[None], 10)
        building, together, alone = np.diff([*times, time.perf_counter()])
        exact = exact or found
        recall = np.mean(
            [np.isin(right, own).mean() for (right, _), (own, _) in zip(exact, found, strict=True)]
        )
        each = f"{1e3 * alone / ALONE:.2f} | {1e3 * together / QUERIES:.2f}"
        print(f"| {kind} | {recall:.3f} | {building:.0f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
