"""The Transformer's two sub-layers. Tensors are (tokens, width) throughout."""

from nimbert.backends.ops import Ops, Tensor
from nimbert.models.config import EncoderConfig

Shapes = dict[str, tuple[int, ...]]


def attention(ops: Ops[Tensor], config: EncoderConfig, name: str, x: Tensor, context: Tensor) -> Tensor:
    """`x`, plus what its tokens gather from those of `context`."""
    q = ops.linear(x, f"{name}.query")
    k = ops.linear(context, f"{name}.key")
    v = ops.linear(context, f"{name}.value")
    scale = (config.width // config.heads) ** -0.5
    mixed = ops.attention(
        q, k, v, heads=config.heads, scale=scale, dropout=config.attention_dropout, tap=name
    )
    return ops.linear(mixed, f"{name}.output", dropout=config.dropout, residual=x)


def feed_forward(ops: Ops[Tensor], config: EncoderConfig, name: str, x: Tensor) -> Tensor:
    """`x`, plus a two-layer network of each of its tokens."""
    hidden = ops.linear(x, f"{name}.up", activation=config.activation)
    return ops.linear(hidden, f"{name}.down", dropout=config.dropout, residual=x)


def linear_shapes(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def norm_shapes(name: str, width: int) -> Shapes:
    return {f"{name}.weight": (width,), f"{name}.bias": (width,)}
