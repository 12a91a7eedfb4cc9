"""XLNet's config and weights."""

import numpy as np

from nimbert.backends.ops import Floats, Weights
from nimbert.checkpoints.family import Family, Json, require_values

_TOKENS = 512  # it has no limit of its own, and was trained on so many
_ATTENTION = {
    **{"query": "q", "key": "k", "value": "v", "output": "o", "distances": "r", "segments": "seg_embed"},
    **{"by_content": "r_w_bias", "by_distance": "r_r_bias", "by_segment": "r_s_bias"},
}
_TRANSPOSED = ("query", "key", "value", "distances")


class _XLNet(Family):
    """Attention's weights are bare tensors, and its matrices (width, heads, head width)."""

    def hub_name(self, weight: str) -> str:
        name = super().hub_name(weight)
        return name.rpartition(".")[0] if ".attention." in weight or "embeddings.query" in weight else name

    def find(self, weight: str, tensors: Weights) -> Floats | None:
        found, module = super().find(weight, tensors), weight.split(".")[-2]
        if found is None or found.ndim != 3 or module == "segments":
            return found
        if weight.startswith("embeddings"):
            return found.ravel()
        return found.reshape(len(found), -1).T if module in _TRANSPOSED else found.reshape(len(found), -1)

    def hub_tensors(self, weights: Weights) -> dict[str, Floats]:
        by_head, shaped = weights["blocks.0.attention.by_content.bias"].shape, dict(weights)
        for name, values in weights.items():
            if ".attention." in name and (module := name.split(".")[-2]) in (*_TRANSPOSED, "output"):
                shaped[name] = (values.T if module in _TRANSPOSED else values).reshape(-1, *by_head)
        shaped["embeddings.query.weight"] = weights["embeddings.query.weight"][np.newaxis, np.newaxis]
        return super().hub_tensors(shaped)


def _derive(hub: Json) -> Json:
    require_values(hub, attn_type="bi", bi_data=False, clamp_len=-1, summary_type="last")
    require_values(hub, summary_use_proj=True, summary_activation="tanh")
    return dict.fromkeys(
        ("dropout", "attention_dropout", "activation_dropout"), float(hub.get("dropout", 0.1))
    )


XLNET = _XLNet(
    "XLNet",
    "transformer",
    keys={
        "vocabulary": "vocab_size",
        "width": "d_model",
        "layers": "n_layer",
        "heads": "n_head",
        "feed_forward": "d_inner",
        "activation": "ff_activation",
        "norm_eps": "layer_norm_eps",
        "head_dropout": "summary_last_dropout",
        "tied": "tie_word_embeddings",
    },
    names={
        "embeddings.tokens": ".word_embedding",
        "embeddings.query": ".mask_emb",
        **{
            f"blocks.{{}}.attention.{ours}": f".layer.{{}}.rel_attn.{theirs}"
            for ours, theirs in _ATTENTION.items()
        },
        "blocks.{}.attention_norm": ".layer.{}.rel_attn.layer_norm",
        "blocks.{}.feed_forward.up": ".layer.{}.ff.layer_1",
        "blocks.{}.feed_forward.down": ".layer.{}.ff.layer_2",
        "blocks.{}.feed_forward_norm": ".layer.{}.ff.layer_norm",
        "head.hidden": "sequence_summary.summary",
        "head.output": "logits_proj",
        "head.output.tags": "classifier",
        "head.output.span": "qa_outputs",
        "head.vocabulary": "lm_loss",
        "head.untied": "lm_loss",
    },
    defaults={"body": "xlnet", "positions": _TOKENS, "token_types": 3},
    derive=_derive,
    aliases=("lm_loss",),
)
