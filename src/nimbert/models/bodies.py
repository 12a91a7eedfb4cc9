"""What a task needs of a model, whether that is a Transformer, XLNet or ELMo."""

from typing import cast

from nimbert.backends.extra_ops import ExtraOps
from nimbert.backends.ops import Ops, Tensor
from nimbert.models import elmo, transformer, xlnet
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig


def encode(ops: Ops[Tensor], config: ModelConfig, *, first_only: bool = False) -> Tensor:
    """The last hidden state of every token or, with `first_only`, of each sequence's first."""

    def first(x: Tensor) -> Tensor:
        return ops.pool(x, "first")

    if not config.needs_torch:
        return transformer.encode(ops, config, keep=first if first_only else None)
    extra = cast(ExtraOps[Tensor], ops)
    x = xlnet.encode(extra, config) if config.body == "xlnet" else elmo.encode(extra, config)
    return first(x) if first_only else x


def summarize(ops: Ops[Tensor], config: ModelConfig) -> Tensor:
    """One vector for each sequence."""
    if not config.needs_torch:
        return transformer.summarize(ops, config)
    return ops.pool(encode(ops, config), "last" if config.body == "xlnet" else "mean")


def body_shapes(config: ModelConfig) -> Shapes:
    """Of all that lies below a task's head."""
    shapes = {"transformer": transformer.body_shapes, "xlnet": xlnet.body_shapes, "elmo": elmo.body_shapes}
    return shapes[config.body](config)
