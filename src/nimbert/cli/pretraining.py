"""The commands that take raw text."""

from typing import Annotated, Any, Literal

from typer import Argument, Option

import nimbert
from nimbert.cli import options

_Corpus = Annotated[list[str], Argument(help="Files or folders of text, or tables with a column of it.")]
_WholeWords = Annotated[bool, Option("--whole-words", help="Mask all the pieces of a word together.")]
_TOKENIZER = "A tokenizer's or a model's folder or hub name, or a vocab.txt."


def _new(text: str) -> Any:
    return Option(help=text, rich_help_panel="A new model")


def _call(function: Any, corpus: list[str], **named: object) -> None:
    function(*corpus, **named)


def pretrain(
    corpus: _Corpus,
    out: Annotated[str, Option(help="The folder to save the model in.")],
    recipe: Annotated[
        Literal["bert", "roberta", "ernie", "xlnet", "gpt", "elmo", "masked"] | None,
        Option(help="By default bert, and for --from, masked or the model's own."),
    ] = None,
    from_: Annotated[str | None, Option("--from", help="A model to adapt to this text.")] = None,
    steps: Annotated[int | None, Option(help="By default, 10 passes over the text, or 3 for --from.")] = None,
    minutes: Annotated[float | None, Option(help="Train for this long.")] = None,
    dev: Annotated[str | None, Option(help="Held-out text. By default, up to 5% of the documents.")] = None,
    sheet: options.Sheet = None,
    text: options.Text = None,
    whole_words: _WholeWords = False,
    terms: Annotated[str | None, Option(help="A file with a term on each line, to be masked whole.")] = None,
    length: Annotated[int | None, Option(help="The tokens in a sequence. By default 128.")] = None,
    size: Annotated[
        Literal["tiny", "mini", "small", "base", "large"] | None, _new("By default mini.")
    ] = None,
    tokenizer: Annotated[str | None, _new(f"{_TOKENIZER} By default one is learnt.")] = None,
    width: Annotated[int | None, _new("In place of the size's.")] = None,
    layers: Annotated[int | None, _new("In place of the size's.")] = None,
    heads: Annotated[int | None, _new("By default, one for every 64 of the width.")] = None,
    feed_forward: Annotated[int | None, _new("By default, four times the width.")] = None,
    positions: Annotated[Literal["learned", "sinusoidal"] | None, _new("By default learned.")] = None,
    init_vectors: Annotated[str | None, _new("A GloVe, word2vec or fastText text file.")] = None,
    batch_size: Annotated[int | None, Option(help="In sequences. By default it follows the size.")] = None,
    lr: options.Lr = None,
    dropout: Annotated[float | None, Option(help="By default 0, or for --from the model's own.")] = None,
    seed: int = 0,
    precision: options.TrainingPrecision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    save_every: options.SaveEvery = 120,
    restart: options.Restart = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a new model on raw text, or adapt one to it. Run it again to resume."""
    _call(nimbert.pretrain, **locals())


def tokenizer(
    corpus: _Corpus,
    out: Annotated[str, Option(help="The folder to save the tokenizer in.")],
    kind: Literal["wordpiece", "bpe", "unigram"] = "wordpiece",
    size: Annotated[
        int | None, Option(help="The most tokens. By default it follows the corpus's size.")
    ] = None,
    cased: Annotated[
        bool | None, Option("--cased/--uncased", help="By default, only wordpiece is uncased.")
    ] = None,
    sheet: options.Sheet = None,
    text: options.Text = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Learn a vocabulary from raw text."""
    _call(nimbert.tokenizer, **locals())


def tfrecord(
    corpus: _Corpus,
    out: Annotated[str, Option(help="The .tfrecord file to write.")],
    tokenizer: Annotated[str, Option(help=_TOKENIZER)],
    length: Annotated[int, Option(help="The tokens in a sequence.")] = 128,
    copies: Annotated[int, Option(help="The passes over the text, each with other masks.")] = 5,
    whole_words: _WholeWords = False,
    seed: int = 0,
    sheet: options.Sheet = None,
    text: options.Text = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write pretraining examples for Google's BERT scripts."""
    _call(nimbert.tfrecord, **locals())
