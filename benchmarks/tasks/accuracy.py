"""Train every task on real data and score it: `python -m benchmarks.tasks.accuracy FOLDER`.

Models are kept in FOLDER. One that is there already is only scored, and a stopped run resumes.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import nimbert
from benchmarks.workloads import BERT, DATA

CHINESE, ROBERTA = "google-bert/bert-base-chinese", "FacebookAI/roberta-base"
SQUAD = "distilbert/distilbert-base-cased-distilled-squad"


def _squad2(articles: slice) -> Callable[[], object]:
    return lambda: {"data": json.loads((DATA / "squad2/dev-v2.0.json").read_bytes())["data"][articles]}


def _sighan(split: str) -> Callable[[], object]:
    sides = {"wrong": f"{split}15_error.txt", "right": f"{split}15_correct.txt"}
    return lambda: {
        side: (DATA / "sighan2015" / name).read_text(encoding="utf-8").splitlines()
        for side, name in sides.items()
    }


@dataclass(frozen=True)
class Case:
    model: str
    train: str | Callable[[], object] | None  # None scores the model as it is
    dev: str | None
    test: str | Callable[[], object]
    shown: dict[str, float | None]  # scores, and their floors
    columns: dict[str, object] = field(default_factory=dict)
    options: dict[str, object] = field(default_factory=dict)


_STSB = ("stsb/sts-train.csv", "stsb/sts-dev.csv", "stsb/sts-test.csv")
_STSB_COLUMNS = {"text": 6, "pair": 7, "label": 5}
_WNUT = ("wnut17/wnut17train.conll", "wnut17/emerging.dev.conll", "wnut17/emerging.test.annotated")
_CORRECTION = {"correction_f1": None, "detection_f1": None, "false_alarm_rate": None}
CASES = {
    "goemotions": Case(
        BERT, *(f"goemotions/{s}.tsv" for s in ("train", "dev", "test")), {"macro_f1": 46, "micro_f1": None}
    ),
    "stsb": Case(BERT, *_STSB, {"spearman": 84, "pearson": None}, _STSB_COLUMNS),
    "mrpc": Case(
        BERT, *(f"mrpc/msr-para-{s}.tsv" for s in ("train", "val", "test")), {"f1/1": 87, "accuracy": None}
    ),
    "sick": Case(
        BERT,
        *(f"sick/SICK_{s}.txt" for s in ("train", "trial", "test_annotated")),
        {"accuracy": None},
        {"label": "entailment_judgment"},
    ),
    "afqmc": Case(
        CHINESE, "afqmc/train.txt", None, "afqmc/dev.txt", {"accuracy": None, "majority_baseline": None}
    ),
    "resume": Case(CHINESE, *(f"resume_ner/{s}.char.bmes" for s in ("train", "dev", "test")), {"f1": 94.5}),
    "wnut": Case(BERT, *_WNUT, {"f1": 42}),
    "wnut-roberta": Case(ROBERTA, *_WNUT, {"f1": 42}),
    "xquad": Case(SQUAD, None, None, "xquad/xquad.en.json", {"f1": None, "exact_match": None}),
    "cmrc": Case(
        CHINESE,
        "cmrc2018/cmrc2018_dev.json",
        None,
        "cmrc2018/cmrc2018_trial.json",
        {"f1": None, "exact_match": None},
        options={"epochs": 1},
    ),
    "squad2-untuned": Case(
        SQUAD, None, None, _squad2(slice(12, None)), {"f1": None, "no_answer_accuracy": None}
    ),
    "squad2": Case(
        SQUAD,
        _squad2(slice(12)),
        None,
        _squad2(slice(12, None)),
        {"f1": None, "has_answer_f1": None, "no_answer_accuracy": None},
        options={"epochs": 1},
    ),
    "semeval": Case(
        BERT,
        "semeval2010_task8/TRAIN_FILE.TXT",
        None,
        "semeval2010_task8/TEST_FILE_FULL.TXT",
        {"relation_f1": 87},
    ),
    "sighan-untuned": Case(CHINESE, None, None, _sighan("test"), _CORRECTION, {"task": "correct"}),
    "sighan": Case(CHINESE, _sighan("train"), None, _sighan("test"), _CORRECTION),
    "stsb-embed": Case(BERT, *_STSB, {"spearman": 75}, _STSB_COLUMNS, {"task": "embed"}),
}


def source(data: str | Callable[[], object] | None) -> object:
    return data() if callable(data) else data and DATA / data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    chosen = parser.parse_args()
    print("| Case | From | Test scores (floor) |\n|---|---|---|")
    for name in chosen.cases:
        case = CASES[name]
        model = chosen.folder / name if case.train else case.model
        if case.train and not model.exists():
            train, dev = source(case.train), source(case.dev)
            nimbert.finetune(train, model, dev=dev, model=case.model, **case.columns, **case.options)
        scores = nimbert.evaluate(model, source(case.test), **case.columns).flat()
        shown = (
            f"{score} {100 * scores[score]:.1f}" + (f" ({floor})" if floor else "")
            for score, floor in case.shown.items()
        )
        print(f"| {name} | {case.model.partition('/')[2]} | {', '.join(shown)} |", flush=True)


if __name__ == "__main__":
    main()
