"""How a sentence-transformers folder turns token states into one vector."""

from dataclasses import dataclass, field
from pathlib import Path

from nimbert.backends.ops import Activation, Weights
from nimbert.checkpoints.family import Json
from nimbert.checkpoints.folders import WEIGHTS, encoder_folder, read_json, write_json
from nimbert.checkpoints.tensors import save_tensors
from nimbert.errors import NimbertError, whole_number

GENERAL_FILE, DENSE = "config_sentence_transformers.json", "head.dense."
MOST_DENSE = 4
_OLD_POOLING_KEYS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_ACTIVATIONS: dict[str, Activation | None] = {
    "Identity": None,
    "Tanh": "tanh",
    "ReLU": "relu",
    "GELU": "gelu",
    "SiLU": "silu",
}


@dataclass(frozen=True)
class Dense:
    """A layer after the pooling."""

    prefix: str  # before its weights' own names
    inputs: int
    outputs: int
    bias: bool
    activation: Activation | None
    after_normalizing: bool
    folder: Path = field(compare=False)


@dataclass(frozen=True)
class SentenceSettings:
    pooling: str = "mean"
    dense: tuple[Dense, ...] = ()
    normalize: bool = False  # at the end
    max_tokens: int | None = None
    lower_case: bool = False
    pools_prompt: bool = True
    general: Json = field(default_factory=dict)  # its prompts, its similarity and the dimensions to keep
    unsupported: tuple[str, ...] = ()  # parts without which our vectors would not be the model's
    declared: bool = False  # the folder is a sentence-transformers one


def read_sentence_settings(folder: Path) -> SentenceSettings:
    pooling, dense, normalize, unsupported = Json(pooling_mode="mean"), list[Dense](), False, []
    for module in read_json(folder / "modules.json", list)[1:]:
        kind, own = module.get("type", "nameless").rpartition(".")[2], folder / module.get("path", "")
        if kind == "Pooling":
            pooling = read_json(own / "config.json")
        elif kind == "Normalize":
            normalize = True
        elif kind == "Dense" and (layer := _dense(own, len(dense), normalize)):
            dense, normalize = [*dense, layer], False
        else:
            unsupported.append(
                f"a {kind} module of an unusual kind" if kind == "Dense" else f"a {kind} module"
            )
    encoder = read_json(encoder_folder(folder) / "sentence_bert_config.json")
    return SentenceSettings(
        _mode(pooling),
        tuple(dense),
        normalize,
        encoder.get("max_seq_length"),
        encoder.get("do_lower_case", False),
        pooling.get("include_prompt", True),
        _general(folder / GENERAL_FILE),
        tuple(unsupported),
        (folder / "modules.json").exists(),
    )


def write_sentence_settings(folder: Path, settings: SentenceSettings, width: int, weights: Weights) -> None:
    """In the older spelling, which every version of sentence-transformers reads."""
    kinds = ["Transformer"]

    def add(kind: str, config: Json | None = None) -> Path:
        own = folder / f"{len(kinds)}_{kind}"
        kinds.append(kind)
        if config:
            own.mkdir()
            write_json(own / "config.json", config)
        return own

    modes = {f"pooling_mode_{key}": pooling == settings.pooling for key, pooling in _OLD_POOLING_KEYS.items()}
    apart = {} if settings.pools_prompt else {"include_prompt": False}
    add("Pooling", {"word_embedding_dimension": width, **modes, **apart})
    for layer in settings.dense:
        if layer.after_normalizing:
            add("Normalize")
        activation = next(name for name, ours in _ACTIVATIONS.items() if ours == layer.activation)
        sizes = {"in_features": layer.inputs, "out_features": layer.outputs, "bias": layer.bias}
        own = {k.removeprefix(layer.prefix): x for k, x in weights.items() if k.startswith(layer.prefix)}
        save_tensors(
            own, add("Dense", sizes | {"activation_function": f"torch.nn.{activation}"}) / WEIGHTS[0]
        )
    if settings.normalize:
        add("Normalize")
    modules = [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" if i else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": settings.max_tokens})
    if settings.general:
        write_json(folder / GENERAL_FILE, settings.general)


def _general(path: Path) -> Json:
    general = {key: value for key, value in read_json(path).items() if key != "__version__"}
    prompts, default = general.get("prompts") or {}, general.get("default_prompt_name")
    if not (isinstance(prompts, dict) and all(isinstance(text, str | None) for text in prompts.values())):
        raise NimbertError(f"{path}: prompts must give each name a text")
    if default not in (None, "query", "document", *prompts):
        raise NimbertError(f"{path}: default_prompt_name is not among its prompts")
    whole_number(f"{path}: truncate_dim", general.get("truncate_dim") or 1)
    return general


def _dense(folder: Path, number: int, after_normalizing: bool) -> Dense | None:
    config = read_json(folder / "config.json")
    sizes = config.get("in_features", 0), config.get("out_features", 0)
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    ends = {config.get(f"module_{end}_name") or "sentence_embedding" for end in ("input", "output")}
    plain = ends == {"sentence_embedding"} and not config.get("use_residual") and activation in _ACTIVATIONS
    if not (plain and all(sizes) and number < MOST_DENSE):
        return None
    bias = config.get("bias", True)
    return Dense(f"{DENSE}{number}.", *sizes, bias, _ACTIVATIONS[activation], after_normalizing, folder)


def _mode(pooling: Json) -> str:
    flags = [
        key.removeprefix("pooling_mode_")
        for key, on in pooling.items()
        if key.startswith("pooling_mode_") and on
    ]
    modes = (
        pooling.get("pooling_mode") or [_OLD_POOLING_KEYS.get(flag, flag) for flag in flags] or ["unknown"]
    )
    return modes if isinstance(modes, str) else "+".join(modes)
