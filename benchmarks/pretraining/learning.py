"""Pretrain, and score what was learnt: `python -m benchmarks.pretraining.learning FOLDER [--cases ...]`."""

import csv
import random
from pathlib import Path

import nimbert
from benchmarks.cases import Scored, made, run
from benchmarks.training.jobs import DISTILBERT
from benchmarks.workloads import DATA
from nimbert.data.corpus import Corpus

MINUTES, TINY_STEPS = 30, 300
Split = tuple[list[str], list[str]]


def _split(*names: str) -> Split:
    """Every tenth document is for the test."""
    documents = list(Corpus([DATA / name for name in names]).documents())
    return [text for i, text in enumerate(documents) if i % 10 != 9], documents[9::10]


def _english() -> Split:
    return _split("wikipedia_en", "wikitext2", "bbc_news")


def _mini(folder: Path, split: Split, train: Path, test: Path) -> Scored:
    """The untrained twin has the same shape and tokenizer."""
    model = made(folder, nimbert.pretrain, split[0], minutes=MINUTES)
    yield f"mini, {MINUTES} minutes", nimbert.evaluate(model, split[1])
    blank = made(Path(f"{folder}-blank"), nimbert.pretrain, split[0][:9], tokenizer=model, steps=1, lr=1e-9)
    for start in (model, blank):
        tuned = made(Path(f"{start}-tuned"), nimbert.finetune, train, model=start)
        yield f"{start.name}, fine-tuned on {train.parent.name}", nimbert.evaluate(tuned, test)


def english(folder: Path) -> Scored:
    yield from _mini(
        folder / "english", _english(), DATA / "banking77/train.csv", DATA / "banking77/test.csv"
    )


def chinese(folder: Path) -> Scored:
    labelled = DATA / "chnsenticorp/train.tsv", DATA / "chnsenticorp/test.tsv"
    yield from _mini(folder / "chinese", _split("cluecorpus_zh"), *labelled)


def recipes(folder: Path) -> Scored:
    train, test = _split("wikipedia_en")
    runs = [(recipe, "auto") for recipe in ("roberta", "ernie", "gpt", "xlnet", "elmo", "bert")] + [
        ("bert", "fp32")
    ]
    for recipe, precision in runs:
        options = {"recipe": recipe, "size": "tiny", "steps": TINY_STEPS, "precision": precision}
        model = made(folder / f"{recipe}-{precision}", nimbert.pretrain, train, **options)
        yield f"{recipe}, {precision}", nimbert.evaluate(model, test)


def adapting(folder: Path) -> Scored:
    """On all of the training file's texts, and then on the labels of 500."""
    with (train := DATA / "banking77/train.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    firsts = list({row["category"]: row for row in rows}.values())  # so that every label is known
    few = firsts + [row for row in rows if row not in firsts][: 500 - len(firsts)]
    adapted = made(folder / "banking", nimbert.pretrain, train, from_=DISTILBERT)
    for name, start in (("as published", DISTILBERT), ("adapted", adapted)):
        tuned = made(folder / f"banking, {name}", nimbert.finetune, few, model=start)
        yield f"DistilBERT, {name}", nimbert.evaluate(tuned, DATA / "banking77/test.csv")


if __name__ == "__main__":
    run(__doc__, english, chinese, recipes, adapting)
