"""The weights that pretraining starts from, and those that it saves."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nimbert.backends.ops import Floats, Weights
from nimbert.checkpoints.checkpoint import Checkpoint
from nimbert.checkpoints.sentences import write_sentence_settings
from nimbert.checkpoints.writing import write_checkpoint
from nimbert.data.vectors import read_vectors
from nimbert.errors import NimbertError
from nimbert.models.blocks import linear_shapes
from nimbert.models.bodies import body_shapes
from nimbert.models.transformer import output_layer
from nimbert.pretraining.blank import DEVIATION
from nimbert.pretraining.feeds import Feed
from nimbert.pretraining.masking import SCORED
from nimbert.pretraining.pretexts import Pretext

log = logging.getLogger("nimbert")
_TIED_BIAS, _STORED_BIAS = "embeddings.tokens.bias", "head.vocabulary.bias"
_COUNTED = 4000  # examples


def stored_weights(pretext: Pretext) -> dict[str, Floats]:
    """The body's, and those of the head's that the model has."""
    base, found = pretext.base, {}
    for name, shape in pretext.head_shapes(base.config).items():
        spellings = (
            (name, _STORED_BIAS, "head.untied.bias")
            if name == f"{output_layer(base.config)}.bias"
            else (name,)
        )
        if stored := next(filter(base.has, spellings), None):
            found[name] = base.weights({stored: shape})[stored]
    return found | base.weights(body_shapes(base.config))


def initial_weights(feed: Feed) -> dict[str, Floats]:
    """A new head starts by passing its input on, and by knowing how common each token is."""
    config, weights = feed.pretext.base.config, stored_weights(feed.pretext)
    random = np.random.default_rng([feed.seed, 1])
    for name, shape in feed.pretext.head_shapes(config).items():
        if name in weights:
            continue
        if name == f"{output_layer(config)}.bias":
            picked = feed.examples(0, _COUNTED).windows.source
            assert picked
            uses = (
                np.bincount(picked.arrays["tokens"][picked.arrays[SCORED]], minlength=config.vocabulary) + 0.5
            )
            fresh: NDArray[Any] = np.log(uses / uses.mean())
        elif name == "head.transform.weight":
            fresh = np.eye(config.width)
        else:
            fresh = (
                random.normal(0, DEVIATION, shape) if len(shape) == 2 else np.full(shape, "weight" in name)
            )
        weights[name] = fresh.astype(np.float32)
    return weights


def with_vectors(table: Floats, base: Checkpoint, path: Path, seed: int) -> Floats:
    """The token table, with a file's vectors for the tokens that are whole words."""
    backend = base.tokenizer.backend
    words = {
        token: piece.strip()
        for token, piece in enumerate(backend.decode_batch([[i] for i in range(len(table))]))
    }
    vectors = read_vectors(path, {*words.values(), *map(str.lower, words.values())})
    found = {token: vectors.get(word, vectors.get(word.lower())) for token, word in words.items()}
    rows = {token: vector for token, vector in found.items() if vector is not None}
    if len(rows) < 2:
        raise NimbertError(f"{path} has vectors for {len(rows)} of the vocabulary's tokens")
    log.info(f"{path} has vectors for {len(rows):,} of {len(table):,} tokens ({len(rows) / len(table):.1%})")
    matrix, width = np.array(list(rows.values())), table.shape[1]
    matrix -= matrix.mean(0)
    # Their main directions, as many as fit, are turned at random so that every channel has its share.
    main = np.linalg.eigh(matrix.T @ matrix)[1][:, -width:]
    turn = np.linalg.qr(np.random.default_rng(seed).normal(size=(width, main.shape[1])))[0]
    projected, table = matrix @ main @ turn.T, table.copy()
    table[list(rows)] = projected * (DEVIATION / max(projected.std(), 1e-12))
    return table


def write_pretrained(folder: Path, pretext: Pretext, trained: Weights) -> None:
    base, weights = pretext.base, dict(trained)
    if _TIED_BIAS in weights:
        weights[_STORED_BIAS] = weights.pop(_TIED_BIAS)
    elif base.config.body == "transformer" and "head.untied.bias" in weights:
        weights[_STORED_BIAS] = weights["head.untied.bias"]
    if "pooler" in base.family.hub_name("head.hidden.weight") and base.has("head.hidden.weight"):
        weights = base.weights(linear_shapes("head.hidden", base.config.width, base.config.width)) | weights
    write_checkpoint(
        folder, base, weights, {"architectures": [base.family.architecture + pretext.architecture]}
    )
    if base.sentences.declared:
        write_sentence_settings(folder, base.sentences, base.config.width, base.files.tensors)
