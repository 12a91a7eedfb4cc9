"""The families that write text: the keys of their configs and the names of their weights."""

from collections.abc import Mapping
from dataclasses import replace

from nimbert.checkpoints.family import Family, Json, require_values
from nimbert.models.config import ModelConfig

_T5_TOKENS = 1024  # it has no limit of its own, and was trained on half of this


def _gpt(hub: Json) -> Json:
    require_values(hub, scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
    gelu = (
        {"activation": "gelu_new"}
        if hub.get("afn", "gelu") == "gelu" and "activation_function" not in hub
        else {}
    )
    return {"feed_forward": hub.get("n_inner") or 4 * hub.get("n_embd", 0), **gelu}


def _gpt_names(tokens: str, positions: str) -> dict[str, str]:
    return {
        "embeddings.tokens": tokens,
        "embeddings.positions": positions,
        **{f"blocks.{{}}.attention.{part}": ".h.{}.attn.c_attn" for part in ("query", "key", "value")},
        "blocks.{}.attention.output": ".h.{}.attn.c_proj",
        "blocks.{}.attention_norm": ".h.{}.ln_1",
        "blocks.{}.feed_forward.up": ".h.{}.mlp.c_fc",
        "blocks.{}.feed_forward.down": ".h.{}.mlp.c_proj",
        "blocks.{}.feed_forward_norm": ".h.{}.ln_2",
        "norm": ".ln_f",
        "head.output": "score",
        "head.untied": "lm_head",
    }


GPT = Family(
    "OpenAIGPT",
    "transformer",
    keys={
        "vocabulary": "vocab_size",
        "width": "n_embd",
        "layers": "n_layer",
        "heads": "n_head",
        "feed_forward": "n_inner",
        "positions": "n_positions",
        "activation": "afn",
        "norm_eps": "layer_norm_epsilon",
        "dropout": "resid_pdrop",
        "attention_dropout": "attn_pdrop",
        "tied": "tie_word_embeddings",
    },
    names=_gpt_names(".tokens_embed", ".positions_embed"),
    defaults={"causal": True, "embedding_norm": False, "head_activation": None, "norm_eps": 1e-5},
    derive=_gpt,
    aliases=("lm_head",),
    convolutions=True,
)

GPT2 = replace(
    GPT,
    architecture="GPT2",
    keys={**GPT.keys, "activation": "activation_function", "scaled_attention": "scale_attn_weights"},
    names=_gpt_names(".wte", ".wpe"),
    defaults={**GPT.defaults, "norm_first": True},
)


def _both_stacks(names: Mapping[str, str], in_decoder: Mapping[str, str]) -> dict[str, str]:
    """`names` have "*" for the stack."""
    return {ours: theirs.replace("*", "encoder") for ours, theirs in names.items()} | {
        f"decoder.{ours}": theirs.replace("*", "decoder") for ours, theirs in {**names, **in_decoder}.items()
    }


def _attention_names(ours: str, theirs: str, parts: str, norm: str) -> dict[str, str]:
    pairs = zip(("query", "key", "value", "output"), parts.split(), strict=True)
    return {f"blocks.{{}}.{ours}.{a}": f"{theirs}.{b}" for a, b in pairs} | {f"blocks.{{}}.{ours}_norm": norm}


def _t5(hub: Json) -> Json:
    gated, _, activation = str(hub.get("feed_forward_proj", "relu")).rpartition("-")
    # Only the first T5 ties its table, and only it scales. transformers 5 says so in a key of its own.
    first = hub.get("scale_decoder_outputs", hub.get("tie_word_embeddings")) is not False
    rates = dict.fromkeys(
        ("dropout", "attention_dropout", "activation_dropout"), float(hub.get("dropout_rate", 0.1))
    )
    return rates | {
        "decoder_layers": int(hub.get("num_decoder_layers") or hub.get("num_layers", 0)),
        "gated": bool(gated),
        "activation": "gelu_new" if gated and activation == "gelu" else activation,
        "tied": first,
        "scaled_outputs": first,
    }


def _t5_names(up: str) -> dict[str, str]:
    def attention(ours: str, place: int, theirs: str) -> dict[str, str]:
        layer = f"*.block.{{}}.layer.{place}"
        return _attention_names(ours, f"{layer}.{theirs}", "q k v o", f"{layer}.layer_norm")

    def feed_forward(place: int) -> dict[str, str]:
        layer, parts = f"*.block.{{}}.layer.{place}", {"up": up, "gate": "wi_1", "down": "wo"}
        names = {f"blocks.{{}}.feed_forward.{a}": f"{layer}.DenseReluDense.{b}" for a, b in parts.items()}
        return names | {"blocks.{}.feed_forward_norm": f"{layer}.layer_norm"}

    ends = {
        "embeddings.distances": "*.block.0.layer.0.SelfAttention.relative_attention_bias",
        "norm": "*.final_layer_norm",
    }
    return {"embeddings.tokens": "shared", "head.untied": "lm_head"} | _both_stacks(
        ends | attention("attention", 0, "SelfAttention") | feed_forward(1),
        attention("cross_attention", 1, "EncDecAttention") | feed_forward(2),
    )


T5 = Family(
    "T5",
    "transformer",
    keys={
        "vocabulary": "vocab_size",
        "width": "d_model",
        "layers": "num_layers",
        "heads": "num_heads",
        "head_width": "d_kv",
        "feed_forward": "d_ff",
        "buckets": "relative_attention_num_buckets",
        "farthest": "relative_attention_max_distance",
        "norm_eps": "layer_norm_epsilon",
    },
    names=_t5_names("wi"),
    defaults={
        "positions": _T5_TOKENS,
        "position_kind": "relative",
        "buckets": 32,
        "norm_first": True,
        "embedding_norm": False,
        "rms_norm": True,
        "biases": False,
        "scaled_attention": False,
        "norm_eps": 1e-6,
    },
    derive=_t5,
    aliases=("encoder.embed_tokens", "decoder.embed_tokens"),
)
GATED_T5 = replace(T5, names=_t5_names("wi_0"))


def _bart(hub: Json) -> Json:
    require_values(
        hub,
        decoder_attention_heads=hub.get("encoder_attention_heads"),
        decoder_ffn_dim=hub.get("encoder_ffn_dim"),
        decoder_vocab_size=hub.get("vocab_size"),
        share_encoder_decoder_embeddings=True,
    )
    if type(hub.get("decoder_layers")) is not int or hub["decoder_layers"] < 1:
        raise ValueError("decoder_layers must be a positive whole number")
    return {}


def _bart_attention(ours: str, theirs: str) -> dict[str, str]:
    module = f".*.layers.{{}}.{theirs}"
    return _attention_names(ours, module, "q_proj k_proj v_proj out_proj", f"{module}_layer_norm")


BART = Family(
    "Bart",
    "model",
    keys={
        "vocabulary": "vocab_size",
        "width": "d_model",
        "layers": "encoder_layers",
        "decoder_layers": "decoder_layers",
        "heads": "encoder_attention_heads",
        "feed_forward": "encoder_ffn_dim",
        "positions": "max_position_embeddings",
        "activation": "activation_function",
        "scaled_embeddings": "scale_embedding",
        "tied": "tie_word_embeddings",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "activation_dropout": "activation_dropout",
        "head_dropout": "classifier_dropout",
    },
    names={
        "embeddings.tokens": ".shared",
        "head.untied": "lm_head",
        "head.hidden": "classification_head.dense",
        "head.output": "classification_head.out_proj",
        **_both_stacks(
            {
                "embeddings.positions": ".*.embed_positions",
                "embeddings.norm": ".*.layernorm_embedding",
                **_bart_attention("attention", "self_attn"),
                "blocks.{}.feed_forward.up": ".*.layers.{}.fc1",
                "blocks.{}.feed_forward.down": ".*.layers.{}.fc2",
                "blocks.{}.feed_forward_norm": ".*.layers.{}.final_layer_norm",
            },
            _bart_attention("cross_attention", "encoder_attn"),
        ),
    },
    defaults={"output_bias": True, "norm_eps": 1e-5, "attention_dropout": 0.0},
    derive=_bart,
    aliases=("model.encoder.embed_tokens", "model.decoder.embed_tokens", "lm_head"),
    unused_positions=2,
)

MARIAN = replace(
    BART,
    architecture="Marian",
    defaults={**BART.defaults, "position_kind": "sinusoidal", "embedding_norm": False},
    unused_positions=0,
)


def bart_config(config: ModelConfig) -> Json:
    """The sizes and the activation, as BART, mBART and Marian spell them."""
    sizes = ("vocabulary", "width", "layers", "decoder_layers", "heads", "feed_forward", "positions")
    return {BART.keys[name]: getattr(config, name) for name in (*sizes, "dropout")} | {
        "activation_function": config.activation.replace("gelu_tanh", "gelu_new"),
        "decoder_attention_heads": config.heads,
        "decoder_ffn_dim": config.feed_forward,
        "is_encoder_decoder": True,
        "forced_eos_token_id": None,
    }
