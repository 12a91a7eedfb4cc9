"""Fine-tune and run BERT-class Transformers, fast, on an ordinary CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nimbert import messages
from nimbert.errors import NimbertError
from nimbert.version import __version__

if TYPE_CHECKING:
    from nimbert.api.compressing import compress
    from nimbert.api.drop_in import CrossEncoder, SentenceTransformer
    from nimbert.api.explaining import explain
    from nimbert.api.exporting import export
    from nimbert.api.finetuning import finetune
    from nimbert.api.loading import info, load
    from nimbert.api.preparing import prepare
    from nimbert.api.pretraining import pretrain
    from nimbert.api.records import tfrecord
    from nimbert.api.scoring import TextScores, score
    from nimbert.api.searching import dedupe, index, load_index, search
    from nimbert.api.tables import evaluate, generate, predict
    from nimbert.api.vectors import embed
    from nimbert.api.vocabularies import tokenizer
    from nimbert.generation.text import Generated
    from nimbert.metrics.classification import Evaluation
    from nimbert.metrics.scores import Scores
    from nimbert.retrieval.index import Index as Index
    from nimbert.retrieval.ranking import Hit as Hit
    from nimbert.runtime.explaining import Explanation, Word
    from nimbert.runtime.model import Inspection, Model, ModelInfo, Ranked
    from nimbert.server.running import serve
    from nimbert.tasks.answer import Answer
    from nimbert.tasks.classify import Label
    from nimbert.tasks.correct import Correction, Edit
    from nimbert.tasks.embed import Embedding, Similarity
    from nimbert.tasks.fill import Candidate, Filled
    from nimbert.tasks.multilabel import Labels
    from nimbert.tasks.regress import Value
    from nimbert.tasks.tag import Entities, Entity

# Without `Index` and `Hit`, which would make `import *` and `help` need an extra.
__all__ = [
    "Answer",
    "Candidate",
    "Correction",
    "CrossEncoder",
    "Edit",
    "Embedding",
    "Entities",
    "Entity",
    "Evaluation",
    "Explanation",
    "Filled",
    "Generated",
    "Inspection",
    "Label",
    "Labels",
    "Model",
    "ModelInfo",
    "NimbertError",
    "Ranked",
    "Scores",
    "SentenceTransformer",
    "Similarity",
    "TextScores",
    "Value",
    "Word",
    "__version__",
    "compress",
    "dedupe",
    "embed",
    "evaluate",
    "explain",
    "export",
    "finetune",
    "generate",
    "index",
    "info",
    "load",
    "load_index",
    "predict",
    "prepare",
    "pretrain",
    "score",
    "search",
    "serve",
    "tfrecord",
    "tokenizer",
]

# Names are imported when first used, so that `nimbert --help` loads no numerical library.
_HOMES = {
    "api.compressing": ("compress",),
    "api.records": ("tfrecord",),
    "api.vocabularies": ("tokenizer",),
    "api.explaining": ("explain",),
    "api.exporting": ("export",),
    "api.preparing": ("prepare",),
    "api.pretraining": ("pretrain",),
    "api.finetuning": ("finetune",),
    "api.loading": ("info", "load"),
    "api.scoring": ("TextScores", "score"),
    "api.tables": ("evaluate", "generate", "predict"),
    "api.vectors": ("embed",),
    "api.drop_in": ("CrossEncoder", "SentenceTransformer"),
    "api.searching": ("dedupe", "index", "load_index", "search"),
    "retrieval.index": ("Index",),
    "retrieval.ranking": ("Hit",),
    "generation.text": ("Generated",),
    "metrics.classification": ("Evaluation",),
    "metrics.scores": ("Scores",),
    "runtime.model": ("Inspection", "Model", "ModelInfo", "Ranked"),
    "runtime.explaining": ("Explanation", "Word"),
    "server.running": ("serve",),
    "tasks.answer": ("Answer",),
    "tasks.classify": ("Label",),
    "tasks.correct": ("Correction", "Edit"),
    "tasks.embed": ("Embedding", "Similarity"),
    "tasks.fill": ("Candidate", "Filled"),
    "tasks.multilabel": ("Labels",),
    "tasks.regress": ("Value",),
    "tasks.tag": ("Entities", "Entity"),
}

messages.show_by_default()


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"nimbert.{home}"), name)
    raise AttributeError(f"module 'nimbert' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
