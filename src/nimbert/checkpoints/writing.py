"""Writing a hub folder."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import tokenizers

from nimbert import atomic
from nimbert.backends.ops import Weights
from nimbert.checkpoints import folders
from nimbert.checkpoints.checkpoint import FORMAT_VERSION, SETTINGS_FILE, Checkpoint
from nimbert.checkpoints.family import Family, Json
from nimbert.checkpoints.sentences import DENSE
from nimbert.checkpoints.tensors import save_tensors
from nimbert.models.transformer import is_sinusoidal

_STALE = (
    *("_name_or_path", "torch_dtype", "transformers_version", "finetuning_task", "task_specific_params"),
    *("num_labels", "_num_labels", "id2label", "label2id", "problem_type"),
    *("max_length", "min_length", "num_beams", "length_penalty", "early_stopping", "no_repeat_ngram_size"),
    *("bad_words_ids", "forced_bos_token_id"),
)


def write_checkpoint(folder: Path, base: Checkpoint, weights: Weights, changes: Mapping[str, object]) -> None:
    """Write `weights` as a hub model of `base`'s family, with `changes` to its config."""
    config = {key: value for key, value in base.hub_config.items() if key not in _STALE}
    stored = {
        name: x
        for name, x in weights.items()
        if not (is_sinusoidal(base.config, name) or name.startswith(DENSE))
    }
    write_weights(folder, base.family, {**config, **changes}, stored)
    paths = ("name_or_path", "special_tokens_map_file", "tokenizer_file", "source_spm", "target_spm", "vocab")
    settings = {key: value for key, value in base.tokenizer_settings.items() if key not in paths}
    if isinstance(padding := changes.get("pad_token_id"), int):
        settings["pad_token"] = base.tokenizer.backend.id_to_token(padding)
    write_tokenizer(folder, base.tokenizer.backend, {**settings, "model_max_length": base.max_tokens})
    for file in base.piece_files:
        shutil.copyfile(file, folder / file.name)


def write_weights(folder: Path, family: Family, config: Json, weights: Weights) -> None:
    folders.write_json(folder / "config.json", {**config, "dtype": "float32"})
    save_tensors(family.hub_tensors(weights), folder / "model.safetensors")


def write_tokenizer(folder: Path, tokenizer: tokenizers.Tokenizer, settings: Json) -> None:
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), encoding="utf-8")
    folders.write_json(folder / "tokenizer_config.json", settings)


def write_settings(folder: Path, settings: Json) -> None:
    with atomic.new_file(folder / SETTINGS_FILE) as draft:
        folders.write_json(draft, {"format": FORMAT_VERSION, **settings})
