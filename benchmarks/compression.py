"""`compress` on test rows: `python -m benchmarks.compression FOLDER [--cases ...] [--untimed]`."""

import argparse
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nimbert
from benchmarks import worker
from benchmarks.cases import made
from benchmarks.engine import in_turn, started
from benchmarks.training.accuracy import Split, banking77, sst2, waimai
from benchmarks.workloads import BERT, DATA, Workload
from nimbert.data import read_examples

CHINESE_BERT, MOST_DROP, TIMED_TEXTS = "google-bert/bert-base-chinese", 1.5, 160
PEERS = ["transformers", "openvino-static"]


def resume() -> Split:
    return DATA / "resume_ner/train.char.bmes", DATA / "resume_ner/test.char.bmes"


@dataclass(frozen=True)
class Case:
    base: str
    split: Callable[[], Split]
    score: str
    least_teacher: float
    least_speed: float


CASES = {
    "sst2": Case(BERT, sst2, "accuracy", 90.5, 4),
    "banking77": Case(BERT, banking77, "accuracy", 92.5, 4),
    "waimai": Case(CHINESE_BERT, waimai, "accuracy", 89, 4),
    "resume": Case(CHINESE_BERT, resume, "f1", 94.5, 2),
}


@dataclass(frozen=True)
class OwnWorkload(Workload):
    sides: tuple[list[str], list[str]]

    def texts(self, split: str) -> list[str]:
        return self.sides[split == "test"]

    @property
    def folder(self) -> Path:
        return Path(f"{self.model}-peers")


def _texts(source: object, task: str) -> list[str]:
    texts = [example.text for example in read_examples(source, labelled=True, task=task)]
    return texts[:: max(1, len(texts) // TIMED_TEXTS)]


def _untaught(student: nimbert.Model, base: str, texts: list[str], folder: Path) -> Path:
    """The pretrained model that the student descends from, cut to its shape in the same way."""
    from nimbert.api.students import SMALL_MODELS
    from nimbert.checkpoints.checkpoint import read_checkpoint
    from nimbert.compression.cuts import Shape, cut
    from nimbert.tasks.embed import Embed
    from nimbert.text import language

    if not folder.exists():
        start = read_checkpoint(base)
        if start.config.width != student.width:
            start = read_checkpoint(SMALL_MODELS[language.detect(texts)])
        folder.mkdir()
        cut(start, Embed(), Shape.of(student.checkpoint.config), start.tokenizer.encode(texts, 512), folder)
    return folder


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def report(name: str, folder: Path, *, timed: bool) -> None:
    case = CASES[name]
    train, test = case.split()
    teacher = made(folder / name, nimbert.finetune, train, model=case.base)
    small = made(folder / f"{name}-small", lambda data, out: nimbert.compress(teacher, data, out), train)
    student = nimbert.load(small)
    sides = _texts(train, student.task), _texts(test, student.task)
    start = _untaught(student, case.base, sides[0], folder / f"{name}-untaught")
    direct = made(folder / f"{name}-direct", nimbert.finetune, train, model=start)
    large, taught, plain = (
        100 * nimbert.evaluate(one, test).flat()[case.score] for one in (teacher, small, direct)
    )
    print(f"\n## {name}: {student.info().layers} layers of width {student.width}\n")
    print(f"- teacher {large:.2f}; target {case.least_teacher} {_verdict(large >= case.least_teacher)}")
    print(f"- student {taught:.2f}; a drop of at most {MOST_DROP} {_verdict(large - taught <= MOST_DROP)}")
    print(f"- the same shape, fine-tuned directly, {plain:.2f}", flush=True)
    if timed:
        output = "tags" if student.task == "tag" else "logits"
        _time(
            *(
                OwnWorkload(name, str(one), output, 512, False, 0, case.least_speed, sides)
                for one in (teacher, small)
            )
        )


def _time(teacher: OwnWorkload, student: OwnWorkload) -> None:
    from benchmarks.convert import convert

    convert(teacher, ["openvino"])
    with (
        started(teacher, ["nimbert", *PEERS], single=False) as (teachers, _),
        started(student, ["nimbert"], single=False) as (students, _),
    ):
        seconds = in_turn(teachers | {"student": students["nimbert"]}, worker.time_all)
    gain = seconds["nimbert"] / seconds["student"]
    print(f"- {gain:.2f}x on the engine; target {student.target}x {_verdict(gain >= student.target)}")
    for peer in PEERS:
        engine = seconds[peer] / seconds["nimbert"]
        print(f"- {engine * gain:.1f}x the teacher in {peer}, of which the engine gives {engine:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--untimed", action="store_true", help="Only train and score, as on a busy machine.")
    chosen = parser.parse_args()
    os.environ.update(CI="true", NNCF_CI="1", TRANSFORMERS_VERBOSITY="error")  # no telemetry
    chosen.folder.mkdir(parents=True, exist_ok=True)
    for name in chosen.cases:
        report(name, chosen.folder.resolve(), timed=not chosen.untimed)


if __name__ == "__main__":
    main()
