"""`pretrain`, `tokenizer` and `tfrecord`, as users call them."""

import json
import subprocess
import sys

import numpy as np
import pytest
import transformers
from click.testing import CliRunner
from pretraining import RECIPES, TINY, documents
from safetensors.numpy import load_file
from twins import TEXTS, assert_same, cosines, reference_scores, reviews, scores
from writers import their_tokens

import nimbert
from nimbert import NimbertError
from nimbert.cli.commands import app
from nimbert.data import records
from nimbert.data.corpus import Corpus
from nimbert.pretraining import preparation
from nimbert.training import loop

DOCUMENTS, HELD_OUT = documents(300), documents(40, seed=1)
TABLE = "bert.embeddings.word_embeddings.weight"


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    root = tmp_path_factory.mktemp("pretrained")

    def folder(recipe):
        if not (root / recipe).exists():
            nimbert.pretrain(
                DOCUMENTS, out=root / recipe, recipe=recipe, steps=200, lr=1e-2, threads=1, **TINY
            )
        return root / recipe

    return folder


def weights_of(folder):
    return load_file(folder / "model.safetensors")


def settings_of(folder):
    return json.loads((folder / "nimbert.json").read_bytes())["pretraining"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_beats_the_unigram_model_and_can_be_fine_tuned(pretrained, tmp_path, recipe):
    found = nimbert.evaluate(pretrained(recipe), HELD_OUT)
    assert found.perplexity < 0.8 * found.unigram_perplexity
    assert found.accuracy > found.unigram_accuracy
    assert (found.next_sentence_accuracy is None) == (recipe != "bert")
    assert not pretrained(recipe).with_suffix(".run").exists()

    nimbert.finetune(reviews(160), tmp_path / "tuned", model=pretrained(recipe), epochs=5, lr=3e-3, threads=1)
    model, rows = nimbert.load(tmp_path / "tuned", precision="fp32"), reviews(20, seed=1)
    assert nimbert.evaluate(model, rows).accuracy > 0.9
    if recipe != "elmo":
        texts = [rows[0]["review"], "a cat 我的"]
        assert_same(scores(model, texts), reference_scores(tmp_path / "tuned", texts))


def test_the_other_commands_take_the_result(pretrained):
    text = "Cat dog cat [MASK] dog cat."
    for recipe, mask in (("bert", "[MASK]"), ("roberta", "<mask>")):
        (best,) = nimbert.load(pretrained(recipe), precision="fp32").predict(text, top_k=1).candidates[0]
        theirs = transformers.pipeline("fill-mask", str(pretrained(recipe)))(text.replace("[MASK]", mask))[0]
        assert (best.text, best.score) == (
            theirs["token_str"].strip(),
            pytest.approx(theirs["score"], rel=1e-3),
        )
    assert 0 < nimbert.load(pretrained("bert")).predict([("cat.", "dog.")], task="next-sentence")[0].value < 1
    written = nimbert.load(pretrained("gpt"), precision="fp32").generate("Cat dog", max_new_tokens=9)
    assert [written.tokens] == their_tokens(pretrained("gpt"), ["Cat dog"], max_new_tokens=9)


@pytest.mark.parametrize("recipe", ["bert", "xlnet"])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, monkeypatch, recipe):
    options = {"recipe": recipe, "steps": 12, "save_every": 0, **TINY}
    nimbert.pretrain(DOCUMENTS, out=tmp_path / "whole", **options)
    rate = loop.rate_at
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "rate_at", lambda step, *more: rate(step, *more) / (step != 7))
        nimbert.pretrain(DOCUMENTS, out=tmp_path / "resumed", **options)
    with pytest.raises(NimbertError, match="the corpus has changed"):
        nimbert.pretrain(DOCUMENTS[1:], out=tmp_path / "resumed", **options)
    monkeypatch.setattr("nimbert.pretraining.store.write", None)  # the text is tokenised only once
    nimbert.pretrain(DOCUMENTS, out=tmp_path / "resumed", **options)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "resumed")}) == 1


def test_two_processes_learn_what_one_does(tmp_path):
    (path := tmp_path / "text.txt").write_text("\n".join(DOCUMENTS))
    (dev := tmp_path / "dev.txt").write_text("\n".join(DOCUMENTS[::-1]))
    options = (
        f"--width 32 --layers 1 --length 24 --batch-size 5 --steps 6 --precision fp32 --dev {dev}".split()
    )
    assert (
        CliRunner().invoke(app, ["pretrain", str(path), "--out", str(tmp_path / "one"), *options]).exit_code
        == 0
    )
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    subprocess.run(
        [*launcher, "-m", "nimbert", "pretrain", path, "--out", tmp_path / "two", *options], check=True
    )
    one, two = (tmp_path / name for name in ("one", "two"))
    assert settings_of(two)["dev"] == pytest.approx(settings_of(one)["dev"], rel=1e-3)
    assert_same(weights_of(two)[TABLE], weights_of(one)[TABLE])


def test_minutes_end_a_run_with_its_rate_near_zero(tmp_path, monkeypatch):
    rates, rate, ticks = [], loop.rate_at, iter(range(10**6))
    monkeypatch.setattr(
        loop, "time", type("Clock", (), {"monotonic": ticks.__next__, "time": ticks.__next__})
    )
    monkeypatch.setattr(loop, "rate_at", lambda *given: rates.append(rate(*given)) or rates[-1])
    nimbert.pretrain(DOCUMENTS, out=tmp_path / "model", minutes=1, **TINY)
    assert 28 <= len(rates) <= 32  # a step takes two ticks
    assert rates[0] < 0.1 > rates[-1] and max(rates) == 1


@pytest.mark.parametrize(
    ("family", "head"),
    [("bert", "PreTraining"), ("distilbert", "MaskedLM"), pytest.param("gpt2", None, marks=pytest.mark.slow)],
)
def test_adapting_a_model_to_a_tables_text(twin, tmp_path, family, head):
    base, rows = twin(family, head=head, spread=0.05), [{"id": i, "body": x} for i, x in enumerate(DOCUMENTS)]
    model = nimbert.pretrain(rows, out=tmp_path / "model", from_=base, steps=30, lr=2e-3, batch_size=4)
    assert settings_of(tmp_path / "model")["recipe"] == ("masked" if head else "gpt")
    assert nimbert.evaluate(model, HELD_OUT).perplexity < nimbert.evaluate(base, HELD_OUT).perplexity / 2
    assert ("bert.pooler.dense.weight" in weights_of(tmp_path / "model")) == (family == "bert")


def test_adapting_an_embedding_model_says_that_it_needs_tuning_again(twin, tmp_path, caplog):
    nimbert.load(twin()).to_torch(pooling="cls").save(tmp_path / "vectors")
    model = nimbert.pretrain(DOCUMENTS, out=tmp_path / "model", from_=tmp_path / "vectors", steps=2)
    assert "until it is tuned again" in caplog.text
    assert model.checkpoint.sentences.pooling == "cls"


def test_word_vectors_keep_their_angles_and_sinusoids_stay(tmp_path, caplog):
    vectors = np.random.default_rng(0).normal(size=(5, 8))
    lines = (
        " ".join([word, *map(str, row)])
        for word, row in zip(["Cat", "dog", "good", "film", "zzz"], vectors, strict=True)
    )
    (tmp_path / "vectors.vec").write_text("5 8\n" + " \n".join(lines))
    options = {"positions": "sinusoidal", "init_vectors": tmp_path / "vectors.vec", "steps": 1, **TINY}
    model = nimbert.pretrain(DOCUMENTS, out=tmp_path / "a", lr=1e-9, **options)
    assert "has vectors for 4 of" in caplog.text
    rows = weights_of(tmp_path / "a")[TABLE][
        list(map(model.checkpoint.tokenizer.backend.token_to_id, ("cat", "dog")))
    ]
    assert cosines(*rows) == pytest.approx(cosines(*(vectors - vectors[:4].mean(0))[:2]), abs=1e-3)
    nimbert.pretrain(DOCUMENTS, out=tmp_path / "b", lr=0.1, **options)
    assert np.array_equal(*(weights_of(tmp_path / name)[TABLE.replace("word", "position")] for name in "ab"))


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "unigram"])
def test_a_tokenizer_knows_chinese_and_loads_in_transformers(tmp_path, kind):
    texts = [*DOCUMENTS, *["我的手机很慢，我的饭很好吃。"] * 9]
    ours = nimbert.tokenizer(texts, out=tmp_path / "a", kind=kind, size=400)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "a")
    assert [ours.encode(text).ids for text in TEXTS[:4]] == theirs(TEXTS[:4]).input_ids
    assert theirs.unk_token_id not in theirs("我的饭很慢 quiz 42?").input_ids
    assert len(theirs.tokenize(" cat dog")) == 2 and len(theirs) <= 400
    assert (
        nimbert.tokenizer(texts, out=tmp_path / "a", kind=kind, size=400, overwrite=True).to_str()
        == ours.to_str()
    )
    named = tmp_path / "a" / "vocab.txt" if kind == "wordpiece" else tmp_path / "a"
    model = nimbert.pretrain(DOCUMENTS, out=tmp_path / "model", tokenizer=named, steps=1, **TINY)
    assert model.checkpoint.tokenizer.backend.encode("My Cat 很慢").ids == ours.encode("My Cat 很慢").ids


def test_tfrecords_are_written_and_learnt_from(pretrained, tmp_path):
    path, vocabulary = tmp_path / "pairs.tfrecord", pretrained("bert")
    count = nimbert.tfrecord(DOCUMENTS, out=path, tokenizer=vocabulary, length=24, copies=2)
    rows = [features for _, features in records.read_records(path, (), 10_000)]
    assert len(rows) == count and {(len(x["input_mask"]), len(x["masked_lm_ids"])) for x in rows} == {(24, 4)}
    on_text, on_records = (nimbert.evaluate(vocabulary, data) for data in (DOCUMENTS, path))
    assert on_records.perplexity == pytest.approx(on_text.perplexity, rel=0.2)
    model = nimbert.pretrain(
        path,
        out=tmp_path / "model",
        tokenizer=vocabulary,
        steps=150,
        lr=1e-2,
        width=32,
        layers=1,
        batch_size=16,
    )
    found = nimbert.evaluate(model, HELD_OUT)
    assert found.perplexity < found.unigram_perplexity

    path.write_bytes(path.read_bytes().replace(b"input_ids", b"input_idz", 1))
    with pytest.raises(NimbertError, match="row 1: the record is damaged"):
        nimbert.evaluate(vocabulary, path)


def test_classification_tfrecords_give_back_their_tokens(twin, tmp_path):
    base = twin(head="SequenceClassification")
    pairs, tokenizer = (
        [("my cat 42 ж", "我的 film"), ("good", "bad dog")] * 3,
        transformers.AutoTokenizer.from_pretrained(base),
    )
    found = tokenizer(*map(list, zip(*pairs, strict=True)), padding=True)
    rows = zip(found.input_ids, found.attention_mask, found.token_type_ids, [[0], [1]] * 3, strict=True)
    names = "input_ids", "input_mask", "segment_ids", "label_ids"
    records.write_records(
        path := tmp_path / "train.tf_record", (dict(zip(names, row, strict=True)) for row in rows)
    )
    model = nimbert.load(base, precision="fp32")
    assert [row["score"] for row in nimbert.predict(model, path)] == [
        one.score for one in model.predict(pairs)
    ]
    assert nimbert.finetune(path, tmp_path / "model", model=base, epochs=1).labels == ("0", "1")
    with pytest.raises(NimbertError, match="with --model"):
        nimbert.finetune(path, tmp_path / "other")


def test_what_is_in_the_dev_text_is_not_trained_on():
    corpus = Corpus([["one text", "another", "a third"]])
    kept = preparation._apart(preparation._sided(corpus, 0), Corpus([["another"]]))
    assert list(kept) == [("train", "one text"), ("train", "a third")]
    with pytest.raises(NimbertError, match="the whole corpus is also in"):
        list(preparation._apart(preparation._sided(corpus, 0), corpus))


def test_neither_the_first_document_nor_a_huge_one_is_held_out(monkeypatch):
    monkeypatch.setattr(preparation, "side_of", lambda *_: "dev")
    sided = preparation._sided(Corpus([["first", "huge " * 99, "small", "first", "small"]]), 0.05)
    assert [side for side, _ in sided] == ["train", "train", "dev", "train", "dev"]


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_corpus_of_one_word(tmp_path, recipe):
    nimbert.pretrain(["cat"], out=tmp_path / "model", recipe=recipe, steps=2, **TINY)


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (" \n", {}, "has no text"),
        ("a", {"from_": "bert", "size": "tiny"}, "--size is for a new model"),
        ("ж ж ж", {"from_": "bert"}, "lacks 100% of its tokens"),
        ("a", {"from_": "t5"}, "has a decoder"),
        ("a", {"from_": "gpt2", "recipe": "bert"}, "cannot follow the recipe bert, only gpt"),
        ("a", {"recipe": "gpt", "whole_words": True}, "are for masked words"),
        ("a", {"recipe": "xlnet", "precision": "int8"}, "not in int8"),
        ("a", {"width": 10**6}, "at most 2,000,000,000 weights"),
        ("a", {"width": 64, "heads": 5}, "divide among 5 heads"),
        ("a", {"length": 2}, "length must be"),
        ("a", {"minutes": 0}, "minutes must be above 0"),
        ("a", {"init_vectors": "absent.txt"}, "there is no file"),
    ],
)
def test_what_cannot_be_done_is_named_and_leaves_nothing(twin, tmp_path, corpus, options, message):
    (path := tmp_path / "text.txt").write_text(corpus)
    options = options | ({"from_": twin(options["from_"])} if "from_" in options else {})
    with pytest.raises(NimbertError, match=message):
        nimbert.pretrain(path, out=tmp_path / "model", **options)
    assert list(tmp_path.iterdir()) == [path]
