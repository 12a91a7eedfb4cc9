"""How a family of hub models spells its config and lays out its weights."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nimbert.backends.ops import Activation, Floats, Weights
from nimbert.errors import NimbertError
from nimbert.models.config import ModelConfig

Json = dict[str, Any]

_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
}
_SIZES = ("vocabulary", "width", "layers", "heads", "feed_forward", "positions")
MOST_LAYERS = 1000
LAYER_KINDS = ("full_attention", "sliding_attention")
_OLD_NAMES = {"weight": "gamma", "bias": "beta"}
_OUTPUT_BIAS = "final_logits_bias"


def without_layer(weight: str) -> tuple[str, str | None]:
    """The name with "{}" for its layer's number, and that number."""
    layer = next((part for part in weight.split(".") if part.isdigit()), None)
    return weight.replace(f".{layer}.", ".{}."), layer


def activation_named(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        raise ValueError(f"the activation {name!r} is not supported")
    return _ACTIVATIONS[name]


def require_values(hub: Json, **values: object) -> None:
    for key, value in values.items():
        if hub.get(key) not in (None, value):
            raise ValueError(f"{key} must be {value}")


@dataclass(frozen=True)
class Family:
    architecture: str  # as in BertForSequenceClassification
    prefix: str  # of the body's weights, in a checkpoint that has a head
    keys: Mapping[str, str]  # our config's fields to theirs
    names: Mapping[str, str]  # our modules to theirs; a leading "." stands for the prefix
    defaults: Mapping[str, Any] = field(default_factory=dict)
    derive: Callable[[Json], Json] = lambda _: {}  # other fields; a ValueError names what is not supported
    aliases: tuple[str, ...] = ()  # under which a file may keep its one copy of the token table
    convolutions: bool = False  # GPT's matrices are transposed
    unused_positions: int = 0  # BART's table starts with two

    def hub_name(self, weight: str) -> str:
        """As in "blocks.0.attention.query.bias" to "bert.encoder.layer.0.attention.self.query.bias"."""
        if weight in ("embeddings.tokens.bias", "head.untied.bias") and self.defaults.get("output_bias"):
            return _OUTPUT_BIAS
        pattern, layer = without_layer(weight)
        module, _, kind = pattern.rpartition(".")
        name = self.names.get(module, module).format(layer)
        return f"{self.prefix}{name}.{kind}" if name.startswith(".") else f"{name}.{kind}"

    def find(self, weight: str, tensors: Weights) -> Floats | None:
        """One of our weights, as a view of a file's."""
        found = next((tensors[name] for name in self._spellings(weight) if name in tensors), None)
        if found is None:
            return None
        module = weight.split(".")[-2]
        if weight.startswith("blocks."):
            parts = self._fused_with(weight)
            return np.array_split(found.T if self.convolutions else found, len(parts))[parts.index(weight)]
        if self.hub_name(weight) == _OUTPUT_BIAS:
            return found.ravel()
        return found[self.unused_positions :] if module == "positions" else found

    def hub_tensors(self, weights: Weights) -> dict[str, Floats]:
        """What `find` would read these weights from."""
        tensors = {}
        for weight, values in weights.items():
            name, module = self.hub_name(weight), weight.split(".")[-2]
            if weight.startswith("blocks."):
                if len(parts := self._fused_with(weight)) > 1:
                    values = np.concatenate([weights[part] for part in parts])
                values = values.T if self.convolutions else values
            elif module == "positions":
                values = np.pad(values, ((self.unused_positions, 0), (0, 0)))
            tensors[name] = np.ascontiguousarray(values[None] if name == _OUTPUT_BIAS else values)
        return tensors

    def _fused_with(self, weight: str) -> list[str]:
        """A block's modules that have one name in `names` are stored as one, in that order."""
        pattern, layer = without_layer(weight)
        module, _, kind = pattern.rpartition(".")
        alike = [ours for ours, theirs in self.names.items() if theirs == self.names.get(module)]
        return [f"{ours.format(layer)}.{kind}" for ours in alike] or [weight]

    def _spellings(self, weight: str) -> Iterator[str]:
        yield from (name := self.hub_name(weight), name.removeprefix(f"{self.prefix}."))
        module, _, kind = name.rpartition(".")
        bare = module.removeprefix(f"{self.prefix}.")
        for path in (module, bare, f"bert.{bare}", *self.aliases * (weight == "embeddings.tokens.weight")):
            yield from (f"{path}.{end}" for end in (kind, _OLD_NAMES.get(kind)))

    def config(self, hub: Json, where: str) -> ModelConfig:
        stated = {ours: hub[key] for ours, key in self.keys.items() if hub.get(key) is not None}
        for name, value in stated.items():
            if name not in (*_SIZES, "activation") and not (isinstance(value, int | float) and value >= 0):
                raise NimbertError(f"{where}: {self.keys[name]} must be a number, not {value!r}")
        try:
            fields = {**self.defaults, **stated, **self.derive(hub)}
            fields["activation"] = activation_named(fields.get("activation", "gelu"))
        except (ValueError, TypeError) as error:
            raise NimbertError(f"{where}: {error}") from error
        for size in _SIZES:
            if type(fields.get(size)) is not int or fields[size] < 1:
                raise NimbertError(f"{where}: {self.keys.get(size, size)} must be a positive whole number")
        uneven = fields["width"] % fields["heads"] and not fields.get("head_width")
        if max(fields["layers"], fields.get("decoder_layers", 0)) > MOST_LAYERS or uneven:
            raise NimbertError(f"{where}: the numbers of layers and heads are impossible")
        return ModelConfig(**fields)

    def resized(self, hub: Json, config: ModelConfig) -> Json:
        """With the layers and feed-forward units of `config`."""
        keys, before = {"decoder_layers": "num_decoder_layers", **self.keys}, self.config(hub, "")
        sizes = {
            keys[name]: getattr(config, name)
            for name in ("layers", "feed_forward")
            if getattr(config, name) != getattr(before, name)
        }
        if config.decoder_layers:  # T5's follow its encoder's, unless they are stated
            sizes[keys["decoder_layers"]] = config.decoder_layers
        return (
            hub
            | sizes
            | ({"layer_types": [LAYER_KINDS[one] for one in config.local]} if config.local else {})
        )
