"""What is trained: a model, real labelled texts and a batch size."""

import random
from dataclasses import dataclass

from benchmarks.workloads import BERT, DATA, MINILM

DISTILBERT = "distilbert/distilbert-base-uncased"
LIMIT = 512  # in tokens; both sides cut longer texts there


@dataclass(frozen=True)
class Job:
    name: str
    model: str
    articles: bool
    batch_size: int
    steps: int  # in an epoch
    target: float | None  # against the Trainer at its best

    def rows(self) -> list[dict[str, str]]:
        if self.articles:
            files = sorted(DATA.glob("bbc_news/*/*.txt"))
            rows = [{"text": file.read_text(encoding="latin-1"), "label": file.parent.name} for file in files]
            rows = [row for row in rows if len(row["text"].split()) >= 0.85 * LIMIT]
        else:
            lines = (DATA / "sst2/stsa.binary.train").read_text(encoding="utf-8").splitlines()
            rows = [{"text": line[2:], "label": line[0]} for line in lines]
        return random.Random(0).sample(rows, self.batch_size * self.steps)


JOBS = {
    job.name: job
    for job in (
        Job("distilbert", DISTILBERT, articles=False, batch_size=32, steps=24, target=3),
        Job("bert", BERT, articles=False, batch_size=32, steps=16, target=3),
        Job("minilm", MINILM, articles=False, batch_size=32, steps=48, target=2.5),
        Job("distilbert-512", DISTILBERT, articles=True, batch_size=8, steps=3, target=2.5),
        Job("bert-512", BERT, articles=True, batch_size=8, steps=2, target=2.5),
        Job("bert-large-512", "google-bert/bert-large-uncased", True, batch_size=16, steps=1, target=None),
    )
}
