"""A whole hub folder, opened."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nimbert.backends.ops import Floats
from nimbert.checkpoints import folders, pieces
from nimbert.checkpoints.families import FAMILIES, family_of
from nimbert.checkpoints.family import Family, Json
from nimbert.checkpoints.sentences import GENERAL_FILE, MOST_DENSE, SentenceSettings, read_sentence_settings
from nimbert.checkpoints.tensors import WeightFiles
from nimbert.checkpoints.vocabulary import follow_class, lower_case, read_tokenizer, without_spare_mask
from nimbert.errors import NimbertError
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig
from nimbert.models.positions import sinusoids
from nimbert.models.transformer import is_sinusoidal, output_shapes
from nimbert.text.spelling import WordTokenizer, word_tokenizer
from nimbert.text.tokenizer import Tokenizer

SETTINGS_FILE, REPORT_FILE, EVENTS_FILE = "nimbert.json", "report.html", "events.out.tfevents.nimbert"
GENERATION_FILE, PLOT_FILE = "generation_config.json", "candidates.svg"
SAVED_FILES = (
    *(GENERATION_FILE, "vocab.txt", *pieces.FILES),
    *("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
    *(SETTINGS_FILE, REPORT_FILE, EVENTS_FILE, PLOT_FILE, ".gitignore"),
    *("modules.json", "sentence_bert_config.json", "1_Pooling", GENERAL_FILE),
    *(f"{place}_Dense" for place in range(2, 2 + 2 * MOST_DENSE)),
)
FORMAT_VERSION = 1
_FEWEST_TOKENS = 8


@dataclass(frozen=True)
class Checkpoint:
    name: str
    address: str  # the hub name, or the folder from any working directory
    family: Family
    config: ModelConfig
    hub_config: Json
    tokenizer: Tokenizer
    tokenizer_settings: Json
    sentences: SentenceSettings
    settings: Json  # what nimbert.json holds; empty for a model from elsewhere
    files: WeightFiles
    generation: Json  # what generation_config.json holds or, in an old model, config.json
    target_tokenizer: Tokenizer
    piece_files: tuple[Path, ...]  # Marian's tokenizers

    @property
    def digest(self) -> str:
        return self.files.digest

    @property
    def max_tokens(self) -> int:
        if self.config.position_kind == "relative":
            return self.config.max_tokens
        return int(min(self.config.max_tokens, self.tokenizer_settings.get("model_max_length") or np.inf))

    @property
    def max_embedded_tokens(self) -> int:
        return int(min(self.config.max_tokens, self.sentences.max_tokens or self.max_tokens))

    @property
    def architecture(self) -> str:
        return str((self.hub_config.get("architectures") or [""])[0])

    @property
    def labels(self) -> tuple[str, ...]:
        config = self.hub_config
        names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(config.get("num_labels") or 2)}
        if not isinstance(names, dict) or set(names) != set(map(str, range(len(names)))):
            raise NimbertError(f"{self.name}: id2label must number the labels from 0")
        labels = tuple(str(names[str(i)]) for i in range(len(names)))
        if len(set(labels)) < len(labels):
            raise NimbertError(f"{self.name}: id2label gives two labels one name")
        return labels

    @property
    def decoder_start(self) -> int:
        if starts := self.token_ids("decoder_start") or self.token_ids("bos"):
            return starts[0]
        raise NimbertError(f"{self.name} does not say how a text starts: it has no decoder_start_token_id")

    def token_ids(self, kind: str) -> tuple[int, ...]:
        """As in "eos", of which there may be several."""
        stated = self.generation.get(f"{kind}_token_id")
        ids = stated if isinstance(stated, list) else [stated]
        return tuple(token for token in ids if isinstance(token, int) and 0 <= token < self.config.vocabulary)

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
        if is_sinusoidal(self.config, weight):
            return sinusoids(self.config.positions, self.config.width)
        found = self.family.find(weight, self.files.tensors)
        if (
            found is None
            and self.config.output_bias
            and weight in output_shapes(self.config)
            and "bias" in weight
        ):
            return np.zeros(
                self.config.vocabulary, np.float32
            )  # transformers does not train it, and may not save it
        return found


def read_checkpoint(name: str, *, plain_tokenizer: bool = False) -> Checkpoint:
    """Open a folder or a hub model. `plain_tokenizer` leaves out what `follow_class` adds."""
    root = folders.locate(name)
    folder = folders.encoder_folder(root)
    config_file = folders.first_present(folder, folders.CONFIGS) or folders.only_one(folder, "*options.json")
    if config_file is None:
        raise NimbertError(f"{name} is not a model: it has no config.json")
    stated = folders.read_json(config_file)
    hub_config = {
        "model_type": "elmo" if "char_cnn" in stated else "bert",
        **stated,
    }  # as published, they name none
    family = family_of(hub_config)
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
    published_elmo = config.spelling and not (folder / "tokenizer.json").exists()
    backend, tokenizer_settings = (word_tokenizer(), {}) if published_elmo else read_tokenizer(folder)
    if config.body == "xlnet":  # transformers gives it segments only when told to
        tokenizer_settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
    if not plain_tokenizer and settings.keys().isdisjoint(("training", "pretraining")):
        follow_class(backend, tokenizer_settings, name)
    backend = without_spare_mask(backend, config.vocabulary)
    if sentences.lower_case:
        lower_case(backend, tokenizer_settings)
    if backend.get_vocab_size() > config.vocabulary:
        raise NimbertError(f"{name}: the tokenizer has more tokens than the model's {config.vocabulary}")
    marks = {
        key: value for key, value in hub_config.items() if key.endswith("_token_id") and "forced" not in key
    }
    generation = marks | (folders.read_json(folder / GENERATION_FILE) or hub_config) if config.writes else {}
    tokenizer = Tokenizer(
        backend,
        token_types=config.token_types,
        positions_after=config.positions_after,
        start=(generation.get("decoder_start_token_id" if config.decoder_layers else "bos_token_id") or 0)
        if config.writes
        else None,
    )
    if config.spelling:
        tokenizer = WordTokenizer(backend, config.spelling.characters)
    piece_files = tuple(folder / file for file in pieces.FILES if (folder / pieces.SOURCE_FILE).exists())
    targets = Tokenizer(read_tokenizer(folder, pieces.TARGET_FILE)[0]) if piece_files else tokenizer

    files = folders.weight_files(folder)
    if not files or not all(file.is_file() for file in files):
        raise NimbertError(
            f"{name} lacks its weights (model.safetensors or pytorch_model.bin, or a shard of them)"
        )
    dense_files = {
        file: layer.prefix for layer in sentences.dense for file in folders.weight_files(layer.folder)
    }
    weight_files = WeightFiles(dict.fromkeys(files, "") | dense_files)
    if config.position_kind == "relative" and family.find("head.untied.weight", weight_files.tensors) is None:
        config = replace(config, tied=True)  # as transformers 5 makes every new T5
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
        weight_files,
        generation,
        targets,
        piece_files,
    )
    if checkpoint.max_tokens < _FEWEST_TOKENS or checkpoint.max_embedded_tokens <= tokenizer.single.size:
        raise NimbertError(
            f"{name} has room for only {min(checkpoint.max_tokens, checkpoint.max_embedded_tokens)} tokens"
        )
    return checkpoint
