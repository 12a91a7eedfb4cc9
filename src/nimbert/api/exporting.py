"""An encoder, with its head and pooling, as an ONNX file that has been checked."""

import json
import logging
from pathlib import Path
from typing import Any

import numpy as np

from nimbert import atomic
from nimbert.api.loading import load
from nimbert.checkpoints.folders import Name
from nimbert.errors import NimbertError, require
from nimbert.runtime.model import Model
from nimbert.runtime.samples import builtin_texts
from nimbert.tasks.correct import Correct
from nimbert.tasks.embed import Embed
from nimbert.tasks.fill import Fill
from nimbert.tasks.task import Task
from nimbert.text.tokenizer import Text
from nimbert.version import __version__

log = logging.getLogger("nimbert")
_TOLERANCE = 1e-4  # of the largest magnitude
_MOST_BYTES = 2**31 - 2**24  # a protocol buffer's limit, less room for the graph
_IR_VERSION = 8  # the oldest that has the operators


def export(model: Name | Model, onnx: Name, *, task: str | None = None, overwrite: bool = False) -> Path:
    """Write the model to the file `onnx`, in fp32, if ONNX Runtime gives the engine's results with it."""
    for module in ("onnx", "onnxruntime"):
        require(module, extra="onnx", purpose="exporting")
    if (path := Path(onnx).expanduser()).suffix.lower() != ".onnx":
        raise NimbertError(f"{path}: the model is written to an .onnx file")
    atomic.check_destination(path, overwrite=overwrite)
    if isinstance(model, Model):
        task, model = task or model.task, model.checkpoint.address
    exact = load(model, task=task, precision="fp32", device="cpu")
    if exact.checkpoint.config.writes or exact.checkpoint.config.needs_torch:
        raise NimbertError(f"export is for encoders like BERT, and {exact.checkpoint.name} is not one")
    own = exact.runner.task(Fill.name if exact.task == Correct.name else exact.task)
    with atomic.new_file(path) as draft:
        draft.write_bytes(_serialized(exact, own))
        error = _largest_error(draft, exact, own)
        if not error <= _TOLERANCE:
            raise NimbertError(
                f"ONNX Runtime's results differ from the engine's by {error:.1e}, so nothing was saved"
            )
    log.info("Saved %s. In ONNX Runtime it is within %.0e of the engine", path, error)
    return path


def _serialized(model: Model, task: Task) -> bytes:
    from onnx import TensorProto, helper

    from nimbert.backends.onnx.ops import IDS, MASK, OPSET, TYPES, OnnxOps

    checkpoint, engine, config = model.checkpoint, model.runner.engine, model.checkpoint.config
    engine.load_head(task)
    if sum(weight.nbytes for weight in engine.weights.values()) > _MOST_BYTES:
        raise NimbertError(f"{checkpoint.name} is over the 2 GB that one ONNX file holds")
    typed = checkpoint.tokenizer.pair.typed and config.token_types > 1
    ops: Any = OnnxOps(engine.weights, typed=typed, positions_after=config.positions_after)
    result = task.head(ops, task.features(ops, config), config)
    output = "embeddings" if isinstance(task, Embed) else "logits"
    last = ops.node("Squeeze", result.name, [1]) if result.pooled else result.name
    graph = helper.make_graph(
        [*ops.nodes, helper.make_node("Identity", [last], [output])],
        task.name,
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "tokens"])
            for name in (IDS, MASK, TYPES)[: 2 + typed]
        ],
        [
            helper.make_tensor_value_info(
                output, TensorProto.FLOAT, ["batch", *["tokens"] * (not result.pooled), "width"]
            )
        ],
        list(ops.constants.values()),
    )
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="nimbert",
        producer_version=__version__,
    )
    facts = {"task": task.name, "labels": task.classes, "max_tokens": task.limit(checkpoint)}
    facts |= {name: getattr(task, name) for name in getattr(task, "saved", ())}
    helper.set_model_props(proto, {"nimbert": json.dumps(facts)})
    return bytes(proto.SerializeToString())


def _largest_error(path: Path, model: Model, task: Task) -> float:
    """Over one short text, a batch of unlike lengths, pairs, and a full window."""
    import onnxruntime

    session, checkpoint = onnxruntime.InferenceSession(path), model.checkpoint
    pipeline = (engine := model.runner.engine).pipeline(task)
    texts = list(map(str, builtin_texts()[0][:6]))
    shapes: list[list[Text]] = [
        ["a"],
        [*texts],
        [(texts[0], texts[1]), ("a", "b")],
        [" ".join(texts) * 20, "a"],
    ]
    errors = []
    for batch in shapes:
        encoded = checkpoint.tokenizer.encode(batch, task.limit(checkpoint), "truncate")
        present = np.arange(encoded.windows.lengths.max()) < encoded.windows.lengths[:, None]
        padded = np.zeros((3, *present.shape), np.int64)
        padded[:, present] = (
            encoded.windows.arrays["tokens"],
            present[present],
            encoded.windows.arrays["types"],
        )
        (theirs,) = session.run(
            None, {port.name: array for port, array in zip(session.get_inputs(), padded, strict=False)}
        )
        ours = pipeline.every_output(encoded, engine.threads)
        errors.append(
            np.abs((theirs[present] if task.per_token else theirs) - ours).max() / np.abs(ours).max()
        )
    return float(np.max(errors))
