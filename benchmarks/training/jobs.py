"""What is trained: a model, real labelled texts and a batch size."""

import random
from dataclasses import dataclass

from benchmarks.workloads import BERT, DATA, MINILM
from nimbert.checkpoints.checkpoint import read_checkpoint

DISTILBERT = "distilbert/distilbert-base-uncased"
LIMIT = 512  # in tokens; both sides cut longer texts there
_GROUPED = 45  # batches


@dataclass(frozen=True)
class Job:
    name: str
    model: str
    articles: bool
    batch_size: int
    steps: int  # in an epoch
    target: float | None  # against the Trainer at its best

    def rows(self) -> list[dict[str, str]]:
        draw = random.Random(0)
        if self.articles:
            files = sorted(DATA.glob("bbc_news/*/*.txt"))
            rows = [{"text": file.read_text(encoding="latin-1"), "label": file.parent.name} for file in files]
            return draw.sample(
                [row for row in rows if len(row["text"].split()) >= 0.85 * LIMIT],
                self.batch_size * self.steps,
            )

        # Some of the batches that the Trainer would sort a larger file into, so that it pads as little.
        lines = draw.sample(
            (DATA / "sst2/stsa.binary.train").read_text(encoding="utf-8").splitlines(),
            _GROUPED * self.batch_size,
        )
        lengths = self.token_counts([line[2:] for line in lines])
        by_length = [line for _, line in sorted(zip(lengths, lines, strict=True))]
        every = _GROUPED // self.steps
        lines = [line for i, line in enumerate(by_length) if i // self.batch_size % every == every // 2]
        return [{"text": line[2:], "label": line[0]} for line in draw.sample(lines, len(lines))]

    def token_counts(self, texts: list[str]) -> list[int]:
        return read_checkpoint(self.model).tokenizer.encode(texts, LIMIT, "truncate").token_counts.tolist()


JOBS = {
    job.name: job
    for job in (
        Job("distilbert", DISTILBERT, articles=False, batch_size=32, steps=15, target=3),
        Job("bert", BERT, articles=False, batch_size=32, steps=9, target=3),
        Job("minilm", MINILM, articles=False, batch_size=32, steps=45, target=2.5),
        Job("distilbert-512", DISTILBERT, articles=True, batch_size=8, steps=2, target=2.5),
        Job("bert-512", BERT, articles=True, batch_size=8, steps=1, target=2.5),
        Job("bert-large-512", "google-bert/bert-large-uncased", True, batch_size=8, steps=1, target=None),
    )
}
