"""XLNet: BERT's blocks with relative positions, trained to predict tokens in a random order.

Its two streams and its memory are all rows of one sequence. A target has a second row, at the same
position, which knows nothing of it and which no other row sees. That is the query stream.
"""

from nimbert.backends.extra_ops import ExtraOps
from nimbert.backends.ops import Tensor
from nimbert.models.blocks import Shapes, block_shapes, feed_forward, sub_layer
from nimbert.models.config import ModelConfig
from nimbert.models.transformer import TOKEN_TABLE

# The arrays of a permuted batch. A row sees those whose rank is at most its sight.
RANKS, SIGHTS, IS_QUERY, IS_MEMORY = "ranks", "sights", "is query", "is memory"
QUERY_VECTOR = "embeddings.query"


def encode(ops: ExtraOps[Tensor], config: ModelConfig, *, permuted: bool = False) -> Tensor:
    x = ops.embed({"embeddings.tokens": ops.input("tokens")})
    x = ops.overwrite(x, ops.input(IS_QUERY), QUERY_VECTOR) if permuted else x
    x = ops.dropout(x, "embeddings", config.dropout)
    for name in (f"blocks.{layer}" for layer in range(config.layers)):
        x = _attention(ops, config, f"{name}.attention", x, permuted)
        x = feed_forward(ops, config, f"{name}.feed_forward", x)
    return ops.dropout(x, "result", config.dropout)


def _attention(ops: ExtraOps[Tensor], config: ModelConfig, name: str, x: Tensor, permuted: bool) -> Tensor:
    def gather(x: Tensor) -> Tensor:
        context = ops.hold(x, ops.input(IS_MEMORY)) if permuted else x
        k, v = (ops.linear(context, f"{name}.{part}") for part in ("key", "value"))
        order = (ops.input(RANKS), ops.input(SIGHTS)) if permuted else None
        q = ops.linear(x, f"{name}.query")
        return ops.relative_attention(q, k, v, name, dropout=config.attention_dropout, order=order)

    return sub_layer(ops, config, name, x, gather, "output")


def body_shapes(config: ModelConfig) -> Shapes:
    width, by_head = config.width, (config.heads, config.width // config.heads)
    shapes = Shapes({TOKEN_TABLE: (config.vocabulary, width), f"{QUERY_VECTOR}.weight": (width,)})
    for name in (f"blocks.{layer}" for layer in range(config.layers)):
        block = block_shapes(config, name, ("attention",))
        shapes |= {key: shape for key, shape in block.items() if ".attention." not in key or "weight" in key}
        shapes |= {f"{name}.attention.by_{part}.bias": by_head for part in ("content", "distance", "segment")}
        shapes[f"{name}.attention.distances.weight"] = width, width
        shapes[f"{name}.attention.segments.weight"] = 2, *by_head
    return shapes
