"""Each task learns a toy problem from rows alone, and what it saves opens elsewhere."""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import FAST, THINGS, rows_for
from twins import assert_same, reference

import nimbert
from nimbert import NimbertError
from nimbert.data.misspell import Misspeller
from nimbert.runtime import network
from nimbert.training import int8, losses
from nimbert.training.optimizer import Optimizer


@pytest.fixture(scope="module")
def base(twin):
    return twin(head="MaskedLM", spread=0.05)


@pytest.fixture(scope="module")
def trained(base, tmp_path_factory):
    models = {}

    def model(task):
        if task not in models:
            named = {"task": "embed"} if task == "scored" else {}
            out = tmp_path_factory.mktemp(task) / "model"
            models[task] = nimbert.finetune(rows_for(task), out, model=base, device="cpu", **FAST, **named)
        return models[task]

    return model


@pytest.mark.parametrize(
    ("task", "score", "least", "fields"),
    [
        ("multilabel", "macro_f1", 0.9, "labels scores"),
        ("regress", "pearson", 0.9, "value"),
        ("tag", "f1", 0.9, "entities"),
        ("answer", "f1", 0.9, "start end text score"),
        ("relate", "relation_f1", 0.9, "predicted_label score"),
        ("correct", "correction_f1", 0.9, "text edits"),
        ("embed", "mrr", 0.8, "value"),
        ("scored", "spearman", 0.75, "value"),
    ],
)
def test_the_task_is_inferred_learnt_scored_and_predicted(trained, tmp_path, task, score, least, fields):
    model, rows = trained(task), rows_for(task, 60, seed=1)
    assert model.task == task.replace("scored", "embed")
    assert nimbert.evaluate(model, rows).flat()[score] > least
    assert model.info().calibrated_on == "own"
    nimbert.predict(model, rows, out=tmp_path / "out.json")
    assert list(json.loads((tmp_path / "out.json").read_bytes())[0]) == [*rows[0], *fields.split()]
    assert "dev rows" in Path(model.checkpoint.address, "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("task", "head", "text"),
    [
        ("multilabel", "SequenceClassification", "my cat"),
        ("regress", "SequenceClassification", "my cat"),
        ("tag", "TokenClassification", "my cat"),
        ("answer", "QuestionAnswering", ("a card", "my cat")),
        ("correct", "MaskedLM", "我的手饭"),
    ],
)
def test_transformers_opens_what_was_saved(trained, task, head, text):
    folder = trained(task).checkpoint.address
    model, (out,) = nimbert.load(folder, precision="fp32"), reference(folder, [text], f"AutoModelFor{head}")
    (ours,) = model.runner.outputs(model.runner.task(), [text])
    if task == "correct":
        ids = list(model.runner.task().characters.values())
        assert ours.values[3, 1] == pytest.approx(out.logits[0, 4, ids].softmax(0).max().item(), abs=1e-4)
    elif task == "answer":
        assert_same(ours.values, torch.cat([out.start_logits, out.end_logits]).T[ours.encoded.read_rows])
    else:
        assert_same(ours.values, out.logits[0, 1:-1] if task == "tag" else out.logits)


def test_sentence_transformers_opens_an_embedder(trained):
    from sentence_transformers import SentenceTransformer

    folder, texts = trained("embed").checkpoint.address, ["my cat", "the river was bad"]
    assert_same(
        nimbert.load(folder, precision="fp32").embed(texts), SentenceTransformer(folder).encode(texts)
    )


def test_values_come_in_the_datas_own_units(trained):
    assert trained("regress").predict("my stone was").value == pytest.approx(5300, abs=60)


def test_thresholds_are_tuned_on_dev_and_saved(trained):
    assert len(set(trained("multilabel").runner.task().thresholds)) == 3
    model = trained("answer")
    assert model.runner.task().threshold not in (0, None)
    assert model.predict({"question": "a card", "context": "my river was"}).text is None
    assert model.predict({"question": "a card", "context": "my cat was"}).text == "cat"


def test_a_model_that_learnt_from_columns_of_flags_reads_them_again(base, tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text("remark,cat,dog\n" + "".join(f"my cat {i},{i % 2},{i % 3 % 2}\n" for i in range(40)))
    model = nimbert.finetune(table, tmp_path / "model", model=base, epochs=1, precision="fp32")
    assert nimbert.evaluate(model, table).rows == 40
    assert [row["remark"] for row in nimbert.predict(model, table)] == [f"my cat {i}" for i in range(40)]


def test_questions_about_one_context_stay_on_one_side_of_the_split(trained):
    rows, held = rows_for("answer"), trained("answer").checkpoint.settings["training"]["dev_rows"]
    sides = [{row["context"] for n, row in enumerate(rows, 1) if (n in held) == dev} for dev in (True, False)]
    assert sides[0]
    assert sides[0].isdisjoint(sides[1])


def test_errors_are_made_up_from_similar_sounds():
    misspell, draw = Misspeller(["我在这里"], "我在再这里理李好"), random.Random(0)
    made = {misspell("我在这里, ok", draw) for _ in range(100)}
    assert made == {"我在这里, ok", "我再这里, ok", "我在这理, ok", "我在这李, ok"}


def test_clean_text_alone_teaches_correction(base, tmp_path):
    base, draw = shutil.copytree(base, tmp_path / "base"), random.Random(0)
    vocabulary = base / "tokenizer.json"  # it needs two characters that sound alike
    vocabulary.write_bytes(vocabulary.read_bytes().replace("快".encode(), "蓝".encode()))
    (tmp_path / "clean.txt").write_text(
        "\n".join("".join(draw.choices(["手机", "好吃", "我的", "很难"], k=5)) for _ in range(200)),
        encoding="utf-8",
    )
    model = nimbert.finetune(tmp_path / "clean.txt", tmp_path / "model", task="correct", model=base, **FAST)
    assert model.predict("我的手机很蓝好吃").text == "我的手机很难好吃"


@pytest.mark.parametrize("task", ["tag", "answer", "scored"])
def test_splitting_a_batch_changes_no_loss(base, tmp_path, monkeypatch, task):
    def weights(name):
        options = {"task": task.replace("scored", "embed"), "precision": "fp32", "epochs": 1, "device": "cpu"}
        model = nimbert.finetune(rows_for(task, 48), tmp_path / name, model=base, **options)
        return model.runner.engine.weights["blocks.0.feed_forward.up.weight"]

    whole = weights("whole")
    monkeypatch.setattr(network, "TOKEN_BUDGET", 30)
    np.testing.assert_allclose(weights("split"), whole, atol=2e-5)


@pytest.mark.parametrize("task", ["multilabel", "answer", "correct", "embed"])
def test_a_stopped_run_resumes_to_the_same_model(base, tmp_path, monkeypatch, task):
    rows, update = rows_for(task, 160), Optimizer.update
    options = {"model": base, "epochs": 2, "save_every": 0, "device": "cpu", "batch_size": 32}
    monkeypatch.setattr(int8, "TOKEN_BUDGET", 200)
    whole = nimbert.finetune(rows, tmp_path / "whole", **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Optimizer, "update", lambda self, step, *rest: 1 / (step - 8) and update(self, step, *rest)
        )
        nimbert.finetune(rows, tmp_path / "resumed", **options)
    resumed = nimbert.finetune(rows, tmp_path / "resumed", **options)
    assert (resumed.checkpoint.digest, resumed.runner.task()) == (
        whole.checkpoint.digest,
        whole.runner.task(),
    )


@pytest.mark.slow
def test_two_processes_tag_as_one_does(base, tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(rows_for("tag", 80)))
    options = {"model": base, "precision": "fp32", "epochs": 1, "device": "cpu"}
    alone = nimbert.finetune(tmp_path / "rows.json", tmp_path / "one", **options)
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--nproc-per-node",
        "2",
        "-m",
        "nimbert",
    ]
    flags = [f"--{name}={value}" for name, value in options.items()]
    subprocess.run([*launch, "finetune", "rows.json", "--out", "two", *flags], cwd=tmp_path, check=True)
    name = "blocks.1.feed_forward.down.weight"
    np.testing.assert_allclose(
        nimbert.load(tmp_path / "two").runner.engine.weights[name],
        alone.runner.engine.weights[name],
        atol=2e-5,
    )


@pytest.mark.parametrize("task", ["tag", "regress"])
def test_a_frozen_encoder_learns_only_its_head(base, tmp_path, task):
    model = nimbert.finetune(rows_for(task, 64), tmp_path / "model", model=base, freeze=True)
    name = "blocks.1.feed_forward.down.weight"
    assert np.array_equal(model.runner.engine.weights[name], nimbert.load(base).runner.engine.weights[name])
    assert task == "regress" or nimbert.evaluate(model, rows_for(task, 64)).f1 > 0.9


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("tag", {"balance": True}, "--balance is for classify"),
        ("regress", {"min_precision": 0.9}, "--min-precision is for classify"),
        ("embed", {"freeze": True}, "has none"),
        ("multilabel", {"task": "relate"}, "row 1: mark two entities"),
        ("multilabel", {"task": "regress", "label": "tags"}, "row 1"),
    ],
)
def test_what_does_not_fit_the_task_is_refused(base, tmp_path, task, options, message):
    rows = [row for row in rows_for(task, 80) if all(row.values())]
    with pytest.raises(NimbertError, match=message):
        nimbert.finetune(rows, tmp_path / "model", model=base, **options)


def test_a_step_without_targets_has_no_gradient(base, tmp_path):
    rows = [*rows_for("correct", 4), *({"wrong": word, "right": word} for word in THINGS[:4])]
    nimbert.finetune(
        rows, tmp_path / "model", task="correct", model=base, batch_size=1, epochs=1, device="cpu"
    )
    norms = EventAccumulator(str(tmp_path / "model")).Reload().Scalars("train/gradient_norm")
    assert sum(event.value == 0 for event in norms) == 4


def test_a_pair_with_the_same_text_is_no_rival():
    vectors = torch.tensor([[1.0, 0], [1, 0], [1, 0], [1, 0]])
    assert losses.in_batch(vectors, torch.tensor([0, 1, 2, 1])).tolist() == [0, 0]
    assert losses.in_batch(vectors, torch.tensor([0, 1, 2, 3])).tolist() == pytest.approx([np.log(2)] * 2)
