"""A whole hub folder, read and written."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from nimbert import atomic
from nimbert.backends.ops import Floats, Weights
from nimbert.checkpoints import folders
from nimbert.checkpoints.families import FAMILIES, Family, Json
from nimbert.checkpoints.sentences import SentenceSettings, read_sentence_settings
from nimbert.checkpoints.tensors import WeightFiles
from nimbert.checkpoints.vocabulary import lower_case, read_tokenizer
from nimbert.errors import NimbertError
from nimbert.models.blocks import Shapes
from nimbert.models.config import EncoderConfig
from nimbert.text.tokenizer import Tokenizer

SETTINGS_FILE, REPORT_FILE, EVENTS_FILE = "nimbert.json", "report.html", "events.out.tfevents.nimbert"
SAVED_FILES = (
    *("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
    *(SETTINGS_FILE, REPORT_FILE, EVENTS_FILE, ".gitignore"),
    *("modules.json", "sentence_bert_config.json", "1_Pooling"),
)
FORMAT_VERSION = 1
_OLD_NAMES = {"weight": "gamma", "bias": "beta"}
_FEWEST_TOKENS = 8


@dataclass(frozen=True)
class Checkpoint:
    name: str
    address: str  # the hub name, or the folder from any working directory
    family: Family
    config: EncoderConfig
    hub_config: Json
    tokenizer: Tokenizer
    tokenizer_settings: Json
    sentences: SentenceSettings
    settings: Json  # what nimbert.json holds; empty for a model from elsewhere
    files: WeightFiles

    @property
    def digest(self) -> str:
        return self.files.digest

    @property
    def max_tokens(self) -> int:
        return int(min(self.config.max_tokens, self.tokenizer_settings.get("model_max_length") or np.inf))

    @property
    def max_embedded_tokens(self) -> int:
        return min(self.config.max_tokens, self.sentences.max_tokens or self.max_tokens)

    @property
    def architecture(self) -> str:
        return str((self.hub_config.get("architectures") or [""])[0])

    @property
    def labels(self) -> tuple[str, ...]:
        config = self.hub_config
        names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 2))}
        if set(names) != set(map(str, range(len(names)))):
            raise NimbertError(f"{self.name}: id2label must number the labels from 0")
        labels = tuple(str(names[str(i)]) for i in range(len(names)))
        if len(set(labels)) < len(labels):
            raise NimbertError(f"{self.name}: id2label gives two labels one name")
        return labels

    def has(self, weight: str) -> bool:
        return self._find(weight) is not None

    def weights(self, shapes: Shapes) -> dict[str, Floats]:
        """The named weights as float32. One that is missing or misshapen is an error, never made up."""
        weights = {}
        for name, shape in shapes.items():
            found, theirs = self._find(name), self.family.hub_name(name)
            if found is None:
                raise NimbertError(f"{self.name} lacks the weight {theirs}")
            if found.shape != shape:
                raise NimbertError(
                    f"{self.name}: {theirs} has shape {found.shape}, but the config implies {shape}"
                )
            weights[name] = found.astype(np.float32, copy=False)
        return weights

    def _find(self, weight: str) -> Floats | None:
        module, _, kind = self.family.hub_name(weight).rpartition(".")
        bare = module.removeprefix(f"{self.family.prefix}.")
        spellings = (
            f"{path}.{end}" for path in (module, bare, f"bert.{bare}") for end in (kind, _OLD_NAMES[kind])
        )
        return next((self.files.tensors[name] for name in spellings if name in self.files.tensors), None)


def read_checkpoint(name: str) -> Checkpoint:
    """Open a folder or a hub model."""
    root = folders.locate(name)
    folder = folders.encoder_folder(root)
    config_file = folders.first_present(folder, folders.CONFIGS)
    if config_file is None:
        raise NimbertError(f"{name} is not a model: it has no config.json")
    hub_config = {"model_type": "bert", **folders.read_json(config_file)}  # the first BERTs name no type
    family = FAMILIES.get(str(hub_config["model_type"]))
    if family is None:
        raise NimbertError(
            f"{name} is of type {hub_config['model_type']}; nimbert runs {', '.join(FAMILIES)}"
        )
    if hub_config.get("auto_map"):
        raise NimbertError(f"{name} is defined by code of its own, which nimbert never runs")
    config = family.config(hub_config, str(config_file))

    settings = folders.read_json(root / SETTINGS_FILE)
    if settings.get("format", FORMAT_VERSION) != FORMAT_VERSION:
        raise NimbertError(
            f"{name} was saved by a newer nimbert (format {settings['format']}): please upgrade"
        )

    sentences = read_sentence_settings(root)
    backend, tokenizer_settings = read_tokenizer(folder)
    if sentences.lower_case:
        lower_case(backend, tokenizer_settings)
    if backend.get_vocab_size() > config.vocabulary:
        raise NimbertError(f"{name}: the tokenizer has more tokens than the model's {config.vocabulary}")
    tokenizer = Tokenizer(backend, token_types=config.token_types, positions_after=config.positions_after)

    files = folders.weight_files(folder)
    if not files or not all(file.is_file() for file in files):
        raise NimbertError(
            f"{name} lacks its weights (model.safetensors or pytorch_model.bin, or a shard of them)"
        )
    address = str(root.resolve()) if root == Path(name).expanduser() else name
    checkpoint = Checkpoint(
        name,
        address,
        family,
        config,
        hub_config,
        tokenizer,
        tokenizer_settings,
        sentences,
        settings,
        WeightFiles(files),
    )
    if checkpoint.max_tokens < _FEWEST_TOKENS:
        raise NimbertError(f"{name} has room for only {checkpoint.max_tokens} tokens")
    return checkpoint


def write_checkpoint(folder: Path, base: Checkpoint, weights: Weights, changes: Mapping[str, object]) -> None:
    """Write `weights` as a hub model of `base`'s family, with `changes` to its config."""
    stale = (
        *("_name_or_path", "torch_dtype", "transformers_version", "finetuning_task"),
        *("num_labels", "_num_labels", "id2label", "label2id", "problem_type"),
    )
    config = {key: value for key, value in base.hub_config.items() if key not in stale}
    folders.write_json(folder / "config.json", {**config, "dtype": "float32", **changes})
    tensors = {base.family.hub_name(name): np.ascontiguousarray(weight) for name, weight in weights.items()}
    try:
        safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    except safetensors.SafetensorError as error:  # such as a full disk
        raise OSError(str(error)) from error
    shutil.copymode(folder / "config.json", folder / "model.safetensors")  # the library makes it private
    (folder / "tokenizer.json").write_text(base.tokenizer.backend.to_str(), encoding="utf-8")
    paths = ("name_or_path", "special_tokens_map_file", "tokenizer_file")
    settings = {key: value for key, value in base.tokenizer_settings.items() if key not in paths}
    folders.write_json(folder / "tokenizer_config.json", {**settings, "model_max_length": base.max_tokens})


def write_settings(folder: Path, settings: Json) -> None:
    with atomic.new_file(folder / SETTINGS_FILE) as draft:
        folders.write_json(draft, {"format": FORMAT_VERSION, **settings})
