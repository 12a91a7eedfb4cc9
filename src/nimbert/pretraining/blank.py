"""A model that has learnt nothing yet."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
import tokenizers

from nimbert.backends.ops import Floats
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.checkpoints.families import FAMILIES
from nimbert.checkpoints.family import Json
from nimbert.errors import NimbertError, check_choice, whole_number
from nimbert.models.bodies import body_shapes
from nimbert.models.config import ModelConfig
from nimbert.models.positions import sinusoids
from nimbert.text.marks import fit_marks, mark_ids
from nimbert.training.starts import opened

Size = Literal["tiny", "mini", "small", "base", "large"]
POSITION_TABLE = "embeddings.positions.weight"
DEVIATION = 0.02
_SIZES = {"tiny": (128, 2), "mini": (256, 4), "small": (512, 4), "base": (768, 12), "large": (1024, 24)}
_MOST_WEIGHTS = 2e9
_POSITION_GAIN = 3  # over the tokens
_NEIGHBOURS_LEAD = 24  # in attention's scores


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    heads: int
    feed_forward: int

    @classmethod
    def of(cls, size: str, family: str, **asked: int | None) -> Shape:
        check_choice("size", size, list(_SIZES))
        given = {name: whole_number(name, value) for name, value in asked.items() if value is not None}
        width = given.get("width", _SIZES[size][0])
        layers = 2 if family == "elmo" else _SIZES[size][1]
        heads = next(count for count in range(max(1, width // 64), 0, -1) if width % count == 0)
        shape = cls(**{"width": width, "layers": layers, "heads": heads, "feed_forward": 4 * width} | given)
        if width % shape.heads or width % 2:
            raise NimbertError(f"the width must be even, and divide among {shape.heads} heads")
        if shape.layers * width * (4 * width + 2 * shape.feed_forward) > _MOST_WEIGHTS:
            raise NimbertError(f"a new model can have at most {_MOST_WEIGHTS:,.0f} weights")
        return shape


def blank_model(
    family: str, shape: Shape, length: int, tokenizer: tokenizers.Tokenizer, seed: int
) -> Checkpoint:
    settings = {} if family == "elmo" else fit_marks(tokenizer, family)
    hub = {"model_type": family, "vocab_size": tokenizer.get_vocab_size()}
    hub |= _elmo_options(shape) if family == "elmo" else _hub_config(family, shape, length, tokenizer)
    config, random = FAMILIES[family].config(hub, family), np.random.default_rng(seed)

    def fresh(name: str, size: tuple[int, ...]) -> Floats:
        if name == POSITION_TABLE:
            return sinusoids(*size) * np.float32(_POSITION_GAIN * DEVIATION * 2**0.5)
        if name.startswith("embeddings.types"):
            return np.zeros(size, np.float32)
        if name.endswith("bias") or (len(size) == 1 and not name.startswith("embeddings.query")):
            return np.full(
                size, -2 if name.startswith("words.gates") else name.endswith("weight"), np.float32
            )
        inputs = 1 if "characters" in name else np.prod(size[:-1])
        return random.normal(0, inputs**-0.5 if config.spelling else DEVIATION, size).astype(np.float32)

    weights = {name: fresh(name, size) for name, size in body_shapes(config).items()}
    if not config.spelling:
        _aim_at_neighbours(weights, config)
    return opened(
        "the new model", FAMILIES[family], hub, weights, tokenizer, settings | {"model_max_length": length}
    )


def _aim_at_neighbours(weights: dict[str, Floats], config: ModelConfig) -> None:
    """Left to chance, attention takes thousands of steps to find that the words nearby matter.

    So part of each key starts as the fastest sinusoids of its position, and that part of a query as
    the same, turned on by a place or two. The upper layers start even, to gather from the whole text.
    """
    head_width, half = config.width // config.heads, config.width // 2
    waves = np.arange(min(head_width // 4, half // 4))
    strength = _NEIGHBOURS_LEAD * head_width**0.5 / max(len(waves), 1)
    offsets = (-1, -2) if config.causal else (-1, 1, -2, 2)
    for layer, head in product(range(config.layers // 2), range(config.heads)):
        name, sines = f"blocks.{layer}.attention", head * head_width + waves
        cosines, angles = sines + len(waves), offsets[head % len(offsets)] / 10_000 ** (waves / half)
        if config.body == "xlnet":  # whose keys are distances
            keys, query = weights[f"{name}.distances.weight"], weights[f"{name}.by_distance.bias"].reshape(-1)
            keys[sines, waves] = keys[cosines, waves + half] = gain = strength**0.5
            query[sines], query[cosines] = gain * np.sin(angles), gain * np.cos(angles)
            continue
        keys, queries = weights[f"{name}.key.weight"], weights[f"{name}.query.weight"]
        keys[sines, waves] = keys[cosines, waves + half] = gain = (strength / 2) ** 0.5
        queries[sines, waves] = queries[cosines, waves + half] = gain * np.cos(angles)
        queries[sines, waves + half], queries[cosines, waves] = gain * np.sin(angles), -gain * np.sin(angles)


def _hub_config(family: str, shape: Shape, length: int, tokenizer: tokenizers.Tokenizer) -> Json:
    ids = mark_ids(tokenizer)
    keys, after_padding = FAMILIES[family].keys, ids["pad"] + 1 if family == "roberta" else 0
    fields = vars(shape) | {"positions": length + after_padding, "token_types": 1 if after_padding else 2}
    fields |= {"activation": "gelu_new" if family == "gpt2" else "gelu"}
    start = ids["sep" if family == "gpt2" else "cls"]
    marks = {"pad_token_id": ids["pad"], "bos_token_id": start, "eos_token_id": ids["sep"]}
    return {keys[name]: value for name, value in fields.items() if name in keys} | marks


def _elmo_options(shape: Shape) -> Json:
    """At size large they are the published model's."""
    filters = [[reach, max(1, shape.width >> min(5, 7 - reach))] for reach in range(1, 8)]
    lstm = {"projection_dim": shape.width // 2, "dim": shape.feed_forward, "n_layers": shape.layers}
    cnn = {"filters": filters, "embedding": {"dim": 16}, "n_highway": 2, "activation": "relu"}
    return {
        "lstm": lstm | {"cell_clip": 3, "proj_clip": 3, "use_skip_connections": True},
        "char_cnn": cnn | {"max_characters_per_token": 50, "n_characters": 262},
    }
