"""Fine-tune and run BERT-class Transformers, fast, on an ordinary CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nimbert import messages
from nimbert.errors import NimbertError
from nimbert.version import __version__

if TYPE_CHECKING:
    from nimbert.api.finetuning import finetune
    from nimbert.api.loading import info, load
    from nimbert.api.tables import embed, evaluate, predict
    from nimbert.metrics.classification import Evaluation
    from nimbert.runtime.model import Inspection, Model, ModelInfo
    from nimbert.tasks.classify import Label

__all__ = [
    "Evaluation",
    "Inspection",
    "Label",
    "Model",
    "ModelInfo",
    "NimbertError",
    "__version__",
    "embed",
    "evaluate",
    "finetune",
    "info",
    "load",
    "predict",
]

# Names are imported when first used, so that `nimbert --help` loads no numerical library.
_HOMES = {
    "api.finetuning": ("finetune",),
    "api.loading": ("info", "load"),
    "api.tables": ("embed", "evaluate", "predict"),
    "metrics.classification": ("Evaluation",),
    "runtime.model": ("Inspection", "Model", "ModelInfo"),
    "tasks.classify": ("Label",),
}

messages.show_by_default()


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"nimbert.{home}"), name)
    raise AttributeError(f"module 'nimbert' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
