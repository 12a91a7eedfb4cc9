"""What else is made of raw text: a tokenizer, and examples for Google's scripts."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import tokenizers

from nimbert import atomic
from nimbert.api import saving
from nimbert.api.columns import Column, column_names
from nimbert.api.loading import Name
from nimbert.checkpoints.writing import write_settings, write_tokenizer
from nimbert.data import Source, records
from nimbert.data.corpus import Corpus
from nimbert.errors import NimbertError, check_choice, require, whole_number
from nimbert.pretraining import store
from nimbert.pretraining.blank import Shape, blank_model
from nimbert.pretraining.feeds import Feed, as_records
from nimbert.pretraining.preparation import Preparation, check_length
from nimbert.pretraining.pretexts import SentencePairs
from nimbert.pretraining.vocabulary import learn, open_tokenizer
from nimbert.text.marks import fit_marks
from nimbert.text.subwords import Kind

log = logging.getLogger("nimbert")
_FEWEST_TOKENS, _MOST_TOKENS = 300, 1_000_000
_RECORDS_AT_ONCE = 256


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
    saving.check_folder(folder := Path(out).expanduser(), overwrite)
    learnt = learn(Corpus(corpus, column_names(text), sheet), kind, size, cased)
    with atomic.draft_folder(folder) as draft:
        write_tokenizer(draft, learnt, fit_marks(learnt, "bert" if kind == "wordpiece" else "roberta"))
        if kind == "wordpiece":
            lines = (f"{learnt.id_to_token(i)}\n" for i in range(learnt.get_vocab_size()))
            (draft / "vocab.txt").write_text("".join(lines), encoding="utf-8", newline="")
        write_settings(draft, {"task": None})
        saving.check_folder(folder, overwrite)
        atomic.publish(draft, folder)
    log.info("Saved %s", folder)
    return learnt


def tfrecord(
    *corpus: Source,
    out: Name,
    tokenizer: Name,
    length: int = 128,
    copies: int = 5,
    whole_words: bool = False,
    seed: int = 0,
    text: Column | list[Column] | None = None,
    sheet: str | None = None,
    overwrite: bool = False,
) -> int:
    """Write masked sentence pairs for Google's `run_pretraining.py`, and return how many there are."""
    copies, seed = whole_number("copies", copies), whole_number("seed", seed, 0)
    if not records.is_named_so(path := Path(out).expanduser()):
        raise NimbertError(f"{out}: the name must end in .tfrecord")
    atomic.check_destination(path, overwrite=overwrite)
    require("tfrecord", extra="train", purpose="writing TFRecord files")
    vocabulary, length = open_tokenizer(str(tokenizer)), check_length(length)
    pretext = SentencePairs(blank_model("bert", Shape(2, 1, 1, 1), length, vocabulary, seed), length)
    texts = Corpus(corpus, column_names(text), sheet)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Preparation(texts, "words" if whole_words else "tokens", holds_out=False).write(Path(folder), pretext)
        feed = Feed(pretext, store.read(Path(folder), store.TRAIN), seed)
        total = copies * len(feed)
        parts = (
            feed.examples(i, min(_RECORDS_AT_ONCE, total - i)) for i in range(0, total, _RECORDS_AT_ONCE)
        )
        count = records.write_records(
            path, (one for part in parts for one in as_records(part.windows, length))
        )
    log.info(f"Wrote {count:,} examples to {out}")
    return count
