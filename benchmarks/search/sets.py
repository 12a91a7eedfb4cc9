"""The models and the real texts."""

import csv
import gzip
import re
from collections import defaultdict

from benchmarks.workloads import DATA, MINILM

MODELS = {
    "minilm": MINILM,
    "multilingual": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e5": "intfloat/e5-small-v2",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
}


def _lines(name: str) -> list[str]:
    path = DATA / name
    content = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
    return content.decode("utf-8-sig").replace("\r", "").strip("\n").split("\n")


def cranfield() -> tuple[list[str], list[str], list[set[int]]]:
    """Abstracts, which start with their titles; queries; and each query's relevant abstracts, from 0."""
    documents, queries = (
        [
            " ".join(record.partition("\n.W")[2].split())
            for record in re.split(r"(?m)^\.I \d+$", "\n".join(_lines(name)))[1:]
        ]
        for name in ("cranfield/cran.all.1400", "cranfield/cran.qry")
    )
    relevant = defaultdict(set)
    for query, _, document, grade in map(str.split, _lines("cranfield/cranqrel.trec.txt")):
        relevant[int(query) - 1] |= {int(document) - 1} if int(grade) > 0 else set()
    return documents, queries, [relevant[query] for query in range(len(queries))]


def sentences(split: str) -> list[str]:
    """Comments, captions, questions to a bank and, for "train", a phrase book. None is repeated."""
    texts = [line.partition("\t")[0] for line in _lines(f"goemotions/{split}.tsv")]
    texts += _lines(f"multi30k/{ {'train': 'train', 'dev': 'val', 'test': 'test_2016_flickr'}[split] }.en.gz")
    if split != "dev":
        with (DATA / f"banking77/{split}.csv").open(encoding="utf-8", newline="") as file:
            texts += [row["text"] for row in csv.DictReader(file)]
    if split == "train":
        texts += [line.partition("\t")[0] for line in _lines("tatoeba_en_zh/cmn.txt")]
    return list(dict.fromkeys(texts))


def pairs(name: str, split: str) -> list[tuple[str, str, bool]]:
    """Of MRPC or AFQMC, with whether they say the same. AFQMC's dev set serves as its test set."""
    if name == "mrpc":
        rows = (
            line.split("\t") for line in _lines(f"mrpc/msr-para-{'val' if split == 'dev' else split}.tsv")[1:]
        )
        return [(first, second, label == "1") for label, _, _, first, second in rows]
    lines = _lines("afqmc/train.txt")[:1000] if split == "dev" else _lines("afqmc/dev.txt")
    return [(first, second, label == "1") for first, second, label in (line.split("\t") for line in lines)]
