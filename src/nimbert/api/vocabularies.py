"""Learning a tokenizer from raw text."""

import logging
from pathlib import Path
from typing import get_args

import tokenizers

from nimbert import atomic
from nimbert.api import destination
from nimbert.api.columns import Column, column_names
from nimbert.checkpoints.folders import Name
from nimbert.checkpoints.writing import write_settings, write_tokenizer
from nimbert.data import Source
from nimbert.data.corpus import Corpus
from nimbert.errors import NimbertError, check_choice, whole_number
from nimbert.pretraining.vocabulary import learn
from nimbert.text.marks import fit_marks
from nimbert.text.subwords import Kind

log = logging.getLogger("nimbert")
_FEWEST_TOKENS, _MOST_TOKENS = 300, 1_000_000


def tokenizer(
    *corpus: Source,
    out: Name,
    kind: Kind = "wordpiece",
    size: int | None = None,
    cased: bool | None = None,
    text: Column | list[Column] | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
) -> tokenizers.Tokenizer:
    """Learn a vocabulary of at most `size` tokens from raw text, and save it in the folder `out`."""
    check_choice("kind", kind, get_args(Kind))
    if size is not None and whole_number("size", size, _FEWEST_TOKENS) > _MOST_TOKENS:
        raise NimbertError(f"size can be at most {_MOST_TOKENS:,}")
    destination.check_folder(folder := Path(out).expanduser(), overwrite)
    learnt = learn(Corpus(corpus, column_names(text), sheet), kind, size, cased)
    with atomic.draft_folder(folder) as draft:
        write_tokenizer(draft, learnt, fit_marks(learnt, "bert" if kind == "wordpiece" else "roberta"))
        if kind == "wordpiece":
            lines = (f"{learnt.id_to_token(i)}\n" for i in range(learnt.get_vocab_size()))
            (draft / "vocab.txt").write_text("".join(lines), encoding="utf-8", newline="")
        write_settings(draft, {"task": None})
        destination.check_folder(folder, overwrite)
        atomic.publish(draft, folder)
    log.info("Saved %s", folder)
    return learnt
