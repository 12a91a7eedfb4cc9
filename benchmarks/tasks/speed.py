"""Each task's rate as a share of its encoder and head alone: `python -m benchmarks.tasks.speed`.

The smallest usual encoder is the hardest case, since it leaves least time for all else.
"""

import argparse
import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

import nimbert
from benchmarks.tasks.accuracy import CASES, CHINESE, source
from benchmarks.workloads import DATA, MINILM
from nimbert.api.columns import asked_columns
from nimbert.data import read_examples
from nimbert.runtime.inputs import slabs
from nimbert.training import finetune, losses
from nimbert.training.history import Validation
from nimbert.training.loop import Loop
from nimbert.training.optimizer import Optimizer
from nimbert.training.validation import Lessons

TARGET, _WORDS_ON_A_PAGE = 0.85, 500
JOBS = ("goemotions", "stsb", "wnut", "xquad", "semeval", "sighan", "stsb-embed")


def _fastest(*works: Callable[[], object], rounds: int = 3) -> list[float]:
    """The works take turns, so that a slow spell hurts all alike."""
    seconds = np.zeros((rounds, len(works)))
    for turn, index in np.ndindex(seconds.shape):
        started = time.perf_counter()
        works[index]()
        seconds[turn, index] = time.perf_counter() - started
    return seconds.min(axis=0).tolist()


def predicting(model: nimbert.Model, texts: list) -> tuple[int, float, float]:
    """The tokens, overlap included; the seconds end to end; and those of the network on ready tokens."""
    runner, task = model.runner, model.runner.task()
    reading = runner.reading(task, None)
    ready = [task.encode(reading, slab) for slab in slabs(texts, pairs=None, threads=runner.engine.threads)]

    def network() -> None:
        deque(runner.network(task, ready), maxlen=0)

    return sum(slab.windows.rows for slab in ready), *_fastest(lambda: model.predict(texts), network)


@contextmanager
def _clocked(owner: type, method: str, seconds: list[float], *, then_stop: bool = False) -> Iterator[None]:
    real = getattr(owner, method)

    def timed(*given: object) -> object:
        started = time.perf_counter()
        result = real(*given)
        seconds.append(time.perf_counter() - started)
        if then_stop:
            raise StopIteration
        return result

    with patch.object(owner, method, timed):
        yield


def training(train: Callable[[], object]) -> float:
    """Tokenising, targets, steps and dev scores, against the same steps and dev pass with a trivial loss."""

    def only_the_network(task, dev, objective, processes) -> Validation:
        deque(objective.predict(np.arange(len(objective))), maxlen=0)
        return Validation([0.0], {}, "")

    with _clocked(Optimizer, "update", [], then_stop=True), suppress(StopIteration):
        train()  # one step, which compiles the kernels
    trivial = dict.fromkeys(losses.LOSSES, lambda outputs, _: outputs.mean(1))
    bare: list[float] = []
    with ExitStack() as stack, suppress(StopIteration):
        stack.enter_context(patch.dict(losses.LOSSES, trivial))
        stack.enter_context(patch.object(finetune, "validate", only_the_network))
        stack.enter_context(_clocked(Loop, "_take_steps", bare, then_stop=True))
        train()
    whole: list[float] = []
    with _clocked(Lessons, "of", whole), _clocked(Loop, "_take_steps", whole):
        train()
    return sum(bare) / sum(whole)


def _documents(model: nimbert.Model) -> None:
    words = " ".join(
        path.read_text(encoding="latin-1") for path in sorted(DATA.glob("bbc_news/tech/*"))
    ).split()
    for pages in (10, 100):
        text = " ".join(words[: pages * _WORDS_ON_A_PAGE])
        _row(
            f"{model.task}, {pages} pages",
            *predicting(model, [text if model.task == "tag" else ("Who won?", text)]),
        )


def _row(name: str, tokens: int, whole: float, bare: float, trained: float | None = None) -> None:
    shares = (
        f"{share:.0%}{' MISSED' * (share < TARGET)}" if share else "" for share in (bare / whole, trained)
    )
    print(f"| {name} | {tokens / whole:,.0f} | {' | '.join(shares)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--model", default=MINILM, help="for all but Chinese spelling")
    chosen = parser.parse_args()
    logging.getLogger("nimbert").setLevel("ERROR")
    print("| Task | Tokens/s | Predicting | Training |\n|---|--:|--:|--:|")
    for job in chosen.jobs:
        case, base = CASES[job], CHINESE if job == "sighan" else chosen.model
        data, options = source(case.test), {**case.columns, **case.options, "epochs": 1, "restart": True}
        with TemporaryDirectory() as folder:
            trained = training(lambda: nimbert.finetune(data, f"{folder}/m", model=base, **options))  # noqa: B023
            model = nimbert.load(f"{folder}/m")
            asked = asked_columns(case.columns.get("text"), case.columns.get("pair"))
            texts = [row.input for row in read_examples(data, asked, labelled=False, task=model.task)]
            _row(f"{model.task}, {job}", *predicting(model, texts), trained)
            if model.task in ("tag", "answer"):
                _documents(model)


if __name__ == "__main__":
    main()
