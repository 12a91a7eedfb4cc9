"""What an embedding model wants before a text."""

import re
from pathlib import PurePath

from nimbert.checkpoints.checkpoint import Checkpoint

_ROLES = {"query": ("query",), "document": ("document", "passage", "corpus")}
_SIZE = "(small|base|large)"
# For a query and for a document, from the cards of models whose files do not state them.
_PUBLISHED = {
    rf"(multilingual-)?e5-{_SIZE}(-v2|-unsupervised)?": ("query: ", "passage: "),
    rf"bge-{_SIZE}-en(-v1\.5)?": ("Represent this sentence for searching relevant passages: ", ""),
    rf"bge-{_SIZE}-zh(-v1\.5)?": ("为这个句子生成表示以用于检索相关文章：", ""),
    rf"modernbert-embed-{_SIZE}": ("search_query: ", "search_document: "),
}


def stated_prompts(checkpoint: Checkpoint) -> dict[str, str]:
    """Those in its sentence-transformers files, by name."""
    return {name: text or "" for name, text in (checkpoint.sentences.general.get("prompts") or {}).items()}


def role_prompts(checkpoint: Checkpoint) -> dict[str, str]:
    stated = stated_prompts(checkpoint)
    found = {role: next(filter(None, map(stated.get, names)), "") for role, names in _ROLES.items()}
    if any(found.values()):
        return found
    name = PurePath(checkpoint.address).name.lower()
    for pattern, prompts in _PUBLISHED.items():
        if re.fullmatch(pattern, name):
            return dict(zip(_ROLES, prompts, strict=True))
    return dict(checkpoint.settings.get("prompts", found))


def named_prompts(checkpoint: Checkpoint) -> dict[str, str]:
    return stated_prompts(checkpoint) | role_prompts(checkpoint)


def prompt_text(checkpoint: Checkpoint, prompt: str | None) -> str:
    """`prompt` is a role, the name of one of the model's prompts, or the text itself. None is its default."""
    if prompt is None:
        return stated_prompts(checkpoint).get(checkpoint.sentences.general.get("default_prompt_name", ""), "")
    return named_prompts(checkpoint).get(prompt, prompt)
