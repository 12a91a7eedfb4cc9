"""A made-up corpus that is quick to learn, and feeds of examples from it."""

import random
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from twins import WORDS

from nimbert.data.corpus import Corpus
from nimbert.pretraining import store
from nimbert.pretraining.blank import Shape, blank_model
from nimbert.pretraining.feeds import Feed
from nimbert.pretraining.preparation import Preparation
from nimbert.pretraining.recipes import METHODS
from nimbert.pretraining.vocabulary import learn

RECIPES = ["bert", "roberta", "ernie", "xlnet", "gpt", "elmo"]
TINY = {"width": 32, "layers": 1, "length": 24, "batch_size": 16}


def documents(count, seed=0):
    """Each keeps to two words, so any of its words tells much about the others."""
    draw = random.Random(seed)
    topics = (draw.sample(WORDS, 2) for _ in range(count))
    return [
        " ".join(
            " ".join(draw.choices(pair, k=draw.randint(3, 7))).capitalize() + "."
            for _ in range(draw.randint(4, 9))
        )
        for pair in topics
    ]


@cache
def feed_of(recipe, texts=(), length=32, unit=None, terms=(), size=None):
    method, corpus = METHODS[recipe], Corpus([list(texts) or documents(60)])
    tokenizer = learn(corpus, method.vocabulary, size)
    pretext = method.pretext(blank_model(method.family, Shape(24, 2, 3, 40), length, tokenizer, 0), length)
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Preparation(corpus, unit or method.unit, terms, holds_out=False).write(Path(folder), pretext)
        return Feed(pretext, store.read(Path(folder), store.TRAIN), 0)
