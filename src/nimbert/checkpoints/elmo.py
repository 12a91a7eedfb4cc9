"""ELMo's options and weights, under the names that it was published with."""

from math import inf

import numpy as np

from nimbert.backends.ops import Floats, Weights
from nimbert.checkpoints.family import Family, Json, without_layer
from nimbert.models.config import Spelling
from nimbert.models.elmo import MIX

_WORDS = 512  # in a window; it has no limit of its own
_CELL = "RNN_{}/RNN/MultiRNNCell/Cell{{}}/LSTMCell/"
_PUBLISHED = {
    "words.characters.weight": "char_embed",
    **{
        f"words.{ours}.{kind}": theirs.replace("*", letter)
        for kind, letter in (("weight", "W"), ("bias", "b"))
        for ours, theirs in {
            "filters.{}": "CNN/*_cnn_{}",
            "gates.{}": "CNN_high_{}/*_carry",
            "highways.{}": "CNN_high_{}/*_transform",
            "projection": "CNN_proj/*_proj",
        }.items()
    },
    **{
        f"blocks.{{}}.{way}_{ours}": _CELL.format(number) + theirs
        for number, way in enumerate(("ahead", "back"))
        for ours, theirs in (("gates.weight", "W_0"), ("gates.bias", "B"), ("projection.weight", "W_P_0"))
    },
}


class _Elmo(Family):
    def hub_name(self, weight: str) -> str:
        pattern, layer = without_layer(weight)
        return _PUBLISHED[pattern].format(layer) if pattern in _PUBLISHED else weight

    def find(self, weight: str, tensors: Weights) -> Floats | None:
        if weight.startswith(MIX) and weight not in tensors:  # the published files leave the mix to the task
            layers = sum(name.startswith("RNN_0") and name.endswith("/B") for name in tensors)
            return np.ones(1 if "gain" in weight else layers + 1, np.float32)
        return tensors.get(self.hub_name(weight))


def _derive(hub: Json) -> Json:
    try:
        lstm, cnn = hub["lstm"], hub["char_cnn"]
        spelling = Spelling(
            characters=int(cnn["max_characters_per_token"]),
            character_width=int(cnn["embedding"]["dim"]),
            filters=tuple((int(reach), int(count)) for reach, count in cnn["filters"]),
            highways=int(cnn["n_highway"]),
            activation=cnn["activation"],
            clips=(float(lstm.get("cell_clip") or inf), float(lstm.get("proj_clip") or inf)),
            skips=bool(lstm.get("use_skip_connections")),
        )
        sizes = {"width": 2 * lstm["projection_dim"], "layers": lstm["n_layers"], "feed_forward": lstm["dim"]}
    except KeyError as error:
        raise ValueError(f"ELMo's options need {error}") from error
    if spelling.activation not in ("relu", "tanh") or not 3 <= spelling.characters <= 1000:
        raise ValueError("its activation or its length of words is not supported")
    return sizes | {"spelling": spelling}


ELMO = _Elmo(
    "Elmo",
    "",
    keys={"vocabulary": "vocab_size", "dropout": "dropout"},
    names={},
    defaults={"body": "elmo", "vocabulary": 3, "heads": 1, "positions": _WORDS, "tied": False},
    derive=_derive,
)
