"""What is timed: a model, what it outputs, and real texts."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DATA = Path(os.environ.get("NIMBERT_DATA") or Path(__file__).parents[2] / "shared" / "data")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BERT = "google-bert/bert-base-uncased"
GPT2, T5 = "openai-community/gpt2", "google-t5/t5-small"


@dataclass(frozen=True)
class Workload:
    name: str
    model: str
    output: Literal["vector", "logits", "tokens", "tags", "words"]
    limit: int  # in tokens; longer texts are cut there, by every engine
    articles: bool
    count: int
    target: float  # against the fastest peer

    def texts(self, split: Literal["dev", "test"]) -> list[str]:
        """Peers are calibrated and tuned on dev, and all engines are timed on test."""
        if not self.articles:
            lines = (DATA / f"sst2/stsa.binary.{split}").read_text(encoding="utf-8").splitlines()
            return [line[2:] for line in lines[: self.count]]
        files = sorted(DATA.glob("bbc_news/*/*.txt"), key=lambda file: (file.name, file.parent.name))
        texts = [file.read_text(encoding="latin-1") for file in files[split == "test" :: 2]]
        return [text for text in texts if len(text.split()) >= 0.85 * self.limit][: self.count]

    @property
    def folder(self) -> Path:
        """Where the peers' converted models and best settings are kept between runs."""
        from nimbert import cache  # not at the top, or a peer's start would pay for it

        return cache.folder().parent / "benchmarks" / self.name


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("minilm", MINILM, "vector", 256, articles=False, count=1821, target=1.8),
        Workload("distilbert", DISTILBERT, "logits", 512, articles=False, count=1024, target=1.5),
        Workload("bert", BERT, "tokens", 512, articles=False, count=512, target=1.4),
        Workload("minilm-256", MINILM, "vector", 256, articles=True, count=128, target=1.5),
        Workload("bert-512", BERT, "tokens", 512, articles=True, count=16, target=1.3),
    )
}
