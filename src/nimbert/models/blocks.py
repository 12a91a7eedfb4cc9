"""The Transformer's sub-layers. Tensors are (tokens, width) throughout."""

from collections.abc import Callable

from nimbert.backends.ops import Distances, Ops, Tensor
from nimbert.models.config import ModelConfig
from nimbert.models.positions import rotation

Shapes = dict[str, tuple[int, ...]]


def attention(
    ops: Ops[Tensor],
    config: ModelConfig,
    name: str,
    x: Tensor,
    context: Tensor | None = None,
    *,
    causal: bool = False,
    bias: Distances | None = None,
    local: bool = False,
    side: str = "",
) -> Tensor:
    """`x`, plus what its tokens gather from each other, or from those of `context`."""

    def gather(x: Tensor) -> Tensor:
        q = ops.linear(x, f"{name}.query")
        k, v = (ops.linear(x if context is None else context, f"{name}.{part}") for part in ("key", "value"))
        if config.position_kind == "rotary":
            positions = ops.input(side + "positions")
            q, k = (ops.rotate(y, positions, rotation(config, local=local)) for y in (q, k))
        scale = (config.attention_width // config.heads) ** -0.5 if config.scaled_attention else 1.0
        return ops.attention(
            q,
            k,
            v,
            heads=config.heads,
            scale=scale,
            dropout=config.attention_dropout,
            tap=name,
            causal=causal,
            bias=bias,
            reach=config.reach if local else 0,
        )

    return sub_layer(ops, config, name, x, gather, "output")


def feed_forward(ops: Ops[Tensor], config: ModelConfig, name: str, x: Tensor) -> Tensor:
    """`x`, plus a two-layer network of each of its tokens."""

    def widen(x: Tensor) -> Tensor:
        hidden = ops.linear(x, f"{name}.up", activation=config.activation, dropout=config.activation_dropout)
        return ops.multiply(hidden, ops.linear(x, f"{name}.gate")) if config.gated else hidden

    return sub_layer(ops, config, name, x, widen, "down")


def norm(ops: Ops[Tensor], config: ModelConfig, name: str, x: Tensor, scale: float = 1.0) -> Tensor:
    return ops.layer_norm(x, name, config.norm_eps, centred=not config.rms_norm, scale=scale)


def sub_layer(
    ops: Ops[Tensor], config: ModelConfig, name: str, x: Tensor, body: Callable[[Tensor], Tensor], last: str
) -> Tensor:
    inner = body(norm(ops, config, f"{name}_norm", x) if config.norm_first and _has_norm(config, name) else x)
    x = ops.linear(inner, f"{name}.{last}", dropout=config.dropout, residual=x)
    return x if config.norm_first else norm(ops, config, f"{name}_norm", x)


def _has_norm(config: ModelConfig, sub_layer: str) -> bool:
    return config.first_norm or sub_layer != "blocks.0.attention"


def block_shapes(config: ModelConfig, name: str, attentions: tuple[str, ...]) -> Shapes:
    width, inner, shapes = config.width, config.attention_width, Shapes()
    for kind in attentions:
        for part in ("query", "key", "value"):
            shapes |= linear_shapes(f"{name}.{kind}.{part}", width, inner)
        shapes |= linear_shapes(f"{name}.{kind}.output", inner, width)
    for part in ("up", "gate")[: 1 + config.gated]:
        shapes |= linear_shapes(f"{name}.feed_forward.{part}", width, config.feed_forward)
    shapes |= linear_shapes(f"{name}.feed_forward.down", config.feed_forward, width)
    for kind in (*attentions, "feed_forward"):
        if _has_norm(config, f"{name}.{kind}"):
            shapes |= norm_shapes(f"{name}.{kind}_norm", width)
    return shapes


def with_own_biases(config: ModelConfig, shapes: Shapes) -> Shapes:
    return {name: shape for name, shape in shapes.items() if config.biases or not name.endswith(".bias")}


def linear_shapes(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs), f"{name}.bias": (outputs,)}


def norm_shapes(name: str, width: int) -> Shapes:
    return {f"{name}.weight": (width,), f"{name}.bias": (width,)}
