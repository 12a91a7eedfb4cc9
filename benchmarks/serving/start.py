"""From starting a bundle to its first answer: `python -m benchmarks.serving.start [MODEL...]`."""

import asyncio
import os
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nimbert
from benchmarks.serving.load import NIMBERT, answered, request, server
from benchmarks.workloads import MINILM

TARGET_SECONDS = 2


def _seconds(model: object, cache: Path) -> float:
    started, settings = time.perf_counter(), {"NIMBERT_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
    with server([*NIMBERT, str(model)], env=os.environ | settings) as (port, _):
        asyncio.run(answered(port, [request("/v1/predict", {"inputs": "a fine film"})], 1))
        return time.perf_counter() - started


def main() -> None:
    print(f"| Model | Unprepared, s | Prepared, s (the target is {TARGET_SECONDS}) |\n|---|--:|--:|")
    for model in sys.argv[1:] or [MINILM, "dslim/bert-base-NER"]:
        with TemporaryDirectory() as folder:
            bundle = nimbert.prepare(model, Path(folder, "bundle"))
            prepared = sorted(_seconds(bundle, bundle / "cache") for _ in range(3))[1]
            print(f"| {model} | {_seconds(model, Path(folder, 'empty')):.1f} | {prepared:.2f} |", flush=True)


if __name__ == "__main__":
    main()
