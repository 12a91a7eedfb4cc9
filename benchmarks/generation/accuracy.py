"""Train and score models that write: `python -m benchmarks.generation.accuracy FOLDER [--cases ...]`."""

import gzip
import random
import shutil
from itertools import product
from pathlib import Path

import nimbert
from benchmarks.cases import Scored, made, run
from benchmarks.workloads import DATA, GPT2, MINILM, T5

MULTI30K_FLOOR = 30


def _multi30k(split: str) -> tuple[Path, Path]:
    return DATA / f"multi30k/{split}.en.gz", DATA / f"multi30k/{split}.de.gz"


def _paragraphs(split: str) -> list[str]:
    lines = (DATA / f"wikitext2/{split}.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if len(line) > 200]


def _trained(folder: Path, train: object, **options: object) -> Path:
    return made(folder, nimbert.finetune, train, **options)


def _translator(folder: Path, **options: object) -> Path:
    (train, targets), (dev, dev_targets) = _multi30k("train"), _multi30k("val")
    return _trained(folder, train, targets=targets, dev=dev, dev_targets=dev_targets, **options)


def _on_multi30k(model: Path | str, **options: object) -> nimbert.Scores:
    sources, targets = _multi30k("test_2016_flickr")
    return nimbert.evaluate(model, sources, targets=targets, **options)


def multi30k(folder: Path) -> Scored:
    model = _translator(folder / "multi30k", model="scratch")
    yield f"from scratch (floor: BLEU {MULTI30K_FLOOR})", _on_multi30k(model)
    yield "the same, run in fp32", _on_multi30k(model, precision="fp32")


def tatoeba(folder: Path) -> Scored:
    """A thousand English sentences are held out, with all their translations as references."""
    translations = {}
    for line in (DATA / "tatoeba_en_zh/cmn.txt").read_text(encoding="utf-8").splitlines():
        english, chinese, _ = line.split("\t")
        translations.setdefault(english, []).append(chinese)
    rows = [{"source": source, "target": targets} for source, targets in translations.items()]
    random.Random(0).shuffle(rows)
    yield (
        "from scratch",
        nimbert.evaluate(_trained(folder / "tatoeba", rows[1000:], model="scratch"), rows[:1000]),
    )


def scitldr(folder: Path) -> Scored:
    train, dev, test = (DATA / f"scitldr/{split}.jsonl" for split in ("train", "dev", "test"))
    model = _trained(folder / "scitldr", train, dev=dev, model=T5)
    yield "T5-small, before", nimbert.evaluate(T5, test, prefix="summarize: ", beams=4)
    yield "T5-small, after", nimbert.evaluate(model, test)


def minilm(folder: Path) -> Scored:
    """One epoch each. The untrained twin has MiniLM's shape and tokenizer."""
    import transformers

    if not (blank := folder / "blank").exists():
        transformers.set_seed(0)
        transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(MINILM)).save_pretrained(
            blank
        )
        shutil.copy(transformers.utils.cached_file(MINILM, "tokenizer.json"), blank)
    for name, start in (("minilm", MINILM), ("minilm-blank", blank)):
        yield name, _on_multi30k(_translator(folder / name, model=start, epochs=1))


def rounding(_: Path) -> Scored:
    """Published models under `auto` and in fp32."""
    for precision in ("auto", "fp32"):
        yield f"GPT-2, {precision}", nimbert.evaluate(GPT2, _paragraphs("test")[:100], precision=precision)
        prefix = "translate English to German: "
        yield f"T5-small, {precision}", _on_multi30k(T5, prefix=prefix, beams=4, precision=precision)


def precisions(folder: Path) -> Scored:
    """One short epoch in int8 and in fp32. Each run also logs its dev perplexity."""
    sides = (gzip.decompress(path.read_bytes()).decode().splitlines() for path in _multi30k("train"))
    pairs = [{"source": source, "target": target} for source, target in zip(*sides, strict=True)]
    runs = {
        "gpt2": ("distilbert/distilgpt2", "lm", _paragraphs("valid")[:200]),
        "t5": (T5, "seq2seq", pairs[:1000]),
        "bart": (MINILM, "seq2seq", pairs[:3000]),
        "marian": ("scratch", "seq2seq", pairs[:15_000]),
    }
    for (name, (start, task, rows)), precision in product(runs.items(), ("int8", "fp32")):
        model = _trained(
            folder / f"{name}-{precision}", rows, model=start, task=task, epochs=1, precision=precision
        )
        scores = (
            nimbert.evaluate(model, _paragraphs("test")[:100])
            if task == "lm"
            else _on_multi30k(model, beams=1)
        )
        yield f"{name}, trained in {precision}", scores


if __name__ == "__main__":
    run(__doc__, multi30k, tatoeba, scitldr, minilm, rounding, precisions)
