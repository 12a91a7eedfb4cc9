"""The commands that take raw text."""

from functools import partial
from typing import Any

import nimbert
from nimbert.cli import options
from nimbert.cli.parsing import Option, argument, command

_CORPUS = argument(
    "corpus", "Files or folders of text, or tables with a column of it.", nargs=-1, required=True
)
_WHOLE_WORDS = Option("--whole-words", "Mask all the pieces of a word together.", bool)
_TOKENIZER = "A tokenizer's or a model's folder or hub name, or a vocab.txt."
_new = partial(Option, section="A new model")


@command(
    *(_CORPUS, options.MODEL_OUTPUT),
    Option(
        "--recipe",
        "By default bert, and for --from, masked or the model's own.",
        ["bert", "roberta", "ernie", "xlnet", "gpt", "elmo", "masked"],
    ),
    Option("--from from_", "A model to adapt to this text."),
    Option("--steps", "By default, 10 passes over the text, or 3 for --from.", int),
    Option("--minutes", "Train for this long.", float),
    Option("--dev", "Held-out text. By default, up to 5% of the documents."),
    *(options.SHEET, options.TEXT, _WHOLE_WORDS),
    Option("--terms", "A file with a term on each line, to be masked whole."),
    Option("--length", "The tokens in a sequence. By default 128.", int),
    _new("--size", "By default mini.", ["tiny", "mini", "small", "base", "large"]),
    _new("--tokenizer", f"{_TOKENIZER} By default one is learnt."),
    _new("--width", "In place of the size's.", int),
    _new("--layers", "In place of the size's.", int),
    _new("--heads", "By default, one for every 64 of the width.", int),
    _new("--feed-forward", "By default, four times the width.", int),
    _new("--positions", "By default learned.", ["learned", "sinusoidal"]),
    _new("--init-vectors", "A GloVe, word2vec or fastText text file."),
    Option("--batch-size", "In sequences. By default it follows the size.", int),
    options.LR,
    Option("--dropout", "By default 0, or for --from the model's own.", float),
    *options.TRAINING_RUN,
)
def pretrain(corpus: list[str], **given: Any) -> None:
    """Train a new model on raw text, or adapt one to it. Run it again to resume."""
    nimbert.pretrain(*corpus, **given)


@command(
    _CORPUS,
    Option("--out", "The folder to save the tokenizer in.", required=True),
    Option("--kind", "How words are cut into pieces.", ["wordpiece", "bpe", "unigram"], default="wordpiece"),
    Option("--size", "The most tokens. By default it follows the corpus's size.", int),
    Option("--cased/--uncased", "By default, only wordpiece is uncased.", bool, default=None),
    *(options.SHEET, options.TEXT, options.OVERWRITE),
)
def tokenizer(corpus: list[str], **given: Any) -> None:
    """Learn a vocabulary from raw text."""
    nimbert.tokenizer(*corpus, **given)


@command(
    _CORPUS,
    Option("--out", "The .tfrecord file to write.", required=True),
    Option("--tokenizer", _TOKENIZER, required=True),
    Option("--length", "The tokens in a sequence.", int, default=128),
    Option("--copies", "The passes over the text, each with other masks.", int, default=5),
    *(_WHOLE_WORDS, options.SEED, options.SHEET, options.TEXT, options.OVERWRITE),
)
def tfrecord(corpus: list[str], **given: Any) -> None:
    """Write pretraining examples for Google's BERT scripts."""
    nimbert.tfrecord(*corpus, **given)
