"""`explain`, `export` and `prepare`."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from twins import PAIRS, TEXTS, assert_same, reference, reviews

import nimbert
from nimbert import NimbertError
from nimbert.cli.commands import app


@pytest.fixture(scope="module")
def judge(twin, tmp_path_factory):
    out = tmp_path_factory.mktemp("judge") / "model"
    nimbert.finetune(reviews(200), out, model=twin(head="MaskedLM", spread=0.05), lr=2e-3, epochs=5)
    return out


def test_a_weight_is_the_fall_in_log_odds_that_transformers_shows(twin):
    found = nimbert.explain(twin(), "my cat 好吃", pair="a dog", label="pos", precision="fp32")
    assert [(word.side, word.text) for word in found.words] == [
        *((0, w) for w in ("my", "cat", "好", "吃")),
        (1, "a"),
        (1, "dog"),
    ]
    whole, *others = reference(twin(), [("my cat 好吃", "a dog"), ("my 好吃", "a dog"), ("my cat 好吃", "a")])
    odds = [out.logits[0].softmax(0)[2].logit().item() for out in (whole, *others)]
    assert [found.words[1].weight, found.words[5].weight] == pytest.approx(
        [odds[0] - x for x in odds[1:]], abs=1e-4
    )
    assert_same(found.attention, torch.cat(whole.attentions))


def test_the_deciding_word_weighs_most_in_a_text_of_any_length(judge):
    short, long = (nimbert.explain(judge, "the film was " * count + "bad") for count in (2, 100))
    assert (short.label, max(short.words, key=lambda word: word.weight).text) == ("不喜欢", "bad")
    assert (len(long.words) <= 128, long.words[-1].end, long.attention) == (True, 1303, None)
    with pytest.raises(NimbertError, match="at most 20,000 characters"):
        nimbert.explain(judge, "a " * 10_001)


def test_the_terminal_shows_words_and_attention_and_obeys_no_escape(judge, twin):
    shown = CliRunner().invoke(
        app, ["explain", str(judge), "my \x1b[2J[red]cat good", "--layer", "2"], catch_exceptions=False
    )
    assert (
        "[red]cat good" in shown.stdout,
        "Layer 2, all heads" in shown.stdout,
        "\x1b" in shown.stdout,
    ) == (True, True, False)
    only_attention = nimbert.explain(twin(head="MaskedLM"), "my cat")
    assert (only_attention.words, only_attention.attention.shape) == ([], (2, 3, 4, 4))


@pytest.mark.parametrize(
    ("family", "head", "changes"),
    [
        ("bert", "SequenceClassification", {}),
        ("distilbert", "TokenClassification", {}),
        ("roberta", "QuestionAnswering", {"id2label": {0: "start", 1: "end"}}),
        ("ernie", "MaskedLM", {"hidden_act": "gelu_new"}),
        ("mpnet", "SequenceClassification", {}),
        ("modernbert", "TokenClassification", {}),
    ],
)
def test_onnx_runtime_gives_the_logits_of_transformers(twin, tmp_path, family, head, changes):
    import transformers

    folder = twin(family, head=head, **changes)
    path = nimbert.export(folder, tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    session, tokenizer = (
        onnxruntime.InferenceSession(path),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    oracle = getattr(transformers, f"AutoModelFor{head}").from_pretrained(folder)
    for texts in (TEXTS[:1], TEXTS, PAIRS):
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        (ours,) = session.run(None, {port.name: batch[port.name].numpy() for port in session.get_inputs()})
        with torch.no_grad():
            out = oracle(**batch)
        theirs = torch.stack([out.start_logits, out.end_logits], 2) if "Question" in head else out.logits
        kept = batch["attention_mask"].bool().numpy() if ours.ndim == 3 else ...
        assert_same(ours[kept], theirs.numpy()[kept])


@pytest.mark.parametrize("pooling", ["mean", "cls", "max"])
def test_an_embedder_is_exported_with_its_pooling(twin, tmp_path, pooling):
    from nimbert.checkpoints.sentences import SentenceSettings, write_sentence_settings

    folder = shutil.copytree(twin(head=None), tmp_path / "model")
    write_sentence_settings(folder, SentenceSettings(pooling, normalize=True, max_tokens=64), 78, {})
    session, model = (
        onnxruntime.InferenceSession(nimbert.export(folder, tmp_path / "m.onnx")),
        nimbert.load(folder, precision="fp32"),
    )
    ids = np.array(model.checkpoint.tokenizer.whole(["my cat"]))
    (ours,) = session.run(
        ["embeddings"], {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    )
    assert_same(ours, model.embed(["my cat"]))
    with pytest.raises(NimbertError, match="already exists"):
        nimbert.export(folder, tmp_path / "m.onnx")


def test_a_model_that_writes_is_not_exported(twin, tmp_path):
    with pytest.raises(NimbertError, match="export is for encoders"):
        nimbert.export(twin("gpt2"), tmp_path / "m.onnx")


def test_a_folder_that_cannot_be_replaced_is_refused_at_once(twin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(NimbertError, match="the working folder"):
        nimbert.prepare(twin(), ".")
    (empty := tmp_path / "volume").mkdir()
    monkeypatch.setattr(type(empty), "is_mount", lambda path: path.name == "volume")
    with pytest.raises(NimbertError, match="a mount point"):
        nimbert.prepare(twin(), empty)


def test_a_bundle_starts_without_building_anything_and_is_right_on_another_cpu(judge, tmp_path):
    (judge / "train.json").write_text("[]")
    bundle = nimbert.prepare(judge, tmp_path / "bundle").rename(tmp_path / "moved")
    assert {"report.html", "train.json"}.isdisjoint(path.name for path in bundle.iterdir())
    assert all(path.stat().st_mode & 0o004 for path in bundle.rglob("*"))

    def predicted(**settings):
        command = [sys.executable, "-m", "nimbert", "predict", bundle]
        settings |= {"NIMBERT_CACHE": str(bundle / "cache"), "HF_HUB_OFFLINE": "1"}
        return json.loads(
            subprocess.check_output(command, input=b"my cat was good", env=os.environ | settings)
        )

    before, expected = sorted(bundle.rglob("*")), nimbert.load(judge).predict("my cat was good")
    assert (predicted()["score"], sorted(bundle.rglob("*"))) == (expected.score, before)
    assert predicted(NIMBERT_ISA="generic")["score"] == pytest.approx(expected.score, abs=0.01)
    with pytest.raises(NimbertError, match="prepare did not save"):
        nimbert.prepare(bundle, judge, overwrite=True)
