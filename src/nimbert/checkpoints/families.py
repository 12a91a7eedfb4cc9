"""What sets each family apart: the keys of its config and the names of its weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nimbert.backends.ops import Activation
from nimbert.errors import NimbertError
from nimbert.models.config import EncoderConfig

Json = dict[str, Any]

_ACTIVATIONS: dict[str, Activation] = {
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_SIZES = ("vocabulary", "width", "layers", "heads", "feed_forward", "positions")
_MOST_LAYERS = 1000


@dataclass(frozen=True)
class Family:
    architecture: str  # as in BertForSequenceClassification
    prefix: str  # of the encoder's weights, in a checkpoint that has a head
    keys: Mapping[str, str]  # our config's fields to theirs
    names: Mapping[str, str]  # our modules to theirs; a leading "." stands for the prefix
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def hub_name(self, weight: str) -> str:
        """As in "blocks.0.attention.query.bias" to "bert.encoder.layer.0.attention.self.query.bias"."""
        *path, kind = weight.split(".")
        layer = next((part for part in path if part.isdigit()), None)
        name = self.names[".".join("{}" if part == layer else part for part in path)].format(layer)
        return f"{self.prefix}{name}.{kind}" if name.startswith(".") else f"{name}.{kind}"

    def config(self, hub: Json, where: str) -> EncoderConfig:
        fields = {
            **self.defaults,
            **{ours: hub[key] for ours, key in self.keys.items() if hub.get(key) is not None},
        }
        for size in _SIZES:
            if type(fields.get(size)) is not int or fields[size] < 1:
                raise NimbertError(f"{where}: {self.keys[size]} must be a positive whole number")
        for name, value in fields.items():
            if "activation" not in name and not (isinstance(value, int | float) and value >= 0):
                raise NimbertError(f"{where}: {self.keys[name]} must be a number, not {value!r}")
        if fields["layers"] > _MOST_LAYERS or fields["width"] % fields["heads"]:
            raise NimbertError(f"{where}: the numbers of layers and heads are impossible")
        activation = fields.pop("activation", "gelu")
        if activation not in _ACTIVATIONS:
            raise NimbertError(f"{where}: the activation {activation!r} is not supported")
        if hub.get("is_decoder") or (hub.get("position_embedding_type") or "absolute") != "absolute":
            raise NimbertError(f"{where}: only encoders with absolute positions are supported")
        if not hub.get("use_task_id"):
            fields["task_types"] = 0
        return EncoderConfig(**fields, activation=_ACTIVATIONS[activation])


BERT = Family(
    "Bert",
    "bert",
    keys={
        "vocabulary": "vocab_size",
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "feed_forward": "intermediate_size",
        "positions": "max_position_embeddings",
        "token_types": "type_vocab_size",
        "activation": "hidden_act",
        "norm_eps": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "head_dropout": "classifier_dropout",
    },
    names={
        "embeddings.tokens": ".embeddings.word_embeddings",
        "embeddings.types": ".embeddings.token_type_embeddings",
        "embeddings.positions": ".embeddings.position_embeddings",
        "embeddings.norm": ".embeddings.LayerNorm",
        "blocks.{}.attention.query": ".encoder.layer.{}.attention.self.query",
        "blocks.{}.attention.key": ".encoder.layer.{}.attention.self.key",
        "blocks.{}.attention.value": ".encoder.layer.{}.attention.self.value",
        "blocks.{}.attention.output": ".encoder.layer.{}.attention.output.dense",
        "blocks.{}.attention_norm": ".encoder.layer.{}.attention.output.LayerNorm",
        "blocks.{}.feed_forward.up": ".encoder.layer.{}.intermediate.dense",
        "blocks.{}.feed_forward.down": ".encoder.layer.{}.output.dense",
        "blocks.{}.feed_forward_norm": ".encoder.layer.{}.output.LayerNorm",
        "head.hidden": ".pooler.dense",
        "head.output": "classifier",
        "head.output.tags": "classifier",
        "head.output.span": "qa_outputs",
        "head.output.next": "cls.seq_relationship",
        "head.transform": "cls.predictions.transform.dense",
        "head.norm": "cls.predictions.transform.LayerNorm",
        "head.vocabulary": "cls.predictions",
        "head.untied": "cls.predictions.decoder",
    },
    defaults={"positions": 512, "token_types": 2},
)

ERNIE = Family(
    "Ernie",
    "ernie",
    keys={**BERT.keys, "task_types": "task_type_vocab_size"},
    names={**BERT.names, "embeddings.tasks": ".embeddings.task_type_embeddings"},
    defaults={**BERT.defaults, "task_types": 3},
)

ROBERTA = Family(
    "Roberta",
    "roberta",
    keys={**BERT.keys, "positions_after": "pad_token_id"},
    names={
        **BERT.names,
        "head.hidden": "classifier.dense",
        "head.output": "classifier.out_proj",
        "head.transform": "lm_head.dense",
        "head.norm": "lm_head.layer_norm",
        "head.vocabulary": "lm_head",
        "head.untied": "lm_head.decoder",
    },
    defaults={**BERT.defaults, "positions_after": 1},
)

DISTILBERT = Family(
    "DistilBert",
    "distilbert",
    keys={
        "vocabulary": "vocab_size",
        "width": "dim",
        "layers": "n_layers",
        "heads": "n_heads",
        "feed_forward": "hidden_dim",
        "positions": "max_position_embeddings",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "head_dropout": "seq_classif_dropout",
    },
    names={
        **{
            ours: theirs
            for ours, theirs in BERT.names.items()
            if ours.startswith(("embeddings", "head.output"))
        },
        "blocks.{}.attention.query": ".transformer.layer.{}.attention.q_lin",
        "blocks.{}.attention.key": ".transformer.layer.{}.attention.k_lin",
        "blocks.{}.attention.value": ".transformer.layer.{}.attention.v_lin",
        "blocks.{}.attention.output": ".transformer.layer.{}.attention.out_lin",
        "blocks.{}.attention_norm": ".transformer.layer.{}.sa_layer_norm",
        "blocks.{}.feed_forward.up": ".transformer.layer.{}.ffn.lin1",
        "blocks.{}.feed_forward.down": ".transformer.layer.{}.ffn.lin2",
        "blocks.{}.feed_forward_norm": ".transformer.layer.{}.output_layer_norm",
        "head.hidden": "pre_classifier",
        "head.transform": "vocab_transform",
        "head.norm": "vocab_layer_norm",
        "head.vocabulary": "vocab_projector",
        "head.untied": "vocab_projector",
    },
    defaults={"positions": 512, "head_activation": "relu"},
)

FAMILIES = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "ernie": ERNIE,
    "roberta": ROBERTA,
    "xlm-roberta": replace(ROBERTA, architecture="XLMRoberta"),
}
