"""ELMo: words from their characters, then a stack of LSTMs in each direction.

Its width is that of both directions together, and its matrices are (inputs, outputs), as published.
"""

from nimbert.backends.extra_ops import ExtraOps
from nimbert.backends.ops import Tensor
from nimbert.models.blocks import Shapes
from nimbert.models.config import ModelConfig
from nimbert.text.spelling import CHARACTER_IDS, CHARACTERS

MIX = "mix"


def directions(ops: ExtraOps[Tensor], config: ModelConfig) -> list[tuple[Tensor, Tensor]]:
    """For the words alone and then each layer: what has read from the start, and what from the end."""
    own = config.spelling
    assert own
    words = ops.spell(
        ops.input(CHARACTERS),
        "words",
        filters=len(own.filters),
        highways=own.highways,
        activation=own.activation,
    )
    layers = [(words, words)]
    for name in (f"blocks.{layer}" for layer in range(config.layers)):
        below = layers[-1]
        ahead, back = (ops.dropout(x, f"{name}.{way}", config.dropout) for way, x in enumerate(below))
        ahead, back = ops.lstm(ahead, back, name, own.clips)
        skips = own.skips and len(layers) > 1
        layers.append((ops.add(ahead, below[0]), ops.add(back, below[1])) if skips else (ahead, back))
    return layers


def encode(ops: ExtraOps[Tensor], config: ModelConfig) -> Tensor:
    return ops.mix([ops.join(*both) for both in directions(ops, config)], MIX)


def body_shapes(config: ModelConfig) -> Shapes:
    own, half, cells = config.spelling, config.width // 2, config.feed_forward
    assert own
    total = sum(count for _, count in own.filters)
    matrices = Shapes({"words.projection": (total, half)})
    for i, (reach, count) in enumerate(own.filters):
        matrices[f"words.filters.{i}"] = 1, reach, own.character_width, count
    for i in range(own.highways):
        matrices |= dict.fromkeys((f"words.gates.{i}", f"words.highways.{i}"), (total, total))
    shapes = Shapes({"words.characters.weight": (CHARACTER_IDS, own.character_width)})
    for name in (f"blocks.{layer}.{way}" for layer in range(config.layers) for way in ("ahead", "back")):
        matrices[f"{name}_gates"] = 2 * half, 4 * cells
        shapes[f"{name}_projection.weight"] = cells, half
    for name, shape in matrices.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return shapes | {f"{MIX}.shares.weight": (config.layers + 1,), f"{MIX}.gain.weight": (1,)}
