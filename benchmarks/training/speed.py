"""Time fine-tuning beside the Trainer: `python -m benchmarks.training.speed [--jobs NAME...]`."""

import argparse
import logging
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory

import nimbert
from benchmarks.training import trainer
from benchmarks.training.jobs import JOBS, Job, Rows

MOST_MEMORY, LARGE_MEMORY_TARGET_MB, GPU_TARGET = 0.6, 12_000, 2


def _our_epoch_seconds(job: Job, rows: Rows, precision: str, epochs: int, device: str) -> list[float]:
    """The whole of `finetune` runs, for its memory. As for the Trainer, only the steps are timed."""
    from nimbert.training.loop import Loop

    logging.getLogger("nimbert").setLevel("ERROR")
    marks, end_epoch = [time.perf_counter()], Loop._end_epoch

    def timed(*arguments: object, last: bool) -> bool:
        marks.append(time.perf_counter())
        stalled = end_epoch(*arguments, last=last)
        marks.append(time.perf_counter())
        return stalled

    Loop._end_epoch = timed
    options = {"epochs": epochs, "batch_size": job.batch_size, "precision": precision, "device": device}
    options |= {"model": job.model, "task": job.task, "long": "truncate"}
    with TemporaryDirectory() as folder:
        nimbert.finetune(rows, f"{folder}/model", dev=rows[:4], **options)
    return [end - begin for begin, end in zip(marks[::2], marks[1::2], strict=False)]


def _measure(job: Job, rows: Rows, name: str, epochs: int, device: str) -> tuple[float, float]:
    """The fastest epoch after the first, which warms up and compiles, and the peak memory in MB."""
    run = trainer.epoch_seconds if name in trainer.SETTINGS else _our_epoch_seconds
    seconds = run(job, rows, name.removeprefix("nimbert-"), epochs, device)
    return min(seconds[1:]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def compare(job: Job, names: list[str], epochs: int, device: str) -> None:
    rows, results = job.rows(), {}
    tokens = job.tokens(rows)
    print(f"\n## {job.name}: {job.steps} batches of {job.batch_size}, {tokens:,} tokens\n")
    print("| Trained by | Tokens/s | nimbert's lead | Peak memory, MB |\n|---|--:|--:|--:|")
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, memory = results[name] = process.submit(
                _measure, job, rows, name, epochs, device
            ).result()
        print(
            f"| {name} | {tokens / seconds:,.0f} | {seconds / results[names[0]][0]:.2f}x | {memory:,.0f} |",
            flush=True,
        )

    seconds, memory = results[names[0]]
    if job.target is None:
        peak = max(memory for _, memory in results.values())
        print(f"\n- target {LARGE_MEMORY_TARGET_MB:,} MB {_verdict(peak <= LARGE_MEMORY_TARGET_MB)}")
    elif peers := [results[name] for name in names if name in trainer.SETTINGS]:
        fastest, leanest = map(min, zip(*peers, strict=True))
        target, share = GPU_TARGET if device == "cuda" else job.target, memory / leanest
        lead = fastest / seconds
        print(f"\n- {lead:.2f}x its fastest; target {target}x {_verdict(lead >= target)}")
        print(f"- {share:.0%} of its least memory; target {MOST_MEMORY:.0%} {_verdict(share <= MOST_MEMORY)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--ours", nargs="+", choices=["auto", "int8", "fp32"], default=["auto"])
    parser.add_argument("--settings", nargs="*", choices=trainer.SETTINGS, default=list(trainer.SETTINGS))
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    chosen = parser.parse_args()
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    for job in map(JOBS.get, chosen.jobs):
        ours = [f"nimbert-{precision}" for precision in chosen.ours]
        compare(job, ours + (chosen.settings if job.target else []), chosen.epochs, chosen.device)


if __name__ == "__main__":
    main()
