"""Finding a model's folder, on disk or on the hub, and reading the JSON files in it."""

import json
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from nimbert import cache
from nimbert.checkpoints.forms import check_form
from nimbert.errors import NimbertError

CONFIGS = ("config.json", "bert_config.json")
# In order of preference. A name that ends in ".json" lists the shards.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_OTHER_FORMATS = ("onnx/", "openvino/", "coreml/")

Name = str | os.PathLike[str]  # a path, or a hub name

log = logging.getLogger("nimbert")


def locate(model: str) -> Path:
    """The folder itself, or a hub model's. One that is already cached never touches the network."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise NimbertError(f"{model} is a file; a model is a folder or a hub name")
    from huggingface_hub.constants import HF_HUB_CACHE

    # Importing the hub's client takes longer than loading a model, so its last answer is remembered.
    with suppress(OSError, ValueError):
        store = Path(HF_HUB_CACHE, "models--" + model.replace("/", "--"))
        folder = store / "snapshots" / (store / "refs/main").read_text()
        needed = cache.remember(
            ("files", model, folder), lambda: json.dumps(_listed_in_cache(model)).encode()
        )
        if all((folder / file).exists() for file in json.loads(needed.tobytes())):
            return folder
    return _download(model)


def _listed_in_cache(model: str) -> list[str]:
    """Another library may have cached only what it needs, without the files that set the pooling."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    try:
        return _needed(file.path for file in get_cached_repo_tree(model))
    except CachedRepoTreeNotFoundError as error:
        raise FileNotFoundError(model) from error


def read_json(path: Path, kind: type = dict) -> Any:
    """The file's content, or an empty `kind` if there is no such file."""
    try:
        content = json.loads(path.read_bytes()) if path.exists() else kind()
    except (OSError, ValueError, RecursionError) as error:
        raise NimbertError(f"{path} cannot be read: {error}") from error
    if not isinstance(content, kind):
        raise NimbertError(f"{path} does not hold a JSON {'object' if kind is dict else 'list'}")
    check_form(path, content)
    return content


def write_json(path: Path, content: object) -> None:
    text = json.dumps(content, ensure_ascii=False, indent=2) + "\n"
    path.write_text(text, encoding="utf-8", errors="backslashreplace")  # JSON's own way with half an emoji


def first_present(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def only_one(folder: Path, pattern: str) -> Path | None:
    """ELMo's files were published under many names."""
    found = sorted(folder.glob(pattern))
    if len(found) > 1:
        found = [file for file in found if "weights" in file.name and "softmax" not in file.name] or found
    if len(found) > 1:
        raise NimbertError(
            f"{folder} holds both {found[0].name} and {found[1].name}: keep one model in a folder"
        )
    return found[0] if found else None


def encoder_folder(folder: Path) -> Path:
    """Old sentence-transformers models keep the encoder in a folder of its own."""
    modules = read_json(folder / "modules.json", list)
    return folder / str(modules[0].get("path", "")) if modules else folder


def weight_files(folder: Path) -> list[Path]:
    found = first_present(folder, WEIGHTS) or only_one(folder, "*.hdf5")
    if found is None or found.suffix != ".json":
        return [found] if found else []
    return [
        folder / Path(shard).name for shard in sorted(set(read_json(found).get("weight_map", {}).values()))
    ]


def _needed(files: Iterable[str]) -> list[str]:
    """Of a hub model's files: the settings, the tokenizer, and the weights in one format."""
    names = {file: Path(file).name for file in files if not file.startswith(_OTHER_FORMATS)}
    safe = {Path(file).parent for file, name in names.items() if name in WEIGHTS[:2]}

    def patterns(folder: Path) -> tuple[str, ...]:
        pickled = folder not in safe and (not safe or folder.name.endswith("Dense"))
        return (
            "*.json",
            "*.spm",
            "vocab.txt",
            "merges.txt",
            "pytorch_model*.bin" if pickled else "model*.safetensors",
        )

    return [
        file for file, name in names.items() if any(fnmatch(name, one) for one in patterns(Path(file).parent))
    ]


def _download(model: str) -> Path:
    from huggingface_hub import list_repo_files, snapshot_download, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    try:
        present = [try_to_load_from_cache(model, name) for name in (*CONFIGS, "modules.json")]
    except HFValidationError:
        raise NimbertError(f"there is no model folder {model}") from None
    cached = next((Path(file).parent for file in present if isinstance(file, str)), None)
    try:
        files = _needed(list_repo_files(model))
        log.info("Fetching %s", model)
        return Path(snapshot_download(model, allow_patterns=files))
    except Exception as error:  # the hub's client has no common base for network errors
        if cached and weight_files(encoder_folder(cached)):
            return cached
        if isinstance(error, HfHubHTTPError) and error.response.status_code in (401, 403, 404):
            raise NimbertError(f"{model} is neither a folder nor a model that the hub will give") from error
        reason = str(error).strip().partition("\n")[0]
        raise NimbertError(
            f"{model} is not a folder, and could not be fetched from the hub: {reason}"
        ) from error
