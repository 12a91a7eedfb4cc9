"""Each engine as a function from texts to outputs, with the settings that are worth trying."""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from benchmarks.workloads import Workload

Run = Callable[[list[str]], Any]
Forward = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from padded ids and their mask


@dataclass(frozen=True)
class Layout:
    streams: int  # batches in flight
    threads: int  # for each of them
    option: str = ""


@dataclass(frozen=True)
class Peer:
    open: Callable[[Workload, Layout], Forward]
    precision: str
    options: tuple[str, ...] = ("",)


def ours(workload: Workload, precision: str) -> Run:
    import nimbert

    model = nimbert.load(workload.model, precision=precision)
    if workload.output in ("logits", "tags"):
        return partial(model.predict, long="truncate")
    return partial(model.embed, long="truncate", pooling="tokens" if workload.output == "tokens" else None)


def batched(workload: Workload, forward: Forward, layout: Layout, batch_size: int) -> Run:
    """Tokenise, sort by length, pad each batch, and put the results back in order."""
    tokenizer = Tokenizer.from_file(str(workload.folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(workload.limit)
    spread = ThreadPoolExecutor(layout.streams).map if layout.streams > 1 else map

    def run(texts: list[str]) -> list[np.ndarray]:
        if workload.articles:  # as nimbert does, skip what truncation would throw away
            texts = [
                text[: 6 * workload.limit] + text[6 * workload.limit :].partition(" ")[0] for text in texts
            ]
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order = sorted(range(len(ids)), key=lambda i: -len(ids[i]))
        results: list[Any] = [None] * len(ids)

        def one_batch(first: int) -> None:
            batch = order[first : first + batch_size]
            padded, mask = np.zeros((2, len(batch), len(ids[batch[0]])), np.int64)
            for row, i in enumerate(batch):
                padded[row, : len(ids[i])], mask[row, : len(ids[i])] = ids[i], 1
            for i, result in zip(batch, forward(padded, mask), strict=True):
                results[i] = result[: len(ids[i])] if workload.output == "tokens" else result

        list(spread(one_batch, range(0, len(ids), batch_size)))
        return results

    return run


def _transformers(workload: Workload, layout: Layout) -> Forward:
    import torch

    from benchmarks.convert import Wrapped

    model = Wrapped(workload)

    @torch.inference_mode()
    def forward(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        torch.set_num_threads(layout.threads)
        return model(torch.from_numpy(ids), torch.from_numpy(mask)).numpy()

    return forward


def _openvino(variant: str, workload: Workload, layout: Layout) -> Forward:
    import openvino

    core, local = openvino.Core(), threading.local()
    settings = {"NUM_STREAMS": layout.streams, "INFERENCE_NUM_THREADS": layout.streams * layout.threads}
    if layout.option:
        settings["INFERENCE_PRECISION_HINT"] = layout.option
    compiled = core.compile_model(workload.folder / f"openvino-{variant}.xml", "CPU", settings)

    def forward(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if not hasattr(local, "request"):
            local.request = compiled.create_infer_request()
        if layout.streams == 1:
            return local.request.infer([ids, mask], share_inputs=True)[0]
        local.request.start_async([ids, mask], share_inputs=True)
        local.request.wait()
        return local.request.get_output_tensor().data.copy()

    return forward


def _onnx(variant: str, workload: Workload, layout: Layout) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = layout.threads
    session = onnxruntime.InferenceSession(
        workload.folder / f"onnx-{variant}.onnx", options, ["CPUExecutionProvider"]
    )
    types = {port.name: np.int32 if "int32" in port.type else np.int64 for port in session.get_inputs()}

    def forward(*arrays: np.ndarray) -> np.ndarray:
        return session.run(
            None, {name: a.astype(kind) for (name, kind), a in zip(types.items(), arrays, strict=True)}
        )[0]

    return forward


def _ctranslate2(workload: Workload, layout: Layout) -> Forward:
    sys.modules.setdefault("torch", None)  # its converters would load torch and swell its memory
    import ctranslate2

    folder = str(workload.folder / "ctranslate2")
    encoder = ctranslate2.Encoder(
        folder, compute_type="int8", inter_threads=layout.streams, intra_threads=layout.threads
    )
    head = list(np.load(workload.folder / "head.npz").values()) if workload.output == "logits" else []

    def forward(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        arrays = ids.astype(np.int32), mask.sum(1, dtype=np.int32)
        states = np.array(
            encoder.forward_batch(*map(ctranslate2.StorageView.from_array, arrays)).last_hidden_state
        )
        if workload.output == "logits":
            hidden = np.maximum(np.einsum("bi,oi->bo", states[:, 0], head[0]) + head[1], 0)
            return hidden @ head[2].T + head[3]
        if workload.output == "vector":
            sums = np.einsum("btw,bt->bw", states, mask.astype(np.float32))
            return sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return states

    return forward


# OpenVINO's default for what is left in floats is bf16 where the CPU has it, so both are tried.
PEERS = {
    "transformers": Peer(_transformers, "fp32"),
    "onnxruntime-fp32": Peer(partial(_onnx, "fp32"), "fp32"),
    "openvino-fp32": Peer(partial(_openvino, "fp32"), "fp32", ("f32",)),
    "openvino-weights": Peer(partial(_openvino, "weights"), "int8 weights", ("", "f32")),
    "openvino-static": Peer(partial(_openvino, "static"), "int8", ("", "f32")),
    "onnxruntime-dynamic": Peer(partial(_onnx, "dynamic"), "int8"),
    "ctranslate2": Peer(_ctranslate2, "int8"),
}
OURS = {"nimbert": "auto", "nimbert-fp32": "fp32"}
