"""ModernBERT: rotary positions, local attention in most layers, a gated feed-forward layer and no biases."""

from nimbert.checkpoints.family import (
    LAYER_KINDS,
    MOST_LAYERS,
    Family,
    Json,
    activation_named,
    require_values,
)

_MOST_POSITIONS = 1 << 17  # no weight has this size, so nothing else would stop an absurd one


def _derive(hub: Json) -> Json:
    biases = dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias", "classifier_bias"), False)
    require_values(hub, **biases, decoder_bias=True, rope_scaling=None)
    layers, every = hub.get("num_hidden_layers", 0), hub.get("global_attn_every_n_layers") or 3
    kinds = hub.get("layer_types") or [
        LAYER_KINDS[i % every > 0] for i in range(min(layers, MOST_LAYERS + 1))
    ]
    if len(kinds) != layers or not set(kinds) <= set(LAYER_KINDS):
        raise ValueError(f"layer_types must give each layer one of {' and '.join(LAYER_KINDS)}")
    positions, reach = hub.get("max_position_embeddings", 0), int(hub.get("local_attention", 128)) // 2
    if positions > _MOST_POSITIONS or not 0 < reach <= _MOST_POSITIONS:
        raise ValueError(f"max_position_embeddings and local_attention must be from 2 to {_MOST_POSITIONS:,}")
    if hub.get("hidden_size", 0) // (hub.get("num_attention_heads") or 1) % 2:
        raise ValueError("rotary positions need heads of an even width")
    return {
        "local": tuple(kind == LAYER_KINDS[True] for kind in kinds),
        "reach": reach,
        "rotary_bases": (
            _base(hub, LAYER_KINDS[False], hub.get("global_rope_theta") or 160_000),
            _base(hub, LAYER_KINDS[True], hub.get("local_rope_theta") or 10_000),
        ),
        "head_activation": activation_named(hub.get("classifier_activation", "gelu")),
        "head_pooling": "mean" if hub.get("classifier_pooling") == "mean" else "first",
    }


def _base(hub: Json, kind: str, otherwise: float) -> float:
    stated = dict(dict(hub.get("rope_parameters") or {}).get(kind) or {})
    require_values(stated, rope_type="default")
    return float(stated.get("rope_theta", otherwise))


MODERNBERT = Family(
    "ModernBert",
    "model",
    keys={
        "vocabulary": "vocab_size",
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "feed_forward": "intermediate_size",
        "positions": "max_position_embeddings",
        "activation": "hidden_activation",
        "norm_eps": "norm_eps",
        "dropout": "embedding_dropout",
        "attention_dropout": "attention_dropout",
        "activation_dropout": "mlp_dropout",
        "head_dropout": "classifier_dropout",
        "tied": "tie_word_embeddings",
    },
    names={
        "embeddings.tokens": ".embeddings.tok_embeddings",
        "embeddings.norm": ".embeddings.norm",
        "blocks.{}.attention_norm": ".layers.{}.attn_norm",
        "blocks.{}.attention.query": ".layers.{}.attn.Wqkv",
        "blocks.{}.attention.key": ".layers.{}.attn.Wqkv",
        "blocks.{}.attention.value": ".layers.{}.attn.Wqkv",
        "blocks.{}.attention.output": ".layers.{}.attn.Wo",
        "blocks.{}.feed_forward_norm": ".layers.{}.mlp_norm",
        "blocks.{}.feed_forward.up": ".layers.{}.mlp.Wi",
        "blocks.{}.feed_forward.gate": ".layers.{}.mlp.Wi",
        "blocks.{}.feed_forward.down": ".layers.{}.mlp.Wo",
        "norm": ".final_norm",
        "head.transform": "head.dense",
        "head.norm": "head.norm",
        "head.output": "classifier",
        "head.output.tags": "classifier",
        "head.output.span": "classifier",
        "head.vocabulary": "decoder",
        "head.untied": "decoder",
    },
    defaults={
        "positions": 8192,
        "position_kind": "rotary",
        "norm_first": True,
        "first_norm": False,
        "biases": False,
        "gated": True,
        "head_norm": True,
        "norm_eps": 1e-5,
        **dict.fromkeys(("dropout", "attention_dropout", "head_dropout"), 0.0),
    },
    derive=_derive,
    aliases=("decoder",),
)
