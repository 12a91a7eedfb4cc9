"""Time generation beside CTranslate2 and transformers: `python -m benchmarks.generation.speed [--jobs ...]`.

Each engine has a process of its own, and they take turns. A peer gets the fastest of its settings.
"""

import argparse
import gzip
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product

import nimbert
from benchmarks.workloads import DATA, GPT2, T5
from nimbert import cache
from nimbert.backends.cpu.threads import available

NEW_TOKENS, PREFIX = 64, "translate English to German: "
Write = Callable[[list[str]], list[str]]


@dataclass(frozen=True)
class Job:
    model: str
    count: int  # of texts
    target: float | None  # against CTranslate2
    together: bool = True  # or in a call each
    beams: int = 1
    drawn: bool = False

    def texts(self, split: str) -> list[str]:
        if self.model == T5:
            name = {"dev": "val", "test": "test_2016_flickr"}[split]
            lines = gzip.decompress((DATA / f"multi30k/{name}.en.gz").read_bytes()).decode().splitlines()
            return [PREFIX + line for line in lines[: self.count]]
        files = sorted(DATA.glob("bbc_news/*/*.txt"))[split == "test" :: 130][: self.count]
        return [" ".join(file.read_text(encoding="latin-1").split("\n\n")[1].split()[:13]) for file in files]


JOBS = {
    "batch": Job(GPT2, 16, 2),
    "one": Job(GPT2, 8, 1.3, together=False),
    "one-drawn": Job(GPT2, 8, None, together=False, drawn=True),  # nothing repeats, so no guess can help
    "translate": Job(T5, 1000, 1.5, beams=4),
    "translate-one": Job(T5, 40, None, together=False, beams=4),
}


def _nimbert(job: Job) -> dict[str, Callable[[], Write]]:
    model = nimbert.load(job.model, device="cpu")
    options = {"max_new_tokens": NEW_TOKENS, "beams": job.beams, "top_k": 50 if job.drawn else None}
    options["min_new_tokens"] = NEW_TOKENS if job.model == GPT2 else 0
    return {"defaults": lambda: lambda texts: [one.text for one in model.generate(texts, **options)]}


def _ctranslate2(job: Job) -> dict[str, Callable[[], Write]]:
    import ctranslate2
    import transformers

    folder, cores = cache.folder().parent / "benchmarks" / job.model.replace("/", "-"), available()
    if not folder.exists():
        ctranslate2.converters.TransformersConverter(job.model).convert(str(folder), quantization="int8")
    tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)

    def opened(streams: int, size: int) -> Write:
        kind = ctranslate2.Generator if job.model == GPT2 else ctranslate2.Translator
        engine = kind(str(folder), compute_type="int8", inter_threads=streams, intra_threads=cores // streams)
        options = {"max_batch_size": size, "beam_size": job.beams, "sampling_topk": 50 if job.drawn else 1}

        def write(texts: list[str]) -> list[str]:
            tokens = list(map(tokenizer.convert_ids_to_tokens, tokenizer(texts).input_ids))
            if job.model == GPT2:
                lengths = {
                    "max_length": NEW_TOKENS,
                    "min_length": NEW_TOKENS,
                    "include_prompt_in_result": False,
                }
                return [
                    tokenizer.decode(one.sequences_ids[0])
                    for one in engine.generate_batch(tokens, **lengths, **options)
                ]
            results = engine.translate_batch(tokens, max_decoding_length=NEW_TOKENS, **options)
            return [tokenizer.convert_tokens_to_string(one.hypotheses[0]) for one in results]

        return write

    sizes = [1] if not job.together else [8, 16] if job.model == GPT2 else [8, 16, 32, 64]
    return {
        f"batch {size}, {streams}×{cores // streams} threads": lambda streams=streams, size=size: opened(
            streams, size
        )
        for streams, size in product({1, cores if job.together else 1}, sizes)
    }


def _transformers(job: Job) -> dict[str, Callable[[], Write]]:
    import transformers

    causal = job.model == GPT2
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        job.model, padding_side="left" if causal else "right"
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = getattr(
        transformers, "AutoModelForCausalLM" if causal else "AutoModelForSeq2SeqLM"
    ).from_pretrained(job.model)
    options = {"max_new_tokens": NEW_TOKENS, "min_new_tokens": NEW_TOKENS * causal, "num_beams": job.beams}

    def write(texts: list[str]) -> list[str]:
        order, written = sorted(range(len(texts)), key=lambda i: len(texts[i])), {}
        for chosen in (order[start : start + 32] for start in range(0, len(order), 32)):
            batch = tokenizer([texts[i] for i in chosen], padding=True, return_tensors="pt")
            ids = model.generate(**batch, **options, do_sample=job.drawn)[
                :, batch.input_ids.shape[1] * causal :
            ]
            written |= zip(chosen, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
        return [written[i] for i in range(len(texts))]

    return {"batch 32, sorted" if job.together else "batch 1": lambda: write}


ENGINES = {"nimbert": _nimbert, "ctranslate2": _ctranslate2, "transformers": _transformers}
_write: Write


def _seconds(job: Job, texts: list[str]) -> float:
    started = time.perf_counter()
    for call in [texts] if job.together else [[text] for text in texts]:
        _write(call)
    return time.perf_counter() - started


def _start(job: Job, engine: str) -> str:
    """Open it with the settings that are fastest on dev texts."""
    global _write
    settings, texts, times = ENGINES[engine](job), job.texts("dev")[:128], {}
    for name, opened in settings.items() if len(settings) > 1 else ():
        _write = opened()
        times[name] = min(_seconds(job, texts) for _ in range(2))
    best = min(settings, key=lambda name: times.get(name, 0))
    _write = settings[best]()
    _write(texts[:1])
    return best


def compare(name: str, engines: list[str], rounds: int) -> None:
    job, context = JOBS[name], multiprocessing.get_context("spawn")
    processes = {engine: ProcessPoolExecutor(1, context) for engine in engines}
    settings = {engine: process.submit(_start, job, engine).result() for engine, process in processes.items()}
    texts, times = job.texts("test"), {engine: [] for engine in engines}
    for turn, engine in product(range(rounds), engines):
        if not turn or engine != "transformers":  # which is too far behind to need a median
            times[engine].append(processes[engine].submit(_seconds, job, texts).result())
    work, unit = (len(texts) * NEW_TOKENS, "tokens/s") if job.model == GPT2 else (len(texts), "sentences/s")
    for engine, process in processes.items():
        process.shutdown()
        seconds = statistics.median(times[engine])
        lead = seconds / statistics.median(times[engines[0]])
        verdict = f"target {job.target}x {'met' if lead >= (job.target or 0) else 'MISSED'}"
        shown = f"{lead:.2f}x {verdict if job.target and engine == 'ctranslate2' else ''}"
        print(
            f"| {name} | {engine} | {settings[engine]} | {work / seconds:,.1f} {unit} | {shown} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--rounds", type=int, default=3)
    chosen = parser.parse_args()
    os.environ.update(HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    os.environ["CT2_USE_EXPERIMENTAL_PACKED_GEMM"] = "1"  # it helps where CTranslate2 takes MKL, as on Intel
    print("| Job | Engine | Settings | Rate | nimbert's lead |\n|---|---|---|--:|--:|")
    for name in chosen.jobs:
        compare(name, chosen.engines, chosen.rounds)


if __name__ == "__main__":
    main()
