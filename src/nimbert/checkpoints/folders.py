"""Finding a model's folder, on disk or on the hub, and reading the JSON files in it."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from nimbert.errors import NimbertError

CONFIGS = ("config.json", "bert_config.json")
# In order of preference. A name that ends in ".json" lists the shards.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_TOKENIZERS = ("tokenizer.json", "vocab.txt", "vocab.json")
_OTHER_FORMATS = ("onnx/", "openvino/", "coreml/")

log = logging.getLogger("nimbert")


def locate(model: str) -> Path:
    """The folder itself, or a hub model's. One that is already cached never touches the network."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise NimbertError(f"{model} is a file; a model is a folder or a hub name")
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        cached = [try_to_load_from_cache(model, name) for name in (*CONFIGS, "modules.json")]
    except HFValidationError:
        raise NimbertError(f"there is no model folder {model}") from None
    folder = next((Path(file).parent for file in cached if isinstance(file, str)), None)
    return folder if folder and _is_whole(model, folder) else _download(model, folder)


def read_json(path: Path, kind: type = dict) -> Any:
    """The file's content, or an empty `kind` if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else kind()
    except (OSError, ValueError, RecursionError) as error:
        raise NimbertError(f"{path} cannot be read: {error}") from error
    if not isinstance(content, kind):
        raise NimbertError(f"{path} does not hold a JSON {'object' if kind is dict else 'list'}")
    return content


def write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")


def first_present(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def encoder_folder(folder: Path) -> Path:
    """Old sentence-transformers models keep the encoder in a folder of its own."""
    modules = read_json(folder / "modules.json", list)
    return folder / str(modules[0].get("path", "")) if modules else folder


def weight_files(folder: Path) -> list[Path]:
    found = first_present(folder, WEIGHTS)
    if found is None or found.suffix != ".json":
        return [found] if found else []
    return [
        folder / Path(shard).name for shard in sorted(set(read_json(found).get("weight_map", {}).values()))
    ]


def _has_essentials(folder: Path) -> bool:
    encoder = encoder_folder(folder)
    shards = weight_files(encoder)
    return bool(shards and first_present(encoder, _TOKENIZERS)) and all(shard.exists() for shard in shards)


def _is_whole(model: str, folder: Path) -> bool:
    """Another library may have cached only what it needs, without the files that set the pooling."""
    from huggingface_hub import try_to_load_from_cache

    if not _has_essentials(folder):
        return False
    modules = read_json(folder / "modules.json", list)
    pooling = [f"{module['path']}/config.json" for module in modules if module["type"].endswith("Pooling")]
    settings = ["modules.json", *pooling]
    return all(try_to_load_from_cache(model, name) is not None for name in settings)


def _download(model: str, cached: Path | None) -> Path:
    from huggingface_hub import hf_hub_download, list_repo_files, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError

    try:
        files = [file for file in list_repo_files(model) if not file.startswith(_OTHER_FORMATS)]
        names = {file: Path(file).name for file in files}
        safe = any(name in WEIGHTS[:2] for name in names.values())
        stem, suffix = ("model", ".safetensors") if safe else ("pytorch_model", ".bin")
        weights = [file for file, name in names.items() if name.startswith(stem) and name.endswith(suffix)]
        small = [
            file
            for file, name in names.items()
            if name.endswith(".json") or name in ("vocab.txt", "merges.txt")
        ]
        log.info("Fetching %s", model)
        # The weights come last, so that a download that was cut short is never taken for whole.
        snapshot_download(model, allow_patterns=small)
        folder = Path(snapshot_download(model, allow_patterns=weights))
        if "modules.json" not in files:
            with suppress(EntryNotFoundError):
                hf_hub_download(model, "modules.json")  # the hub's cache notes that there is none
        return folder
    except Exception as error:  # the hub's client has no common base for network errors
        if cached and _has_essentials(cached):
            return cached
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
            raise NimbertError(f"{model} is neither a folder nor a model that the hub will give") from error
        reason = str(error).strip().partition("\n")[0]
        raise NimbertError(
            f"{model} is not a folder, and could not be fetched from the hub: {reason}"
        ) from error
