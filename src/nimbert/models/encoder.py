"""The encoder of BERT and its relatives."""

from nimbert.backends.ops import Ops, Tensor
from nimbert.models.blocks import Shapes, attention, feed_forward, linear_shapes, norm_shapes
from nimbert.models.config import EncoderConfig

TOKEN_TABLE = "embeddings.tokens.weight"


def encode(ops: Ops[Tensor], config: EncoderConfig, *, first_only: bool = False) -> Tensor:
    """The last hidden state of every token or, with `first_only`, of each sequence's first."""
    x = ops.embed({f"embeddings.{table}": ops.input(table) for table in _tables(config)})
    x = ops.layer_norm(x, "embeddings.norm", config.norm_eps)
    x = ops.tap(ops.dropout(x, "embeddings", config.dropout), "embeddings")
    for layer in range(config.layers):
        name, context = f"blocks.{layer}", x
        if first_only and layer == config.layers - 1:
            x = ops.pool(x, "first")  # from here on, the other tokens are only keys and values
        x = attention(ops, config, f"{name}.attention", x, context)
        x = ops.layer_norm(x, f"{name}.attention_norm", config.norm_eps)
        x = feed_forward(ops, config, f"{name}.feed_forward", x)
        x = ops.tap(ops.layer_norm(x, f"{name}.feed_forward_norm", config.norm_eps), name)
    return x


def hidden_state_taps(config: EncoderConfig) -> list[str]:
    return ["embeddings", *(f"blocks.{layer}" for layer in range(config.layers))]


def attention_taps(config: EncoderConfig) -> list[str]:
    return [f"blocks.{layer}.attention" for layer in range(config.layers)]


def table_shapes(config: EncoderConfig) -> Shapes:
    return {f"embeddings.{table}.weight": (rows, config.width) for table, rows in _tables(config).items()}


def encoder_shapes(config: EncoderConfig) -> Shapes:
    width = config.width
    shapes = table_shapes(config) | norm_shapes("embeddings.norm", width)
    for name in (f"blocks.{layer}" for layer in range(config.layers)):
        for projection in ("query", "key", "value", "output"):
            shapes |= linear_shapes(f"{name}.attention.{projection}", width, width)
        shapes |= linear_shapes(f"{name}.feed_forward.up", width, config.feed_forward)
        shapes |= linear_shapes(f"{name}.feed_forward.down", config.feed_forward, width)
        shapes |= norm_shapes(f"{name}.attention_norm", width) | norm_shapes(
            f"{name}.feed_forward_norm", width
        )
    return shapes


def _tables(config: EncoderConfig) -> dict[str, int]:
    """The embedding tables that this model has, each named after the input that indexes it."""
    rows = {
        "tokens": config.vocabulary,
        "types": config.token_types,
        "positions": config.positions,
        "tasks": config.task_types,
    }
    return {table: count for table, count in rows.items() if count}
