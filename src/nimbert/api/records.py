"""Pretraining examples for Google's scripts."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from nimbert import atomic
from nimbert.api.columns import Column, column_names
from nimbert.checkpoints.folders import Name
from nimbert.data import Source, records
from nimbert.data.corpus import Corpus
from nimbert.errors import NimbertError, require, whole_number
from nimbert.pretraining import store
from nimbert.pretraining.blank import Shape, blank_model
from nimbert.pretraining.feeds import Feed, as_records
from nimbert.pretraining.preparation import Preparation, check_length
from nimbert.pretraining.pretexts import SentencePairs
from nimbert.pretraining.vocabulary import open_tokenizer

log = logging.getLogger("nimbert")
_RECORDS_AT_ONCE = 256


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
