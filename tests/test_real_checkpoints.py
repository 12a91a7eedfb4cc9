"""The promises on published models. They are downloaded, and skipped where that is impossible."""

import csv
import inspect
import socket

import numpy as np
import pytest
import torch
from support import DATA, load_published, needs_data
from twins import assert_same, cosines, reference, reference_scores, scores

import nimbert
from nimbert.backends.cpu import isa
from nimbert.runtime.samples import builtin_texts

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [*builtin_texts()[0][:12], "", " iPhone 15很好用 😀 ", ("Is it far?", "About 3 km, naïvely.")]


def large(name):
    return pytest.param(name, marks=pytest.mark.slow)


def sst2():
    return [line[2:] for line in (DATA / "sst2/stsa.binary.test").read_text(encoding="utf-8").splitlines()]


def unlike_texts(count):
    """Tweets, code, numbers, Chinese and long articles: up to `count` of a kind."""
    with (DATA / "waimai_10k/waimai_10k.csv").open(encoding="utf-8", newline="") as file:
        chinese = [row["review"] for row in csv.DictReader(file)][::30][:count]
    articles = [
        path.read_text(encoding="latin-1")
        for path in sorted(DATA.glob("bbc_news/*/*.txt"))[::50][: count // 12]
    ]
    tweets = (DATA / "wnut17/emerging.dev.conll").read_text(encoding="utf-8").split("\n\n")[:count]
    tweets = [" ".join(line.split()[0] for line in tweet.splitlines()) for tweet in tweets]
    code = inspect.getsource(csv).split("\n\n")[:count]
    numbers = [
        " ".join(f"{n:,.2f}" for n in row) for row in np.random.default_rng(0).lognormal(4, 3, (count, 6))
    ]
    return tweets, code, numbers, chinese, articles


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-chinese",
        "FacebookAI/roberta-base",
        large("distilbert/distilbert-base-uncased"),
        large("google-bert/bert-base-uncased"),
        large("google-bert/bert-large-uncased"),
        large("FacebookAI/xlm-roberta-base"),
    ],
)
def test_hidden_states_equal_transformers(name):
    ours = load_published(name, precision="fp32").embed(TEXTS, pooling="tokens")
    for states, theirs in zip(ours, reference(name, TEXTS, "AutoModel"), strict=True):
        assert_same(states, theirs.last_hidden_state[0])


def test_a_classifier_equals_transformers():
    model = load_published(SENTIMENT, precision="fp32")
    assert model.labels == ("NEGATIVE", "POSITIVE")
    assert_same(scores(model, TEXTS), reference_scores(SENTIMENT, TEXTS))
    assert_same(model.inspect(TEXTS[0]).attention, torch.cat(reference(SENTIMENT, TEXTS[:1])[0].attentions))


@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        large("intfloat/e5-small-v2"),
        large("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
    ],
)
def test_vectors_equal_sentence_transformers(name):
    from sentence_transformers import SentenceTransformer

    texts = [*TEXTS[:-1], max(builtin_texts()[0], key=len)]
    ours = load_published(name, precision="fp32").embed(texts, long="truncate")
    assert_same(ours, SentenceTransformer(name, device="cpu").encode(texts))


@pytest.mark.parametrize("name", [MINILM, SENTIMENT])
def test_a_cached_model_loads_without_the_network(name, monkeypatch):
    load_published(name)
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments: attempts.append(arguments))
    monkeypatch.setattr(socket.socket, "connect", lambda *arguments: attempts.append(arguments))
    assert nimbert.load(name, precision="fp32").embed("hello").any()
    assert not attempts


@needs_data
@pytest.mark.parametrize(
    "name",
    [
        MINILM,
        large("google-bert/bert-base-uncased"),
        large("google-bert/bert-base-chinese"),
        large("FacebookAI/roberta-base"),
        large("FacebookAI/xlm-roberta-base"),
    ],
)
def test_auto_keeps_its_promise_on_vectors(name):
    exact, auto = load_published(name, precision="fp32"), load_published(name)
    if isa.chosen().int8_is_faster:
        assert auto.info().check.int8_share >= 0.9
    for texts in (sst2()[:100], *unlike_texts(60)):
        assert cosines(exact.embed(texts), auto.embed(texts)).mean() >= 0.999


@pytest.mark.slow
@needs_data
def test_auto_keeps_its_promise_on_labels():
    exact, auto = (
        load_published(SENTIMENT, precision=precision).predict(sst2()) for precision in ("fp32", "auto")
    )
    assert np.mean([a.label == b.label for a, b in zip(exact, auto, strict=True)]) >= 0.995


@needs_data
@pytest.mark.slow
def test_on_texts_foreign_to_a_classifier_only_toss_ups_change():
    texts = [text for kind in unlike_texts(400) for text in kind]
    exact, auto = (
        load_published(SENTIMENT, precision=precision).predict(texts) for precision in ("fp32", "auto")
    )
    assert all(a.label == b.label or a.score < 0.6 for a, b in zip(exact, auto, strict=True))
