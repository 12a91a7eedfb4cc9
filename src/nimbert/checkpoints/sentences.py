"""How a sentence-transformers folder turns token states into one vector."""

from dataclasses import dataclass
from pathlib import Path

from nimbert.checkpoints.folders import encoder_folder, read_json, write_json

_OLD_POOLING_KEYS = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


@dataclass(frozen=True)
class SentenceSettings:
    pooling: str = "mean"
    normalize: bool = False
    max_tokens: int | None = None
    lower_case: bool = False
    unsupported: tuple[str, ...] = ()  # parts without which our vectors would not be the model's
    declared: bool = False  # the folder is a sentence-transformers one


def read_sentence_settings(folder: Path) -> SentenceSettings:
    pooling, normalize, unsupported = "mean", False, []
    for module in read_json(folder / "modules.json", list)[1:]:
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            pooling = _pooling(folder / module["path"] / "config.json")
        elif kind == "Normalize":
            normalize = True
        else:
            unsupported.append(f"a {kind} module")
    general = read_json(folder / "config_sentence_transformers.json")
    if general.get("prompts", {}).get(general.get("default_prompt_name")):
        unsupported.append("a default prompt")
    encoder = read_json(encoder_folder(folder) / "sentence_bert_config.json")
    return SentenceSettings(
        pooling,
        normalize,
        encoder.get("max_seq_length"),
        encoder.get("do_lower_case", False),
        tuple(unsupported),
        (folder / "modules.json").exists(),
    )


def write_sentence_settings(folder: Path, settings: SentenceSettings, width: int) -> None:
    """In the older spelling, which every version of sentence-transformers reads."""
    kinds = {"": "Transformer", "1_Pooling": "Pooling"} | (
        {"2_Normalize": "Normalize"} if settings.normalize else {}
    )
    modules = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (path, kind) in enumerate(kinds.items())
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": settings.max_tokens})
    modes = {f"pooling_mode_{key}": pooling == settings.pooling for key, pooling in _OLD_POOLING_KEYS.items()}
    (folder / "1_Pooling").mkdir()
    write_json(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": width, **modes})


def _pooling(path: Path) -> str:
    config = read_json(path)
    flags = [
        key.removeprefix("pooling_mode_")
        for key, on in config.items()
        if key.startswith("pooling_mode_") and on
    ]
    modes = config.get("pooling_mode") or [_OLD_POOLING_KEYS.get(flag, flag) for flag in flags] or ["unknown"]
    return modes if isinstance(modes, str) else "+".join(modes)
