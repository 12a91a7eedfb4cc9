"""The Transformer. BERT is its first stack, and GPT that stack made causal. T5 and BART have both stacks."""

from collections.abc import Callable
from typing import Any

from nimbert.backends.ops import Distances, Ops, Tensor
from nimbert.models.blocks import (
    Shapes,
    attention,
    block_shapes,
    feed_forward,
    norm,
    norm_shapes,
    with_own_biases,
)
from nimbert.models.config import ModelConfig
from nimbert.models.positions import distances
from nimbert.text.batch import SHIFTED, SOURCE

TOKEN_TABLE = "embeddings.tokens.weight"
DECODER = "decoder."  # how the second stack's weights start
Keep = Callable[[Any], Any]


def encode(ops: Ops[Tensor], config: ModelConfig, *, keep: Keep | None = None, side: str = "") -> Tensor:
    """The last hidden state of every token, or of those that `keep` selects."""
    x = ops.tap(_embed(ops, config, "", side, "tokens"), "embeddings")
    bias = _bias(config, "", causal=config.causal)
    # Where attention depends on a query's place, tokens can be set aside only after it.
    keeps_early = not (bias or config.position_kind == "rotary")
    for layer, local in enumerate(config.local or [False] * config.layers):
        name, context, last = f"blocks.{layer}", None, layer == config.layers - 1
        if keep and last and keeps_early:
            x, context = keep(x), x  # from here on, the other tokens are only keys and values
        x = attention(
            ops,
            config,
            f"{name}.attention",
            x,
            context,
            causal=config.causal,
            bias=bias,
            local=local,
            side=side,
        )
        if keep and last and not keeps_early:
            x = keep(x)
        x = feed_forward(ops, config, f"{name}.feed_forward", x)
        x = ops.tap(_finish(ops, config, "", x) if last else x, name)
    return x


def decode(ops: Ops[Tensor], config: ModelConfig, memory: Tensor, tokens: str = "tokens") -> Tensor:
    """The second stack's last hidden states. Each token sees those before it, and all of `memory`."""
    config = config.decoder
    x, bias = _embed(ops, config, DECODER, "", tokens), _bias(config, DECODER, causal=True)
    for name in (f"{DECODER}blocks.{layer}" for layer in range(config.decoder_layers)):
        x = attention(ops, config, f"{name}.attention", x, causal=True, bias=bias)
        x = attention(ops, config, f"{name}.cross_attention", x, memory)
        x = feed_forward(ops, config, f"{name}.feed_forward", x)
    return _finish(ops, config, DECODER, x, config.width**-0.5 if config.scaled_outputs else 1.0)


def summarize(ops: Ops[Tensor], config: ModelConfig) -> Tensor:
    """One vector for each sequence, mostly from a token that has seen all of it."""
    if config.head_pooling == "mean":
        return ops.pool(encode(ops, config), "mean")
    if not config.writes:
        return encode(ops, config, keep=lambda x: ops.pool(x, "first"))
    x = encode(ops, config)
    return ops.pool(x if config.causal else decode(ops, config, x, SHIFTED), "last")


def next_token_logits(ops: Ops[Tensor], config: ModelConfig, *, last_only: bool = False) -> Tensor:
    """After every token or, with `last_only`, after each sequence."""
    x = encode(ops, config) if config.causal else decode(ops, config, encode(ops, config, side=SOURCE))
    return ops.linear(ops.pool(x, "last") if last_only else x, output_layer(config))


def _embed(ops: Ops[Tensor], config: ModelConfig, stack: str, side: str, tokens: str) -> Tensor:
    lookups = {_token_table(config, stack): ops.input(side + tokens)}
    lookups |= {f"{stack}embeddings.{table}": ops.input(side + table) for table in _other_tables(config)}
    x = ops.embed(lookups, config.width**0.5 if config.scaled_embeddings else 1.0)
    x = norm(ops, config, f"{stack}embeddings.norm", x) if config.embedding_norm else x
    return ops.dropout(x, f"{stack}embeddings", config.dropout)


def _finish(ops: Ops[Tensor], config: ModelConfig, stack: str, x: Tensor, scale: float = 1.0) -> Tensor:
    if not config.norm_first:
        return x
    x = norm(ops, config, f"{stack}norm", x, scale)
    return x if config.causal else ops.dropout(x, f"{stack}norm", config.dropout)


def _bias(config: ModelConfig, stack: str, *, causal: bool) -> Distances | None:
    return distances(config, f"{stack}embeddings.distances", causal=causal) if config.buckets else None


def hidden_state_taps(config: ModelConfig) -> list[str]:
    return ["embeddings", *(f"blocks.{layer}" for layer in range(config.layers))]


def attention_taps(config: ModelConfig) -> list[str]:
    return [f"blocks.{layer}.attention" for layer in range(config.layers)]


def body_shapes(config: ModelConfig) -> Shapes:
    """Of all that lies below a task's head."""
    shapes = _stack_shapes(config, "", config.layers, ("attention",))
    if config.decoder_layers:
        shapes |= _stack_shapes(
            config.decoder, DECODER, config.decoder_layers, ("attention", "cross_attention")
        )
    return shapes


def _stack_shapes(config: ModelConfig, stack: str, layers: int, attentions: tuple[str, ...]) -> Shapes:
    width, shapes = (
        config.width,
        Shapes({f"{_token_table(config, stack)}.weight": (config.vocabulary, config.width)}),
    )
    shapes |= {
        f"{stack}embeddings.{name}.weight": (rows, width) for name, rows in _other_tables(config).items()
    }
    if config.buckets:
        shapes[f"{stack}embeddings.distances.weight"] = config.buckets, config.heads
    shapes |= norm_shapes(f"{stack}embeddings.norm", width) if config.embedding_norm else {}
    for layer in range(layers):
        shapes |= block_shapes(config, f"{stack}blocks.{layer}", attentions)
    shapes |= norm_shapes(f"{stack}norm", width) if config.norm_first else {}
    return with_own_biases(config, shapes)


def output_shapes(config: ModelConfig) -> Shapes:
    """What `next_token_logits` needs beside the body."""
    name = output_layer(config)
    matrix: Shapes = {} if config.tied else {f"{name}.weight": (config.vocabulary, config.width)}
    return matrix | ({f"{name}.bias": (config.vocabulary,)} if config.output_bias else {})


def is_sinusoidal(config: ModelConfig, weight: str) -> bool:
    """Such a table is neither trained nor stored."""
    return config.position_kind == "sinusoidal" and weight.endswith("embeddings.positions.weight")


def output_layer(config: ModelConfig) -> str:
    return _token_table(config, DECODER) if config.tied else "head.untied"


def _token_table(config: ModelConfig, stack: str) -> str:
    return f"{stack if config.plain_decoder else ''}embeddings.tokens"


def _other_tables(config: ModelConfig) -> dict[str, int]:
    """The embedding tables beside the tokens', each named after the input that indexes it."""
    rows = {
        "types": config.token_types,
        "positions": 0 if config.position_kind in ("relative", "rotary") else config.positions,
        "tasks": config.task_types,
    }
    return {table: count for table, count in rows.items() if count}
