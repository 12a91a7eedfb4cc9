"""Each job: its rows, its model, and what nimbert is called with."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from random import Random

import nimbert
from benchmarks.cases import made
from benchmarks.overview.peers import NEW_TOKENS, PRETRAINING_BATCH, VOCABULARY, Rows, network
from benchmarks.workloads import BERT, DATA, MINILM, T5
from nimbert.data import Columns, annotated, read_examples

_DISTILBERT, _DISTILGPT2 = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2"
_CHINESE, _TRAINING_ROWS = "google-bert/bert-base-chinese", 1200


@cache
def _read(file: str, task: str, label: str | None = None) -> Rows:
    """In random order, so that a few rows are like many."""
    examples = annotated(read_examples(DATA / file, Columns(label=label), labelled=True, task=task))[1]
    rows = [
        {"text": one.text, **({"pair": one.pair} if one.pair else {}), "label": one.label} for one in examples
    ]
    return Random(0).sample(rows, len(rows))


def _questions() -> Rows:
    return [row | {"label": row["label"].partition(":")[0]} for row in _read("trec/TREC.train", "classify")]


def _sentences() -> Rows:
    return [{"text": row["text"]} for row in _read("wikigold/wikigold.conll.txt", "tag")]


def _masked() -> Rows:
    return [{"text": row["text"].replace(" ", " [MASK] ", 1)} for row in _sentences() if " " in row["text"]]


def _openings(prefix: str = "") -> Rows:
    return [{"text": prefix + " ".join(row["text"].split()[:12])} for row in _sentences()]


def _misspelt() -> Rows:
    return [{"text": line} for line in (DATA / "sighan2015/test15_error.txt").read_text("utf-8").splitlines()]


def _paragraphs() -> Rows:
    return [
        {"text": line} for line in (DATA / "wikitext2/test.txt").read_text("utf-8").splitlines() if line[200:]
    ]


def _rewordings() -> Rows:
    return [
        {"prediction": row["pair"], "reference": row["text"]} for row in _read("rte/train.tsv", "classify")
    ]


_emotions = partial(_read, "goemotions/dev.tsv", "multilabel")
_related = partial(_read, "sick/SICK_train.txt", "regress", "relatedness_score")
_relations = partial(_read, "semeval2010_task8/TRAIN_FILE.TXT", "relate")
_TRAINED = {
    "classify": _questions,
    "multilabel": _emotions,
    "regress": _related,
    "relate": _relations,
    "tag": lambda: [
        row | {"label": list(map(list, row["label"]))} for row in _read("wnut17/wnut17train.conll", "tag")
    ],
    "answer": lambda: [
        {"question": row["text"], "context": row["pair"], "answer": row["label"][0].label}
        for row in _read("xquad/xquad.en.json", "answer")[-200:]
    ],
}


@dataclass(frozen=True)
class Case:
    command: str
    peer: str | None
    source: Callable[[], Rows]
    sizes: tuple[int, ...]
    model: str | None = None  # a hub name, or a task that MiniLM has learnt
    options: dict[str, object] = field(default_factory=dict)
    out: str | None = None  # the suffix of what it must write
    unit: str = "rows"

    def rows(self, size: int, folder: Path) -> Rows:
        if self.command == "explain":
            return [{"text": " ".join(self.source()[0]["text"].split()[:size])}]
        if self.command == "search":
            index = made(folder / f"index-{size}", partial(nimbert.index, MINILM), self._first(size))
            return [{"text": "Who wrote the first novel?", "index": str(index)}]
        if self.command == "pretrain":
            return [row | {"steps": size} for row in self._first(25 * size)]
        labelled = self.command in ("evaluate", "finetune", "compress")
        return [{key: row[key] for key in row if labelled or key != "label"} for row in self._first(size)]

    def _first(self, count: int) -> Rows:
        return list(islice(cycle(self.source()), count))

    def place(self, folder: Path) -> str | None:
        return str(folder / self.model) if self.model in _TRAINED else self.model

    def arguments(self, model: object, data: object, rows: Rows) -> tuple[list, dict[str, object]]:
        """`data` is `rows`, or their file."""
        given = {
            "explain": [model, rows[0].get("text")],
            "search": [rows[0].get("index"), rows[0].get("text")],
            "score": [data, data],
            "export": [model],
            "prepare": [model],
        }.get(self.command, [model, data] if self.model else [data])
        return given, self.options | ({"steps": rows[0]["steps"]} if self.command == "pretrain" else {})


_ROWS, _FEWER = (1, 50, 500), (1, 8, 80)
_WRITING = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS, "beams": 1}
_PRETRAINING = {"recipe": "roberta", "size": "tiny", "tokenizer": BERT, "batch_size": PRETRAINING_BATCH}
CASES = {
    "classify": Case("predict", "logits", _questions, _ROWS, "classify"),
    "multilabel": Case("predict", "logits", _emotions, _ROWS, "multilabel"),
    "regress": Case("predict", "logits", _related, _ROWS, "regress"),
    "relate": Case("predict", "logits", _relations, _ROWS, "relate"),
    "tag": Case("predict", "tags", _sentences, _ROWS, "tag"),
    "answer": Case("predict", "tags", partial(_read, "xquad/xquad.en.json", "answer"), _FEWER, "answer"),
    "fill": Case("predict", "masks", _masked, _FEWER, _DISTILBERT),
    "correct": Case("predict", "words", _misspelt, (1, 4, 40), _CHINESE, {"task": "correct"}),
    "embed": Case("embed", "embed", _sentences, _ROWS, MINILM, out=".npy"),
    "lm": Case("generate", "lm", _openings, _FEWER, _DISTILGPT2, _WRITING),
    "seq2seq": Case(
        "generate", "seq2seq", partial(_openings, "translate English to German: "), _FEWER, T5, _WRITING
    ),
    "explain": Case("explain", "explain", _paragraphs, (2, 10, 100), "classify", unit="words"),
    "evaluate": Case("evaluate", "evaluate", _questions, (10, 100, 1000), "classify"),
    "index": Case("index", "index", _sentences, _ROWS, MINILM, out=""),
    "search": Case("search", "search", _questions, (10, 500, 5000)),
    "dedupe": Case("dedupe", "dedupe", _questions, (10, 100, 1000), MINILM),
    "score": Case("score", "score", _rewordings, (10, 250, 2500)),
    "tokenizer": Case("tokenizer", "tokenizer", _paragraphs, (10, 500, 5000), None, {"size": VOCABULARY}, ""),
    "tfrecord": Case("tfrecord", None, _paragraphs, (10, 100, 1000), None, {"tokenizer": BERT}, ".tfrecord"),
    "finetune": Case(
        "finetune",
        "finetune",
        _questions,
        (40, 150, 1500),
        None,
        {"model": MINILM, "epochs": 2, "batch_size": 32},
        "",
    ),
    "pretrain": Case("pretrain", "pretrain", _paragraphs, (1, 2, 20), None, _PRETRAINING, "", "steps"),
    "compress": Case(
        "compress", None, lambda: _questions()[::-1], (_TRAINING_ROWS,), "classify", {"max_drop": 50}, ""
    ),
    "export": Case("export", "export", _questions, (1,), "classify", out=".onnx", unit="model"),
    "prepare": Case("prepare", "prepare", _questions, (1,), "classify", out="", unit="model"),
}


def set_up(folder: Path) -> None:
    """The models of both sides. What is there already is kept."""
    import transformers
    from ctranslate2.converters import TransformersConverter

    from benchmarks.convert import convert

    for task, rows in _TRAINED.items():
        made(
            folder / task, nimbert.finetune, rows()[::-1][:_TRAINING_ROWS], model=MINILM, task=task, epochs=2
        )
    made(folder / "pretrain", nimbert.pretrain, _paragraphs()[:50], steps=1, **_PRETRAINING)
    for name, model, output in (
        ("logits", str(folder / "classify"), "logits"),
        ("tags", str(folder / "tag"), "tags"),
        ("masks", _DISTILBERT, "words"),
        ("words", _CHINESE, "words"),
        ("vector", MINILM, "vector"),
    ):
        convert(network(folder, name, model, output), ["onnx"])
    for name, model in (("lm", _DISTILGPT2), ("seq2seq", T5)):
        if not (place := folder / f"peer-{name}").exists():
            TransformersConverter(model).convert(str(place), quantization="int8")
            transformers.AutoTokenizer.from_pretrained(model).backend_tokenizer.save(
                str(place / "tokenizer.json")
            )
