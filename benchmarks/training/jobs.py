"""What is trained: a model, real texts and a batch size."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from benchmarks.workloads import BERT, DATA, GPT2, MINILM, T5
from nimbert.checkpoints.checkpoint import read_checkpoint
from nimbert.text.tokenizer import Tokenizer

DISTILBERT = "distilbert/distilbert-base-uncased"
LIMIT = 512  # in tokens; both sides cut longer texts there
_GROUPED = 45  # batches
Rows = list[dict[str, str]]


def _lines(name: str) -> list[str]:
    return (DATA / name).read_text(encoding="utf-8").splitlines()


def sentences() -> Rows:
    return [{"text": line[2:], "label": line[0]} for line in _lines("sst2/stsa.binary.train")]


def articles() -> Rows:
    files = sorted(DATA.glob("bbc_news/*/*.txt"))
    rows = [{"text": file.read_text(encoding="latin-1"), "label": file.parent.name} for file in files]
    return [row for row in rows if len(row["text"].split()) >= 0.85 * LIMIT]


def paragraphs() -> Rows:
    return [{"text": line} for line in _lines("wikitext2/valid.txt") if 200 < len(line) < 1600]


def abstracts() -> Rows:
    papers = map(json.loads, _lines("scitldr/train.jsonl"))
    rows = [{"text": " ".join(paper["source"]), "target": paper["target"][0]} for paper in papers]
    return [row for row in rows if len(row["text"]) < 1600]


@dataclass(frozen=True)
class Job:
    name: str
    model: str
    source: Callable[[], Rows]
    batch_size: int
    steps: int  # in an epoch
    target: float | None  # against the Trainer at its best
    task: str = "classify"

    def rows(self) -> Rows:
        draw = random.Random(0)
        if self.source is articles:
            return draw.sample(articles(), self.batch_size * self.steps)

        # Some of the batches that the Trainer would sort a larger file into, so that it pads as little.
        rows = draw.sample(self.source(), _GROUPED * self.batch_size)
        rows.sort(key=lambda row: self.tokens([row]))
        every = _GROUPED // self.steps
        rows = [row for i, row in enumerate(rows) if i // self.batch_size % every == every // 2]
        return draw.sample(rows, len(rows))

    def tokens(self, rows: Rows) -> int:
        texts = [row[side] for row in rows for side in ("text", "target") if side in row]
        return sum(min(len(ids), LIMIT) for ids in _tokenizer(self.model).whole(texts))


@cache
def _tokenizer(model: str) -> Tokenizer:
    return read_checkpoint(model).tokenizer


JOBS = {
    job.name: job
    for job in (
        Job("distilbert", DISTILBERT, sentences, batch_size=32, steps=15, target=3),
        Job("bert", BERT, sentences, batch_size=32, steps=9, target=3),
        Job("minilm", MINILM, sentences, batch_size=32, steps=45, target=2.5),
        Job("distilbert-512", DISTILBERT, articles, batch_size=8, steps=2, target=2.5),
        Job("bert-512", BERT, articles, batch_size=8, steps=1, target=2.5),
        Job("bert-large-512", "google-bert/bert-large-uncased", articles, batch_size=8, steps=1, target=None),
        Job("gpt2", GPT2, paragraphs, batch_size=8, steps=3, target=2, task="lm"),
        Job("t5", T5, abstracts, batch_size=8, steps=5, target=2, task="seq2seq"),
    )
}
