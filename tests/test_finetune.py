"""Training learns, saves what others can load, and loses nothing."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from twins import POSITIONS, TEXTS, assert_same, edit_json, edit_weights, reference_scores, reviews, scores

import nimbert
from nimbert import NimbertError
from nimbert.api import saving
from nimbert.models.bodies import body_shapes
from nimbert.runtime import network
from nimbert.tasks.classify import Classify
from nimbert.training import loop
from nimbert.training.recipe import Choices, plan
from nimbert.training.supervised import Supervised

QUICK = {"lr": 2e-3, "epochs": 5}


@pytest.fixture(scope="module")
def base(twin):
    return twin(head="MaskedLM", spread=0.05)


@pytest.fixture(scope="module")
def tuned(base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    nimbert.finetune(pd.DataFrame(reviews(200)), folder, model=base, **QUICK)
    return folder


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta", "xlm-roberta", "ernie"])
def test_every_family_learns_and_transformers_loads_it(twin, tmp_path, family):
    base = twin(family, head="MaskedLM", spread=0.05, use_task_id=family == "ernie")
    model = nimbert.finetune(reviews(200), tmp_path, model=base, **QUICK)
    assert nimbert.evaluate(model, reviews(40, seed=1)).accuracy == 1
    theirs, report = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(report.values())
    assert theirs.config.id2label == {0: "liked", 1: "不喜欢"}
    assert_same(scores(nimbert.load(tmp_path, precision="fp32"), TEXTS), reference_scores(tmp_path, TEXTS))


def test_evidence_only_in_the_tail(twin, tmp_path):
    base = twin(head="MaskedLM", spread=0.05, max_position_embeddings=16)
    nimbert.finetune(reviews(200, padding=30), tmp_path, model=base, lr=2e-3, epochs=12)
    test = reviews(60, seed=1, padding=30)
    assert nimbert.evaluate(tmp_path, test).accuracy == 1
    assert nimbert.evaluate(tmp_path, test, long="truncate").accuracy < 0.7


def test_pairs(base, tmp_path):
    rows = [{"question": "my film", "answer": row["review"], "label": row["verdict"]} for row in reviews(200)]
    model = nimbert.finetune(rows, tmp_path, model=base, text="question", pair="answer", **QUICK)
    assert [row["predicted_label"] for row in nimbert.predict(model, rows[:2])] == ["liked", "不喜欢"]
    with pytest.raises(NimbertError, match="takes pairs"):
        model.predict(["the film was good"])


def test_labels_are_matched_by_name(tuned):
    assert nimbert.evaluate(tuned, [row for row in reviews(20) if row["verdict"] != "liked"]).accuracy == 1
    with pytest.raises(NimbertError, match="loved"):
        nimbert.evaluate(tuned, [*reviews(4), {"review": "good", "verdict": "loved"}])


def test_the_split_and_calibration_are_saved_but_no_text(tuned):
    content = (tuned / "nimbert.json").read_text(encoding="utf-8")
    saved = json.loads(content)
    assert saved["format"] == 1
    assert len(saved["training"]["dev_rows"]) + saved["training"]["rows"] == 200
    assert nimbert.info(tuned, precision="int8").model.calibrated_on == "own"
    assert "the film" not in content


def test_a_calibration_is_not_trusted_for_other_weights(tuned, tmp_path):
    shutil.copytree(tuned, tmp_path, dirs_exist_ok=True)
    edit_weights(tmp_path, lambda weights: weights["classifier.bias"].fill(1))
    assert nimbert.info(tmp_path, precision="int8").model.calibrated_on == "built-in"


def test_the_seed_decides_the_weights(base, tuned, tmp_path):
    for seed in (0, 1):
        nimbert.finetune(reviews(200), tmp_path / str(seed), model=base, seed=seed, **QUICK)
    first, again, other = (
        (f / "model.safetensors").read_bytes() for f in (tuned, tmp_path / "0", tmp_path / "1")
    )
    assert first == again != other


def test_freeze_trains_only_the_head(base, tmp_path):
    model = nimbert.finetune(reviews(200), tmp_path, model=base, freeze=True, epochs=60, dropout=0)
    before, after = (load_file(folder / "model.safetensors") for folder in (base, tmp_path))
    assert all(
        np.array_equal(before[name], after[name]) for name in after if "pooler" not in name and "bert" in name
    )
    assert nimbert.evaluate(model, reviews(40, seed=1)).accuracy > 0.9


def test_balance_weighs_a_rare_label_like_a_common_one(base, tmp_path):
    rows = [{"text": "the film", "label": label} for label in ["common"] * 90 + ["rare"] * 10]
    shares = [
        scores(
            nimbert.finetune(rows, tmp_path / str(on), model=base, balance=on, batch_size=100, lr=1e-3),
            ["the film"],
        )[0, 1]
        for on in (False, True)
    ]
    assert shares == pytest.approx([0.1, 0.5], abs=0.07)


def test_a_vocabulary_without_capitals_is_lower_cased(base, tmp_path):
    cased = shutil.copytree(base, tmp_path / "cased")
    edit_json(cased / "tokenizer_config.json", do_lower_case=False)
    model = nimbert.finetune(reviews(20), tmp_path / "out", model=cased, epochs=1)
    assert "[UNK]" not in model.inspect("iPhone 手机").tokens
    assert "[UNK]" not in transformers.AutoTokenizer.from_pretrained(tmp_path / "out").tokenize("iPhone 手机")


@pytest.mark.parametrize("budget", [2048, 40])
def test_gradients_equal_transformers_however_a_batch_is_split(twin, monkeypatch, budget):
    monkeypatch.setattr(network, "TOKEN_BUDGET", budget)
    texts, targets = [*TEXTS, "good cat " * 60], torch.tensor([0, 1, 2, 1, 0, 2, 1])
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(twin())
    padded = transformers.AutoTokenizer.from_pretrained(twin())(texts, padding=True, return_tensors="pt")
    theirs(**padded, labels=targets).loss.backward()

    checkpoint = nimbert.load(twin()).checkpoint
    task, config = (
        Classify.of(checkpoint),
        replace(checkpoint.config, dropout=0, attention_dropout=0, head_dropout=0),
    )
    weights = checkpoint.weights(body_shapes(config) | task.head_shapes(config))
    tensors = {name: torch.tensor(weight, requires_grad=True) for name, weight in weights.items()}
    encoded = checkpoint.tokenizer.encode(texts, POSITIONS)
    objective = Supervised(
        network.Network(task, config, tensors), task.loss, encoded, targets, torch.ones(7), frozen=False
    )
    for term in objective.losses(np.arange(7), "a step"):
        (term / 7).backward()
    for name, tensor in tensors.items():
        if not name.endswith("key.bias"):  # the softmax cancels it, so its gradient is only rounding
            assert_same(tensor.grad.numpy(), theirs.get_parameter(checkpoint.family.hub_name(name)).grad)


def test_the_rate_warms_up_and_decays():
    rates = [loop.rate_at(step, 100, 0.1) for step in range(100)]
    assert rates[:10] == pytest.approx(np.linspace(0.1, 1, 10))
    assert rates[10:] == pytest.approx(np.linspace(1, 1 / 90, 90))


@pytest.mark.parametrize("rows", [180, 1000, 9000, 98_000])
def test_defaults_give_small_data_enough_steps_and_large_data_few_epochs(base, rows):
    recipe = plan(Choices(), nimbert.load(base).checkpoint.config, rows=rows, classes=3)
    assert 110 <= recipe.epochs * rows / recipe.batch_size <= 7000


def test_nothing_is_overwritten_unasked(base, tuned, tmp_path):
    with pytest.raises(NimbertError, match="already exists"):
        nimbert.finetune(reviews(20), tuned, model=base)
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(NimbertError, match=r"thesis\.txt, which nimbert did not save"):
        nimbert.finetune(reviews(20), tmp_path, model=base, overwrite=True)
    with pytest.raises(NimbertError, match="cannot write"):
        nimbert.finetune(reviews(20), tmp_path / "thesis.txt" / "model", model=base)


def test_overwriting_a_model_spares_what_the_user_keeps_beside_it(base, tuned, tmp_path):
    shutil.copytree(tuned, tmp_path, dirs_exist_ok=True)
    (tmp_path / "train.csv").write_text("the only copy")
    with pytest.raises(NimbertError, match=r"train\.csv"):
        nimbert.finetune(reviews(20), tmp_path, model=base, overwrite=True)


def test_options_as_a_notebook_gives_them(base, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    nimbert.finetune(
        reviews(20), "~/model", model=base, epochs=np.int64(1), lr=np.float32(1e-4), seed=np.int64(1)
    )
    assert json.loads((tmp_path / "model/nimbert.json").read_bytes())["training"]["seed"] == 1
    with pytest.raises(NimbertError, match="epochs must be a whole number"):
        nimbert.finetune(reviews(20), "~/other", model=base, epochs=1.5)


def test_dev_rows_that_are_also_trained_on_are_reported(base, tmp_path, caplog):
    nimbert.finetune(reviews(20), tmp_path, model=base, dev=reviews(20)[:4], epochs=1)
    assert "4 rows also in the training data" in caplog.text


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_lower_casing_by_a_sentence_model_is_saved_for_transformers(twin, tmp_path, family):
    base = shutil.copytree(twin(family), tmp_path / "base")
    edit_json(base / "tokenizer_config.json", do_lower_case=False)
    (base / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    nimbert.finetune(reviews(20), tmp_path / "out", model=base, epochs=1)
    texts = ["The GOOD Film, café", "the good film"]
    assert_same(
        scores(nimbert.load(tmp_path / "out", precision="fp32"), texts),
        reference_scores(tmp_path / "out", texts),
    )


def test_a_failed_save_leaves_the_old_model_whole(base, tuned, tmp_path, monkeypatch):
    folder = shutil.copytree(tuned, tmp_path / "model")

    def full_disk(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(saving, "write_settings", full_disk)
        with pytest.raises(NimbertError, match="No space"):
            nimbert.finetune(reviews(20), folder, model=base, epochs=1, overwrite=True)
    assert all((folder / file.name).read_bytes() == file.read_bytes() for file in tuned.iterdir())

    monkeypatch.delattr(loop.Loop, "_take_steps")  # the training is not lost either
    nimbert.finetune(reviews(20), folder, model=base, epochs=1, overwrite=True)
    assert list(tmp_path.iterdir()) == [folder]
    assert (folder / "model.safetensors").read_bytes() != (tuned / "model.safetensors").read_bytes()


def test_a_name_taken_during_training_costs_neither_side(base, tmp_path):
    def rows():
        (tmp_path / "model").write_text("someone else's")
        yield from reviews(20)

    nimbert.finetune(rows(), tmp_path / "model", model=base, epochs=1)
    assert (tmp_path / "model").read_text() == "someone else's"
    assert nimbert.load(tmp_path / "model-2").labels == ("liked", "不喜欢")


def test_a_model_can_be_tuned_again_in_place(tuned, tmp_path):
    folder = shutil.copytree(tuned, tmp_path / "model")
    model = nimbert.finetune(
        reviews(20), folder, model=folder, dev=reviews(10, seed=2), epochs=1, lr=1e-7, overwrite=True
    )
    assert nimbert.evaluate(model, reviews(40, seed=1)).accuracy == 1


def test_a_run_that_diverges_saves_nothing(base, tmp_path):
    with pytest.raises(NimbertError, match="not finite"):
        nimbert.finetune(reviews(40), tmp_path / "model", model=base, lr=1e30)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("family", "layers", "options", "precision"),
    [
        ("bert", 2, {}, "int8"),
        ("bert", 2, {"freeze": True}, "fp32"),
        ("bert", 13, {}, "fp32"),
        ("xlm-roberta", 2, {}, "fp32"),
        ("xlm-roberta", 2, {"precision": "int8"}, "int8"),
    ],
)
def test_int8_is_the_default_only_where_it_was_measured(twin, tmp_path, family, layers, options, precision):
    base = twin(family, head="MaskedLM", spread=0.05, num_hidden_layers=layers)
    model = nimbert.finetune(reviews(20), tmp_path, model=base, epochs=1, device="cpu", **options)
    assert model.checkpoint.settings["training"]["precision"] == precision


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_notebooks_torch_settings_change_nothing(base, tmp_path, precision):
    options = {"model": base, "epochs": 1, "precision": precision}
    nimbert.finetune(reviews(20), tmp_path / "plain", **options)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            nimbert.finetune(reviews(20), tmp_path / "odd", **options)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(
        *(scores(nimbert.load(tmp_path / name, precision="fp32"), TEXTS) for name in ("plain", "odd"))
    )
