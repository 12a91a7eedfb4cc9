"""Every family by its type, and for the encoders the keys of their configs and names of their weights."""

from dataclasses import replace

from nimbert.checkpoints.elmo import ELMO
from nimbert.checkpoints.family import Family, Json
from nimbert.checkpoints.generators import BART, GATED_T5, GPT, GPT2, MARIAN, T5
from nimbert.checkpoints.joined import JOINED
from nimbert.checkpoints.modernbert import MODERNBERT
from nimbert.checkpoints.xlnet import XLNET


def _encoder(hub: Json) -> Json:
    if hub.get("is_decoder") or (hub.get("position_embedding_type") or "absolute") != "absolute":
        raise ValueError("only encoders with absolute positions are supported")
    return {} if hub.get("use_task_id") else {"task_types": 0}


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
        "tied": "tie_word_embeddings",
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
    derive=_encoder,
)

ERNIE = Family(
    "Ernie",
    "ernie",
    keys={**BERT.keys, "task_types": "task_type_vocab_size"},
    names={**BERT.names, "embeddings.tasks": ".embeddings.task_type_embeddings"},
    defaults={**BERT.defaults, "task_types": 3},
    derive=_encoder,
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
    derive=_encoder,
)

MPNET = Family(
    "MPNet",
    "mpnet",
    keys={ours: theirs for ours, theirs in BERT.keys.items() if ours != "token_types"},
    names={
        **ROBERTA.names,
        "embeddings.distances": ".encoder.relative_attention_bias",
        "blocks.{}.attention.query": ".encoder.layer.{}.attention.attn.q",
        "blocks.{}.attention.key": ".encoder.layer.{}.attention.attn.k",
        "blocks.{}.attention.value": ".encoder.layer.{}.attention.attn.v",
        "blocks.{}.attention.output": ".encoder.layer.{}.attention.attn.o",
        "blocks.{}.attention_norm": ".encoder.layer.{}.attention.LayerNorm",
    },
    defaults={"positions": 512, "positions_after": 1, "buckets": 32},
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
        "tied": "tie_word_embeddings",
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
    derive=_encoder,
)

FAMILIES = {
    "bert": BERT,
    "distilbert": DISTILBERT,
    "ernie": ERNIE,
    "roberta": ROBERTA,
    "xlm-roberta": replace(ROBERTA, architecture="XLMRoberta"),
    "mpnet": MPNET,
    "modernbert": MODERNBERT,
    "xlnet": XLNET,
    "elmo": ELMO,
    "openai-gpt": GPT,
    "gpt2": GPT2,
    "t5": T5,
    "bart": BART,
    "marian": MARIAN,
    "encoder-decoder": JOINED,
}


def family_of(hub: Json) -> Family | None:
    family = FAMILIES.get(str(hub["model_type"]))
    return GATED_T5 if family is T5 and "gated" in str(hub.get("feed_forward_proj")) else family
