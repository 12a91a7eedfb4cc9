"""The types of the values that we read from a model's JSON files, which people edit by hand."""

from pathlib import Path
from typing import Any

from nimbert.errors import NimbertError

_Name = str | None
# A dict stands for an object, which may lack these keys and have others, and a list for its items.
_FORMS: dict[str, Any] = {
    "config.json": {"architectures": list | None, "id2label": dict | list | None, "num_labels": int | None},
    "tokenizer_config.json": {"model_max_length": int | float | None},
    "modules.json": [{"type": str, "path": str}],
    "sentence_bert_config.json": {"max_seq_length": int | float | None},
    "nimbert.json": {
        "task": _Name,
        "columns": {"text": [str], "pair": _Name, "label": _Name, "flags": [str]},
        "unsure": {"below": int | float},
        "decoding": {"threshold": int | float | None, "thresholds": [int | float], "longest": int},
        "calibration": {"checks": dict, "kept_in_fp32": [str], "sites": dict},
        "training": dict,
        "prompts": {"query": str, "document": str},
    },
}


def check_form(path: Path, content: object) -> None:
    def check(value: Any, form: Any, name: str) -> None:
        kind: Any = type(form) if isinstance(form, dict | list) else form
        if not isinstance(value, kind):
            raise NimbertError(f"{path}: {name} cannot be {value!r:.40}")
        for item in value if isinstance(form, list) else ():
            check(item, form[0], f"an item of {name}")
        for key in form if isinstance(form, dict) else ():
            if key in value:
                check(value[key], form[key], key)

    check(content, _FORMS.get(path.name, object), "the file")
