"""What a user would otherwise run for each job, as a function, a command and a server.

`python -m benchmarks.overview.peers JOB FOLDER (FILE | --host HOST --port PORT)`. These are bare scripts:
they read only JSON Lines, check nothing, and leave spans, thresholds and long texts undone.
"""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.workloads import BERT, MINILM, Workload

NEW_TOKENS, PRETRAINING_BATCH, VOCABULARY = 24, 32, 8000
Rows = list[dict[str, Any]]
Job = Callable[[Rows], object]


@dataclass(frozen=True)
class Network(Workload):
    place: Path

    @property
    def folder(self) -> Path:
        return self.place


def network(folder: Path, name: str, model: str = "", output: Any = "logits") -> Network:
    return Network(name, model, output, 512, False, 16, 0, folder / f"peer-{name}")


def inputs(rows: Rows) -> list:
    return [(row["text"], row["pair"]) if "pair" in row else row["text"] for row in rows]


def _encoder(name: str, folder: Path) -> Callable[[list], list]:
    """One text gets every core, and many get a batch on each."""
    from benchmarks.contenders import PEERS, Layout, batched

    own, cores = network(folder, name), os.process_cpu_count()

    @cache
    def opened(layout: Layout) -> Callable[[list], list]:
        return batched(own, PEERS["onnxruntime-dynamic"].open(own, layout), layout, 8)

    return lambda texts: opened(Layout(1, cores) if len(texts) < 16 else Layout(cores, 1))(texts)


def _likeliest(name: str, folder: Path) -> Job:
    run = _encoder(name, folder)
    return lambda rows: [logits.argmax(-1).tolist() for logits in run(inputs(rows))]


def _embed(folder: Path) -> Job:
    run = _encoder("vector", folder)
    return lambda rows: np.array(run(inputs(rows)))


def _evaluate(folder: Path) -> Job:
    from sklearn.metrics import classification_report

    run, config = _likeliest("logits", folder), json.loads((folder / "classify/config.json").read_bytes())
    return lambda rows: classification_report(
        [config["label2id"][row["label"]] for row in rows], run(rows), zero_division=0
    )


def _explain(folder: Path) -> Job:
    run = _encoder("logits", folder)

    def weights(rows: Rows) -> list:
        words = rows[0]["text"].split()
        logits = np.array(run([" ".join(words[:i] + words[i + 1 :]) for i in range(len(words) + 1)]))
        return (logits[-1] - logits[:-1])[:, logits[-1].argmax()].tolist()

    return weights


def _index(folder: Path) -> Job:
    import faiss

    embed = _embed(folder)

    def save(rows: Rows) -> None:
        index = faiss.IndexFlatIP((vectors := embed(rows)).shape[1])
        index.add(vectors)
        with TemporaryDirectory() as out:
            faiss.write_index(index, f"{out}/index")
            Path(out, "rows.json").write_text(json.dumps(rows))

    return save


def _search(folder: Path) -> Job:
    import faiss

    embed = _embed(folder)

    @cache
    def opened(index: str, width: int) -> tuple[np.ndarray, list[bytes]]:
        vectors = np.fromfile(f"{index}/vectors.bin", np.float32).reshape(-1, width)
        return vectors, Path(index, "rows.jsonl").read_bytes().splitlines()

    def best(rows: Rows) -> list:
        vectors, lines = opened(rows[0]["index"], (query := embed(rows)).shape[1])
        return [json.loads(lines[i]) for i in faiss.knn(query, vectors, 10, faiss.METRIC_INNER_PRODUCT)[1][0]]

    return best


def _dedupe(folder: Path) -> Job:
    embed = _embed(folder)
    return lambda rows: ((vectors := embed(rows)) @ vectors.T > 0.9).argmax(1).tolist()


def _write(name: str, folder: Path) -> Job:
    sys.modules.setdefault("torch", None)  # its converters would load torch
    import ctranslate2
    from tokenizers import Tokenizer

    place, cores = folder / f"peer-{name}", os.process_cpu_count()
    tokenizer = Tokenizer.from_file(str(place / "tokenizer.json"))

    @cache
    def opened(streams: int) -> Any:
        kind = ctranslate2.Generator if name == "lm" else ctranslate2.Translator
        return kind(str(place), compute_type="int8", inter_threads=streams, intra_threads=cores // streams)

    def write(rows: Rows) -> list[str]:
        engine = opened(1 if len(rows) < 32 else cores)
        tokens = [one.tokens for one in tokenizer.encode_batch(inputs(rows))]
        if name == "lm":
            lengths = {"max_length": NEW_TOKENS, "min_length": NEW_TOKENS, "include_prompt_in_result": False}
            results = engine.generate_batch(tokens, max_batch_size=16, **lengths)
            return tokenizer.decode_batch([one.sequences_ids[0] for one in results])
        lengths = {"max_decoding_length": NEW_TOKENS, "min_decoding_length": NEW_TOKENS}
        results = engine.translate_batch(tokens, max_batch_size=16, beam_size=1, **lengths)
        return [tokenizer.decoder.decode(one.hypotheses[0]) for one in results]

    return write


def _score(_: Path) -> Job:
    import sacrebleu
    from rouge_score.rouge_scorer import RougeScorer

    def scores(rows: Rows) -> list[float]:
        ours, theirs = ([row[side] for row in rows] for side in ("prediction", "reference"))
        rouge = map(RougeScorer(["rouge1", "rouge2", "rougeL"]).score, theirs, ours, strict=True)
        means = np.mean([[one.fmeasure for one in row.values()] for row in rouge], 0)
        return [sacrebleu.corpus_bleu(ours, [theirs]).score, *means.tolist()]

    return scores


def _tokenizer(_: Path) -> Job:
    from tokenizers import BertWordPieceTokenizer

    def learn(rows: Rows) -> None:
        (tokenizer := BertWordPieceTokenizer()).train_from_iterator(
            inputs(rows), VOCABULARY, show_progress=False
        )
        with TemporaryDirectory() as out:
            tokenizer.save(f"{out}/tokenizer.json")

    return learn


def _train(model: Any, tokenizer: Any, examples: Rows, collator: Any, batch: int, **length: int) -> None:
    """As `finetune` does, it scores a tenth of the rows and saves the model."""
    import transformers

    from benchmarks.training.trainer import SETTINGS

    with TemporaryDirectory() as out:
        quiet = {"save_strategy": "no", "disable_tqdm": True, "report_to": [], "use_cpu": True}
        arguments = transformers.TrainingArguments(
            out, per_device_train_batch_size=batch, **quiet, **length, **SETTINGS["tuned"]
        )
        held = len(examples) // 10
        trainer = transformers.Trainer(
            model, arguments, collator, examples[held:], examples[:held], tokenizer
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        trainer.evaluate()
        trainer.save_model()


def _finetune(_: Path) -> Job:
    import transformers

    def tune(rows: Rows) -> None:
        tokenizer, labels = (
            transformers.AutoTokenizer.from_pretrained(MINILM),
            sorted({r["label"] for r in rows}),
        )
        examples = [{**tokenizer(row["text"]), "label": labels.index(row["label"])} for row in rows]
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            MINILM, num_labels=len(labels)
        )
        _train(model, tokenizer, examples, None, 32, num_train_epochs=2)

    return tune


def _pretrain(folder: Path) -> Job:
    import transformers

    def pretrain(rows: Rows) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(BERT)
        ids = [token for one in tokenizer(inputs(rows), verbose=False).input_ids for token in one]
        examples = [{"input_ids": ids[first : first + 128]} for first in range(0, len(ids) - 128, 128)]
        model = transformers.AutoModelForMaskedLM.from_config(
            transformers.AutoConfig.from_pretrained(folder / "pretrain")
        )
        masking = transformers.DataCollatorForLanguageModeling(tokenizer)
        _train(model, tokenizer, examples, masking, PRETRAINING_BATCH, max_steps=rows[0]["steps"])

    return pretrain


def _convert(folder: Path, *, quantized: bool) -> Job:
    from benchmarks import convert

    def export(_: Rows) -> None:
        with TemporaryDirectory() as out:
            (own := network(Path(out), "logits", str(folder / "classify"))).folder.mkdir()
            (convert.to_fused_onnx if quantized else convert.to_onnx)(own)

    return export


JOBS: dict[str, Callable[[Path], Job]] = {
    **{name: partial(_likeliest, name) for name in ("logits", "tags", "masks", "words")},
    **{name: partial(_write, name) for name in ("lm", "seq2seq")},
    "embed": _embed,
    "evaluate": _evaluate,
    "explain": _explain,
    "index": _index,
    "search": _search,
    "dedupe": _dedupe,
    "score": _score,
    "tokenizer": _tokenizer,
    "finetune": _finetune,
    "pretrain": _pretrain,
    "export": partial(_convert, quantized=False),
    "prepare": partial(_convert, quantized=True),
}


def _serve(job: Job, host: str, port: int) -> None:
    import fastapi
    import orjson
    import uvicorn

    app = fastapi.FastAPI()
    app.get("/health")(lambda: None)

    @app.post("/")
    def answer(rows: Rows) -> fastapi.Response:
        return fastapi.Response(orjson.dumps(job(rows), option=orjson.OPT_SERIALIZE_NUMPY))

    uvicorn.run(app, host=host, port=port, access_log=False)


def main(name: str, folder: str, *where: str) -> None:
    job = JOBS[name](Path(folder))
    if len(where) > 1:
        _serve(job, where[1], int(where[3]))
    elif isinstance(
        result := job(list(map(json.loads, Path(where[0]).read_bytes().splitlines()))), np.ndarray
    ):
        np.save(f"{where[0]}.npy", result)
    else:
        print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
