"""Encoder-decoders that no hub holds: one from nothing, and those made of an encoder's weights."""

import logging
import re
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xxhash
from tokenizers import Regex, Tokenizer, decoders

from nimbert.backends.ops import Floats, Weights
from nimbert.checkpoints.checkpoint import Checkpoint, read_checkpoint
from nimbert.checkpoints.family import Family, Json
from nimbert.checkpoints.generators import BART, MARIAN, bart_config
from nimbert.checkpoints.joined import JOINED, joined_config
from nimbert.checkpoints.modernbert import MODERNBERT
from nimbert.checkpoints.writing import write_tokenizer, write_weights
from nimbert.errors import NimbertError
from nimbert.models.blocks import Shapes
from nimbert.models.bodies import body_shapes
from nimbert.models.config import ModelConfig
from nimbert.models.positions import sinusoids
from nimbert.models.transformer import DECODER, TOKEN_TABLE, is_sinusoidal
from nimbert.text.subwords import END, PAD, learn_byte_pairs

log = logging.getLogger("nimbert")
SCRATCH = "scratch"  # in place of a model's name
_SMALL = ModelConfig(
    vocabulary=8000,
    width=256,
    layers=3,
    decoder_layers=3,
    heads=4,
    feed_forward=512,
    positions=1024,
    activation="relu",
    dropout=0.2,
)
_CHINESE = r"[\p{Han}\x{3000}-\x{303f}\x{ff00}-\x{ffef}]"


def from_scratch(texts: Sequence[str], seed: int) -> Checkpoint:
    """The original Transformer, at a size that some ten thousand sentences can train."""
    tokenizer = learn_byte_pairs(texts, _SMALL.vocabulary)
    end, pad = map(tokenizer.token_to_id, (END, PAD))
    hub = bart_config(replace(_SMALL, vocabulary=tokenizer.get_vocab_size())) | {
        "model_type": "marian",
        "scale_embedding": True,
        **{"eos_token_id": end, "pad_token_id": pad, "decoder_start_token_id": pad},
    }
    config = MARIAN.config(hub, SCRATCH)
    weights = _fresh(
        {name: shape for name, shape in body_shapes(config).items() if not is_sinusoidal(config, name)}, seed
    )
    return opened(SCRATCH, MARIAN, hub, weights, tokenizer, {"eos_token": END, "pad_token": PAD})


def from_encoder(base: Checkpoint, seed: int) -> Checkpoint:
    tokenizer, own = copy(base.tokenizer.backend), base.weights(body_shapes(base.config))
    if len(added := tokenizer.encode("").ids) < 2:
        raise NimbertError(
            f"{base.name} cannot learn seq2seq: its tokenizer marks no start and end of a text"
        )
    family, hub, weights = (
        _with_new_decoder(base, own, seed) if base.family is MODERNBERT else _with_its_copy(base, own)
    )
    start, end, pad = added[0], added[-1], base.hub_config.get("pad_token_id") or 0
    ids = {"bos_token_id": start, "eos_token_id": end, "pad_token_id": pad, "decoder_start_token_id": end}
    hub |= ids | {"forced_bos_token_id": start}
    hub.get("decoder", {}).update(ids)
    if isinstance(tokenizer.decoder, decoders.WordPiece):  # which would space Chinese out
        spaces = Regex(f"(?<={_CHINESE}) | (?={_CHINESE})")
        tokenizer.decoder = decoders.Sequence(
            [tokenizer.decoder, decoders.Fuse(), decoders.Replace(spaces, "")]
        )
    marks = {"eos_token": tokenizer.id_to_token(end), "pad_token": tokenizer.id_to_token(pad)}
    return opened(base.name, family, hub, weights, tokenizer, marks)


def _with_its_copy(base: Checkpoint, own: dict[str, Floats]) -> tuple[Family, Json, Weights]:
    """BART's layout, with the encoder's weights in both stacks. Cross-attention starts as self-attention."""
    log.info("%s has only an encoder, so the decoder starts as a copy of that", base.name)
    config = base.config
    positions = own["embeddings.positions.weight"][-config.max_tokens :][: base.max_tokens]
    constant = sum(own[name][0] for name in own if re.match(r"embeddings\.(types|tasks)", name))
    own["embeddings.positions.weight"] = positions + constant
    hub = bart_config(replace(config, decoder_layers=config.layers, positions=base.max_tokens))
    hub["model_type"] = "bart"
    names = body_shapes(BART.config(hub, base.name))
    return BART, hub, {name: own[name.removeprefix(DECODER).replace("cross_", "")] for name in names}


def _with_new_decoder(base: Checkpoint, own: dict[str, Floats], seed: int) -> tuple[Family, Json, Weights]:
    """No decoder in transformers could hold ModernBERT's layers, so only its token table is copied."""
    log.info("%s has only an encoder, so it gets a new decoder", base.name)
    layers = max(2, base.config.layers // 4)
    config = replace(base.config, decoder_layers=layers, positions=base.max_tokens, dropout=0.1)
    hub = joined_config(base.hub_config | {MODERNBERT.keys["positions"]: config.positions}, config)
    table = own[TOKEN_TABLE]
    length = np.linalg.norm(table, axis=1).mean()
    own |= {
        DECODER + TOKEN_TABLE: table,
        f"{DECODER}embeddings.positions.weight": sinusoids(config.positions, config.width) * table.std(),
        f"{DECODER}norm.weight": np.full(config.width, 1 / length, np.float32),  # so logits start near 1
    }
    shapes = body_shapes(JOINED.config(hub, base.name))
    return JOINED, hub, own | _fresh({name: shape for name, shape in shapes.items() if name not in own}, seed)


def _fresh(shapes: Shapes, seed: int) -> dict[str, Floats]:
    random = np.random.default_rng(seed)

    def fresh(name: str, shape: tuple[int, ...]) -> Floats:
        if len(shape) == 1:
            return np.full(shape, name.endswith("weight"), np.float32)
        deviation = (shape[1] if name == TOKEN_TABLE else sum(shape)) ** -0.5
        return random.normal(0, deviation, shape).astype(np.float32)

    return {name: fresh(name, shape) for name, shape in shapes.items()}


def opened(
    name: str, family: Family, hub: Json, weights: Weights, tokenizer: Tokenizer, marks: Json
) -> Checkpoint:
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
    }
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # the weights stay mapped
        write_weights(Path(folder), family, hub, weights)
        write_tokenizer(Path(folder), tokenizer, settings | marks)
        return replace(read_checkpoint(folder), name=name)


def digest_of(base: Checkpoint) -> str:
    """Of the content, and not of how some version of a library writes it."""
    tables = base.hub_config, base.tokenizer_settings, base.tokenizer.backend.get_vocab()
    parts = base.digest, *(sorted(table.items()) for table in tables)
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())
