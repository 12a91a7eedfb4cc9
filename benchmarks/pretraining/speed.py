"""Time pretraining beside the Trainer: `python -m benchmarks.pretraining.speed [--sizes ...]`.

Both learn masked words and next sentences from the same pairs, with the same vocabulary, batches and dropout.
"""

import argparse
import logging
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import nimbert
from benchmarks.training.trainer import SETTINGS, tune_allocator
from benchmarks.workloads import BERT, DATA
from nimbert.data.records import read_records

TARGET, MOST_PREPARING = 3, 0.05
CORPUS, BATCH, WARM_UP = DATA / "wikipedia_en/wiki_00", 32, 2
STEPS = {"mini": 12, "base": 3}


def _ours(folder: Path, size: str) -> tuple[float, float]:
    """Tokens a second, and the share of the time that goes on making batches."""
    from nimbert.pretraining.feeds import Feed
    from nimbert.training.loop import Loop

    logging.getLogger("nimbert").setLevel("ERROR")
    examples, step, marks, batches = Feed.examples, Loop._backpropagate, [], []

    def timed_examples(*arguments: object) -> object:
        started, batch = time.perf_counter(), examples(*arguments)
        batches.append((time.perf_counter() - started, batch.windows.rows))
        return batch

    def timed_step(*arguments: object) -> float:
        marks.append(time.perf_counter())
        return step(*arguments)

    Feed.examples, Loop._backpropagate = timed_examples, timed_step
    Loop._end_epoch = lambda loop, history, last: last and _finish(loop, history)
    steps = WARM_UP + STEPS[size] + 1
    nimbert.pretrain(
        CORPUS, out=folder / "model", size=size, tokenizer=BERT, steps=steps, batch_size=BATCH, dropout=0.1
    )
    seconds = statistics.median(b - a for a, b in pairwise(marks[WARM_UP:]))
    preparing, tokens = map(statistics.mean, zip(*batches[-STEPS[size] :], strict=True))
    return tokens / seconds, preparing / seconds


def _finish(loop: object, history: object) -> None:
    history.ends.append(len(history.steps))
    loop.run.save_best(1, loop.optimizer.weights)


def _theirs(folder: Path, size: str, setting: str) -> tuple[float, float]:
    import transformers

    tune_allocator(setting)
    examples, marks = [], []
    for _, row in read_records(folder / "pairs.tfrecord", (), 1 << 20):
        ids = list(row["input_ids"])
        for place, token in zip(row["masked_lm_positions"], row["masked_lm_ids"], strict=True):
            ids[place] = token or ids[place]
        label = row["next_sentence_labels"][0]
        examples.append(
            {"input_ids": ids, "token_type_ids": row["segment_ids"], "next_sentence_label": label}
        )

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            marks.append(time.perf_counter())

    def collate(rows: list[dict]) -> object:
        tokens.append(sum(len(row["input_ids"]) for row in rows))
        return masking(rows)

    tokens, masking = (
        [],
        transformers.DataCollatorForLanguageModeling(transformers.AutoTokenizer.from_pretrained(BERT)),
    )
    arguments = transformers.TrainingArguments(
        folder / "trainer",
        max_steps=WARM_UP + STEPS[size] + 1,
        per_device_train_batch_size=BATCH,
        use_cpu=True,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
        **SETTINGS[setting] | {"train_sampling_strategy": "random"},  # nearly all pairs are full
    )
    model = transformers.BertForPreTraining(transformers.AutoConfig.from_pretrained(folder / "model"))
    trainer = transformers.Trainer(model, arguments, collate, examples, callbacks=[Clock()])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return statistics.mean(tokens) / statistics.median(b - a for a, b in pairwise(marks[WARM_UP:])), 0


def _apart(function: object, *arguments: object) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument(
        "--settings", nargs="*", choices=SETTINGS, default=["defaults", "tuned+bf16", "tuned+bf16+malloc"]
    )
    chosen = parser.parse_args()
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    print("| Size | Trained by | Tokens/s | |\n|---|---|--:|---|")
    for size in chosen.sizes:
        with TemporaryDirectory() as folder:
            nimbert.tfrecord(CORPUS, out=f"{folder}/pairs.tfrecord", tokenizer=BERT, copies=1)
            ours, preparing = _apart(_ours, Path(folder), size)
            verdict = f"target {MOST_PREPARING:.0%} {'met' if preparing < MOST_PREPARING else 'MISSED'}"
            print(f"| {size} | nimbert | {ours:,.0f} | {preparing:.1%} on data; {verdict} |")
            for setting in chosen.settings:
                theirs, _ = _apart(_theirs, Path(folder), size, setting)
                verdict = f"target {TARGET}x {'met' if ours >= TARGET * theirs else 'MISSED'}"
                print(f"| {size} | {setting} | {theirs:,.0f} | {ours / theirs:.2f}x; {verdict} |", flush=True)


if __name__ == "__main__":
    main()
