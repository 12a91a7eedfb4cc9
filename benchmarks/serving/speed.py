"""Embedding over HTTP beside infinity-emb: `python -m benchmarks.serving.speed [--infinity COMMAND]`."""

import argparse
import os
import signal
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import batched

import uvloop

import nimbert
from benchmarks.serving.load import NIMBERT, answered, request, server
from benchmarks.workloads import MINILM, WORKLOADS

SENTENCES, ROUNDS, LEAD_TARGET, SHARE_TARGET = 640, 5, 2, 0.8
# Its optimum engine takes the quantised file of this copy.
ENGINES = {"optimum": "Xenova/all-MiniLM-L6-v2", "torch": MINILM, "ctranslate2": MINILM}


def _medians(timers: dict[str, Callable[[], float]]) -> dict[str, float]:
    """They take turns, after a round to warm up."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(1 + ROUNDS)][1:]
    return {name: statistics.median(seconds[name] for seconds in rounds) for name in timers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--infinity", help="The infinity_emb command, from an environment of its own.")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--batch-sizes", nargs="+", default=["8"])
    chosen = parser.parse_args()
    os.environ.update(DO_NOT_TRACK="1", INFINITY_ANONYMOUS_USAGE_STATS="0")
    texts, model = WORKLOADS["minilm"].texts("test")[:SENTENCES], nimbert.load(MINILM)

    def in_process() -> float:
        started = time.perf_counter()
        model.embed(texts)
        return time.perf_counter() - started

    commands = {"nimbert": [*NIMBERT, MINILM]}
    for engine in chosen.engines if chosen.infinity else ():
        for size in chosen.batch_sizes:
            commands[f"infinity, {engine}, batches of {size}"] = [
                *(chosen.infinity, "v2", "--model-id", ENGINES[engine], "--served-model-name", MINILM),
                *("--engine", engine, "--batch-size", size, "--device", "cpu", "--url-prefix", ""),
                *("--no-model-warmup", "--no-bettertransformer", "--log-level", "warning"),
                *(("--dtype", "int8") if engine == "torch" else ()),
            ]

    with ExitStack() as servers:
        running = {name: servers.enter_context(server(command)) for name, command in commands.items()}

        def over_http(name: str, count: int, size: int, clients: int) -> float:
            path = "/v1/embeddings" if name == "nimbert" else "/embeddings"
            bodies = (
                {"model": MINILM, "input": part, "encoding_format": "base64"}
                for part in batched(texts[:count], size, strict=False)
            )
            port, process = running[name]
            process.send_signal(signal.SIGCONT)
            seconds = uvloop.run(answered(port, [request(path, body) for body in bodies], clients))
            process.send_signal(signal.SIGSTOP)  # an idle server may poll or spin in another's turn
            return seconds

        for count, size, clients in (
            (100, 1, 1),
            (len(texts), 1, 32),
            (len(texts), 64, 1),
            (len(texts), 64, 4),
        ):
            timers = {name: partial(over_http, name, count, size, clients) for name in running}
            seconds = _medians(timers | ({"in process": in_process} if size > 1 else {}))
            print(f"\n## {clients} clients, {size} sentences a request\n")
            print("| Server | Sentences/s | Lead |\n|---|--:|--:|")
            for name, taken in seconds.items():
                print(f"| {name} | {count / taken:,.0f} | {taken / seconds['nimbert']:.2f}x |", flush=True)
            ours, alone = seconds.pop("nimbert"), seconds.pop("in process", None)
            if alone:
                print(f"\n- {alone / ours:.0%} of the rate in process; the target is {SHARE_TARGET:.0%}")
            elif clients > 1 and seconds:
                print(f"\n- {min(seconds.values()) / ours:.2f}x the fastest; the target is {LEAD_TARGET}x")


if __name__ == "__main__":
    main()
