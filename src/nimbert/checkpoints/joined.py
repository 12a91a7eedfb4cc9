"""A ModernBERT joined to an mBART decoder, as transformers' EncoderDecoderModel holds them."""

from dataclasses import replace
from typing import override

from nimbert.checkpoints.family import Family, Json
from nimbert.checkpoints.generators import BART, bart_config
from nimbert.checkpoints.modernbert import MODERNBERT
from nimbert.errors import NimbertError
from nimbert.models.config import ModelConfig
from nimbert.models.transformer import DECODER

_SHARED = ("vocabulary", "width", "heads", "feed_forward", "positions", "activation")


def joined_config(encoder: Json, config: ModelConfig) -> Json:
    """`config` is of the whole."""
    decoder = bart_config(_decoder_alone(config)) | {
        "model_type": "mbart",
        "is_decoder": True,
        "add_cross_attention": True,
    }
    return {
        "model_type": "encoder-decoder",
        "is_encoder_decoder": True,
        "encoder": encoder | {MODERNBERT.keys["dropout"]: config.dropout},
        "decoder": decoder | {"is_encoder_decoder": False},
    }


def _decoder_alone(config: ModelConfig) -> ModelConfig:
    """transformers sizes an mBART's cache by its encoder's layers, even where it has none."""
    return replace(config, layers=config.decoder_layers, local=())


class _Joined(Family):
    @override
    def config(self, hub: Json, where: str) -> ModelConfig:
        halves = hub.get("encoder"), hub.get("decoder")
        if [half.get("model_type") for half in halves if isinstance(half, dict)] != ["modernbert", "mbart"]:
            raise NimbertError(f"{where}: only a modernbert encoder with an mbart decoder is supported")
        first, second = MODERNBERT.config(hub["encoder"], where), BART.config(hub["decoder"], where)
        if second.scaled_embeddings or any(getattr(first, name) != getattr(second, name) for name in _SHARED):
            raise NimbertError(f"{where}: the decoder must have the encoder's sizes and activation")
        return replace(first, decoder_layers=second.decoder_layers, plain_decoder=True, tied=second.tied)

    @override
    def resized(self, hub: Json, config: ModelConfig) -> Json:
        return hub | {
            "encoder": MODERNBERT.resized(hub["encoder"], replace(config, decoder_layers=0)),
            "decoder": BART.resized(hub["decoder"], _decoder_alone(config)),
        }


JOINED = _Joined(
    "EncoderDecoder",
    "encoder",
    keys={},
    names={
        **MODERNBERT.names,
        **{ours: f"decoder.model{theirs}" for ours, theirs in BART.names.items() if ours.startswith(DECODER)},
        "decoder.embeddings.tokens": "decoder.model.decoder.embed_tokens",
        "decoder.norm": "decoder.model.decoder.layer_norm",
        "head.untied": "decoder.lm_head",
    },
    unused_positions=BART.unused_positions,
)
