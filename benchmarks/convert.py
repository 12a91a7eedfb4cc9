"""The peers' own files for a workload, made as each peer recommends."""

from collections.abc import Collection
from functools import partial

import numpy as np
import torch
import transformers

from benchmarks.workloads import Workload

_HEADS = {"logits": "ForSequenceClassification", "tags": "ForTokenClassification", "words": "ForMaskedLM"}
_EXAMPLE = (torch.full((2, 9), 1000), torch.tensor([[1] * 9, [1] * 5 + [0] * 4]))


class Wrapped(torch.nn.Module):
    """The model with its pooling, from padded ids and their mask."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.output = workload.output
        head = _HEADS.get(self.output, "")
        self.model = getattr(transformers, f"AutoModel{head}").from_pretrained(workload.model)
        self.eval()

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        # A ready-made mask traces to the plain pattern that the peers' optimisers recognise.
        additive = (1.0 - attention_mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
        result = self.model(input_ids=input_ids, attention_mask=additive)[0]
        if self.output != "vector":
            return result
        return torch.nn.functional.normalize((result * attention_mask.unsqueeze(2)).sum(1))


def convert(workload: Workload, runtimes: Collection[str] = ("openvino", "onnx", "ctranslate2")) -> None:
    done = workload.folder / "converted"
    if not done.exists():
        workload.folder.mkdir(parents=True, exist_ok=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(workload.model)
        tokenizer.backend_tokenizer.save(str(workload.folder / "tokenizer.json"))
        samples = [
            dict(
                tokenizer(
                    [text],
                    truncation=True,
                    max_length=workload.limit,
                    return_token_type_ids=False,
                    return_tensors="np",
                )
            )
            for text in workload.texts("dev")[: 16 if workload.articles else 128]
        ]
        if "openvino" in runtimes:
            _openvino(workload, samples)
        if "onnx" in runtimes:
            to_fused_onnx(workload)
        if "ctranslate2" in runtimes:
            _ctranslate2(workload)
        done.touch()


def _openvino(workload: Workload, samples: list[dict[str, np.ndarray]]) -> None:
    import nncf
    import openvino

    free = dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    exported = torch.export.export(Wrapped(workload), _EXAMPLE, dynamic_shapes=(free, free))
    model = openvino.convert_model(exported, input=[[-1, -1], [-1, -1]])
    for port, name in zip(model.inputs, ("input_ids", "attention_mask"), strict=True):
        port.get_tensor().set_names({name})
    variants = {
        "fp32": model,
        "weights": nncf.compress_weights(model.clone()),
        "static": nncf.quantize(model.clone(), nncf.Dataset(samples), model_type=nncf.ModelType.TRANSFORMER),
    }
    for name, variant in variants.items():
        openvino.save_model(variant, workload.folder / f"openvino-{name}.xml", compress_to_fp16=False)


def _attend(
    module: torch.nn.Module, hidden_states: torch.Tensor, attention_mask: torch.Tensor, **_: object
) -> tuple:
    """Attention as transformers used to write it, which is the form that ONNX Runtime can fuse."""
    distil = hasattr(module, "q_lin")
    heads, width = module.config.num_attention_heads, module.config.hidden_size
    q, k, v = (
        y.view((*y.size()[:-1], heads, width // heads)).permute(0, 2, 1, 3)
        for y in (
            getattr(module, name)(hidden_states)
            for name in (("q_lin", "k_lin", "v_lin") if distil else ("query", "key", "value"))
        )
    )
    scores = q @ k.transpose(-1, -2) / (width // heads) ** 0.5 + attention_mask
    mixed = (scores.softmax(-1) @ v).permute(0, 2, 1, 3).contiguous()
    mixed = mixed.view((*mixed.size()[:-2], width))
    return module.out_lin(mixed) if distil else mixed, None


def to_onnx(workload: Workload) -> transformers.PretrainedConfig:
    wrapped, names = Wrapped(workload), ["input_ids", "attention_mask"]
    for module in wrapped.modules():
        if type(module).__name__.endswith("SelfAttention"):
            module.forward = partial(_attend, module)
    floats = str(workload.folder / "onnx-fp32.onnx")
    axes = {name: {0: "batch", 1: "tokens"} for name in names}
    torch.onnx.export(
        wrapped, _EXAMPLE, floats, input_names=names, dynamic_axes=axes, opset_version=17, dynamo=False
    )
    return wrapped.model.config


def to_fused_onnx(workload: Workload) -> None:
    """In fp32 and in int8."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    config = to_onnx(workload)
    floats, integers = (str(workload.folder / f"onnx-{name}.onnx") for name in ("fp32", "dynamic"))
    fused = optimize_model(floats, "bert", config.num_attention_heads, config.hidden_size)
    assert fused.get_fused_operator_statistics()["Attention"] == config.num_hidden_layers
    fused.save_model_to_file(floats)
    quantize_dynamic(
        floats, integers, per_channel=True, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT}
    )


def _ctranslate2(workload: Workload) -> None:
    from ctranslate2.converters import TransformersConverter

    model = Wrapped(workload).model
    converter = TransformersConverter(workload.model)
    converter.load_model = lambda *_, **__: model.base_model
    converter.convert(str(workload.folder / "ctranslate2"), quantization="int8", force=True)
    if workload.output == "logits":  # it runs only the encoder
        head = [*model.pre_classifier.parameters(), *model.classifier.parameters()]
        np.savez(workload.folder / "head.npz", *(weight.detach().numpy() for weight in head))
