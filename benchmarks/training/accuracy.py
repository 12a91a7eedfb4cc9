"""Test accuracy after training in int8 and in fp32: `python -m benchmarks.training.accuracy`."""

import argparse
import csv
import random
import statistics
from collections.abc import Callable
from tempfile import TemporaryDirectory

import nimbert
from benchmarks.training.jobs import DISTILBERT
from benchmarks.workloads import BERT, DATA, MINILM

Split = tuple[object, object]


def sst2() -> Split:
    return DATA / "sst2/stsa.binary.train", DATA / "sst2/stsa.binary.test"


def banking77() -> Split:
    return DATA / "banking77/train.csv", DATA / "banking77/test.csv"


def waimai() -> Split:
    with (DATA / "waimai_10k/waimai_10k.csv").open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    return [row for index, row in enumerate(rows) if index % 10 != 9], rows[9::10]


def bbc() -> Split:
    files = random.Random(0).sample(sorted(DATA.glob("bbc_news/*/*.txt")), 900)
    rows = [{"text": file.read_text(encoding="latin-1"), "label": file.parent.name} for file in files]
    return rows[:400], rows[400:]


# The epochs are fewer than the default, to make fp32 affordable.
CASES: dict[str, tuple[str, Callable[[], Split], dict[str, int]]] = {
    "sst2-distilbert": (DISTILBERT, sst2, {"epochs": 1}),
    "sst2-roberta": ("FacebookAI/roberta-base", sst2, {"epochs": 1}),
    "banking77-bert": (BERT, banking77, {"epochs": 2}),
    "waimai-chinese-bert": ("google-bert/bert-base-chinese", waimai, {"epochs": 1}),
    "bbc-minilm": (MINILM, bbc, {"epochs": 1, "batch_size": 4}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--precisions", nargs="+", choices=["int8", "fp32"], default=["int8", "fp32"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    chosen = parser.parse_args()
    print("| Case | Trained in | Test accuracy by seed | Mean |\n|---|---|---|--:|")
    for case in chosen.cases:
        base, split, options = CASES[case]
        train, test = split()
        for precision in chosen.precisions:
            scores = []
            for seed in chosen.seeds:
                with TemporaryDirectory() as folder:
                    model = nimbert.finetune(
                        train,
                        f"{folder}/model",
                        model=base,
                        precision=precision,
                        device="cpu",
                        seed=seed,
                        **options,
                    )
                    scores.append(100 * nimbert.evaluate(model, test).accuracy)
            each = ", ".join(f"{score:.2f}" for score in scores)
            print(f"| {case} | {precision} | {each} | {statistics.mean(scores):.2f} |", flush=True)


if __name__ == "__main__":
    main()
