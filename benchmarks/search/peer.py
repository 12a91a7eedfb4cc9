"""One back end of sentence-transformers, in any environment: `python peer.py MODEL BACK_END FOLDER`.

It prints a line when it is ready, and then for each line read, the seconds that the folder's test texts take.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

BACK_ENDS = ("onnx", "onnx-int8", "openvino", "openvino-int8")


def _converted(name: str, back_end: str, folder: Path) -> object:
    import sentence_transformers as library

    if back_end == "default":
        return library.SentenceTransformer(name, device="cpu")
    kind, _, int8 = back_end.partition("-")
    if not (saved := folder / kind).exists():
        library.SentenceTransformer(name, backend=kind, model_kwargs={"export": True}).save(str(saved))
    file = f"{kind}/model_int8.onnx" if kind == "onnx" else f"{kind}/openvino_model_int8.xml"
    if int8 and not (saved / file).exists():
        exact = library.SentenceTransformer(str(saved), backend=kind)
        if kind == "onnx":
            vnni = "avx512_vnni" in Path("/proc/cpuinfo").read_text()
            library.export_dynamic_quantized_onnx_model(
                exact, "avx512_vnni" if vnni else "avx2", str(saved), file_suffix="int8"
            )
        else:
            _quantize_for_openvino(exact, saved / file, json.loads((folder / "dev.json").read_bytes())[:64])
    return library.SentenceTransformer(
        str(saved), backend=kind, model_kwargs={"file_name": file} if int8 else {}
    )


def _quantize_for_openvino(exact: object, path: Path, texts: list[str]) -> None:
    """As the library does, but on texts at hand."""
    import nncf
    import openvino

    model = openvino.Core().read_model(path.with_name("openvino_model.xml"))
    encoded = (exact.tokenizer([text], return_token_type_ids=True, return_tensors="np") for text in texts)
    samples = [{port.any_name: one[port.any_name] for port in model.inputs} for one in encoded]
    openvino.save_model(
        nncf.quantize(model, nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER), path
    )


def main() -> None:
    name, back_end, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the libraries print there
    model = _converted(name, back_end, folder)
    dev, test = (json.loads((folder / f"{split}.json").read_bytes()) for split in ("dev", "test"))

    def seconds(texts: list[str], size: int) -> float:
        started = time.perf_counter()
        vectors = model.encode(texts, batch_size=size)
        taken = time.perf_counter() - started
        np.save(folder / f"{back_end}.npy", vectors)
        return taken

    seconds(dev[:16], 8)
    size = 32 if back_end == "default" else min((8, 32), key=lambda size: seconds(dev, size))
    print(size, file=answers)
    for _ in sys.stdin:
        print(seconds(test, size), file=answers)


if __name__ == "__main__":
    main()
