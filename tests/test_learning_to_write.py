"""`finetune` and `evaluate` for lm and seq2seq, and classifiers made of models that write."""

import gzip
import math
import random

import numpy as np
import pytest
import torch
from twins import (
    LABELS,
    PAIRS,
    POSITIONS,
    TEXTS,
    WORDS,
    assert_same,
    reference,
    reference_scores,
    reviews,
    scores,
)
from writers import PROMPTS, oracle, their_tokens

import nimbert
from nimbert import NimbertError
from nimbert.checkpoints.checkpoint import read_checkpoint
from nimbert.text.subwords import learn_byte_pairs
from nimbert.training import loop
from nimbert.training.starts import from_encoder

CHINESE = dict(zip(["cat", "dog", "good", "bad", "apple", "river"], "我的好难饭手", strict=True))


def sentences(count, seed=0):
    draw = random.Random(seed)
    sources = [draw.choices(list(CHINESE), k=draw.randint(1, 4)) for _ in range(count)]
    return [{"en": " ".join(words), "zh": "".join(map(CHINESE.get, words))} for words in sources]


def assert_transformers_writes_the_same(folder, prompts):
    ours = nimbert.load(folder, precision="fp32").generate(prompts, max_new_tokens=12)
    assert [result.tokens for result in ours] == their_tokens(folder, prompts, max_new_tokens=12)


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("translator"), sentences(400)
    (folder / "train.en").write_text("".join(f"{row['en']}\n" for row in rows))
    (folder / "train.zh.gz").write_bytes(
        gzip.compress("\r\n".join(row["zh"] for row in rows).encode("utf-16"))
    )
    options = {"model": "scratch", "epochs": 12, "batch_size": 32, "dropout": 0, "lr": 1e-3}
    nimbert.finetune(folder / "train.en", folder / "model", targets=folder / "train.zh.gz", **options)
    return folder / "model"


def test_a_model_from_scratch_learns_to_translate_and_loads_in_transformers(translator):
    rows = sentences(60, seed=1)
    found = nimbert.evaluate(translator, rows)
    assert found.bleu > 0.7
    assert "tok:zh" in found.flat()["signature/bleu"]
    assert nimbert.load(translator).predict("good cat").text == "好我"
    assert_transformers_writes_the_same(translator, [row["en"] for row in rows[:5]])
    assert (
        oracle(translator)[0].decode(their_tokens(translator, ["good cat"])[0], skip_special_tokens=True)
        == "好我"
    )
    assert "perplexity" in (translator / "report.html").read_text(encoding="utf-8")


def test_evaluate_gives_what_score_does_for_generates_output(translator, tmp_path):
    rows = [row | {"zh": row["zh"][::-1]} for row in sentences(30, seed=2)]
    written = [
        row["text"] for row in nimbert.generate(translator, [{"en": row["en"]} for row in rows], beams=2)
    ]
    ours, theirs = (
        nimbert.evaluate(translator, rows, beams=2),
        nimbert.score(written, [row["zh"] for row in rows]),
    )
    assert 0 < ours.rougeL < 1
    assert (ours.bleu, ours.rougeL) == (theirs.bleu, theirs.rougeL)


@pytest.mark.parametrize(
    ("family", "precision"),
    [
        ("t5", "int8"),
        ("flan-t5", "fp32"),
        pytest.param("bart", "fp32", marks=pytest.mark.slow),
        ("marian", "int8"),
        ("bert", "int8"),
        ("modernbert", "fp32"),
        pytest.param("roberta", "int8", marks=pytest.mark.slow),
    ],
)
def test_seq2seq_learns_from_each_kind_of_checkpoint(twin, tmp_path, family, precision):
    rows = [{"source": word, "target": "the good film" if len(word) % 2 else "a bad cat"} for word in WORDS]
    options = {
        "task": "seq2seq",
        "precision": precision,
        "epochs": 12,
        "lr": 5e-3,
        "dropout": 0,
        "batch_size": 8,
    }
    model = nimbert.finetune(
        rows * 3, tmp_path / "model", dev=rows, model=twin(family, spread=0.05), **options
    )
    written = [result.text for result in model.generate([row["source"] for row in rows])]
    assert set(written) <= {"the good film", "a bad cat"}
    assert_transformers_writes_the_same(tmp_path / "model", WORDS[:4])


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
def test_a_bert_keeps_its_encoder_when_it_gets_a_decoder(twin, family):
    from nimbert.runtime.engine import Engine

    base = from_encoder(read_checkpoint(str(twin(family))), seed=0)
    windows = base.tokenizer.encode([TEXTS[0]], POSITIONS).windows
    (theirs,) = reference(twin(family), [TEXTS[0]])
    last = f"blocks.{base.config.layers - 1}"
    assert_same(Engine(base, "fp32", 1).tapped(windows, (last,))[last], theirs.hidden_states[-1][0])
    assert (
        base.tokenizer.backend.decode(base.tokenizer.whole(["我的手机 a cat"])[0]).replace("机 a", "机a")
        == "我的手机a cat"
    )


@pytest.mark.parametrize("family", ["gpt2", "openai-gpt"])
def test_lm_learns_plain_lines(twin, tmp_path, family):
    (path := tmp_path / "lines.txt").write_text("".join(f"{word}, my cat is good\n\n" for word in WORDS * 4))
    base = twin(family, spread=0.05)
    model = nimbert.finetune(
        path, tmp_path / "model", task="lm", dev=path, model=base, epochs=12, lr=5e-3, dropout=0
    )
    before, after = (nimbert.evaluate(one, path) for one in (base, model))
    assert after.rows == 4 * len(WORDS)
    assert after.perplexity < min(3, before.perplexity / 10)
    assert model.generate("dog, my cat").text.startswith(" is good")
    assert_transformers_writes_the_same(tmp_path / "model", PROMPTS[:2])


def test_perplexity_equals_transformers(twin):
    tokenizer, model = oracle(twin("gpt2"))
    texts = [torch.tensor([[*tokenizer(text).input_ids, tokenizer.eos_token_id]]) for text in PROMPTS]
    counts = [ids.shape[1] - 1 for ids in texts]
    loss = np.average([model(ids, labels=ids).loss.item() for ids in texts], weights=counts)
    found = nimbert.evaluate(twin("gpt2"), PROMPTS, precision="fp32")
    assert (found.tokens, found.perplexity) == (sum(counts), pytest.approx(math.exp(loss), rel=1e-4))


@pytest.mark.parametrize("length", [1, POSITIONS, POSITIONS + 1, 1000])
def test_every_token_of_a_long_text_is_predicted_once(twin, length):
    assert nimbert.evaluate(twin("gpt2"), ["7" * length], precision="fp32").tokens == length


def test_a_stopped_run_from_scratch_resumes_to_the_same_weights(tmp_path, monkeypatch):
    rows, options, rate = sentences(40), {"model": "scratch", "epochs": 2, "save_every": 0}, loop.rate_at
    nimbert.finetune(rows, tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "rate_at", lambda step, *more: rate(step, *more) / (step != 6))
        nimbert.finetune(rows, tmp_path / "resumed", **options)
    assert (tmp_path / "resumed.run").exists()
    nimbert.finetune(rows, tmp_path / "resumed", **options)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "resumed")}) == 1


def test_a_learnt_vocabulary_writes_any_text_back():
    tokenizer = learn_byte_pairs(["the cat 我的手机"] * 9, 300)
    assert list(map(tokenizer.decode, zip(tokenizer.encode("the cat 我的").ids))) == [
        "the",
        "cat",
        "我",
        "的",
        "",
    ]
    for text in [*TEXTS[:4], " two  spaces\n\ttab 😀 𠀀", "我 的"]:
        assert tokenizer.decode(tokenizer.encode(text).ids) == text


@pytest.mark.parametrize("family", ["gpt2", "openai-gpt", "bart"])
def test_a_classifier_equals_transformers(twin, family):
    folder = twin(family, head="SequenceClassification", id2label=dict(enumerate(LABELS)))
    texts = [*PROMPTS, PAIRS[0]]
    assert_same(scores(nimbert.load(folder, precision="fp32"), texts), reference_scores(folder, texts))


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_it_learns_to_classify(twin, tmp_path, family):
    options = {"model": twin(family, spread=0.05), "epochs": 6, "lr": 2e-3}
    nimbert.finetune(reviews(160), tmp_path / "model", **options)
    model, rows = nimbert.load(tmp_path / "model", precision="fp32"), reviews(20, seed=1)
    assert nimbert.evaluate(model, rows).accuracy == 1
    assert model.predict("").label in model.labels
    texts = [row["review"] for row in rows[:4]]
    assert_same(scores(model, texts), reference_scores(tmp_path / "model", texts))


@pytest.mark.parametrize(
    ("family", "options", "rows", "message"),
    [
        ("bert", {"task": "lm"}, ["a cat"] * 4, "needs a model like GPT-2"),
        ("gpt2", {"task": "seq2seq"}, sentences(4), "needs a model with an encoder"),
        ("t5", {"task": "classify"}, reviews(8), "cannot learn classify"),
        ("t5", {"freeze": True}, sentences(4), "--freeze"),
        ("t5", {}, [{"source": "a", "target": "ЖЖЖ"}] * 4, "cannot write some characters of 4 targets"),
        (
            "bart",
            {"task": "seq2seq"},
            [*sentences(2), {"en": "7" * 200, "zh": "好"}],
            "row 3: the source has 202 tokens",
        ),
        ("t5", {"targets": ["a", "b"]}, ["a", "b", "c"], "has 2 rows and .* has 3: they must line up"),
        ("t5", {"task": "tag", "targets": ["a"]}, ["a"], "is for seq2seq"),
    ],
)
def test_what_cannot_be_learnt_is_named(twin, tmp_path, family, options, rows, message):
    with pytest.raises(NimbertError, match=message):
        nimbert.finetune(rows, tmp_path / "model", model=twin(family), **options)
