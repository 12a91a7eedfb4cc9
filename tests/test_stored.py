"""What earlier releases stored still opens. The files in `stored/` must never be made again."""

import json
import shutil

import numpy as np
import pytest
from support import ROOT
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from twins import assert_same, reference_scores, reviews, scores

import nimbert

STORED = ROOT / "tests" / "stored"
MODEL, TASKS, PRETRAINING = STORED / "model-1", STORED / "tasks-1", STORED / "pretraining-1"


def test_a_model_of_format_1():
    texts, model = ["my cat good", "the film bad"], nimbert.load(MODEL, precision="fp32")
    assert_same(scores(model, texts), reference_scores(MODEL, texts))
    assert [result.unsure for result in model.predict(texts)] == [True, False]


@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_a_checkpoint_of_format_1_ends_where_an_unbroken_run_does(tmp_path, caplog, precision):
    shutil.copytree(STORED / f"checkpoint-1-{precision}.run", tmp_path / "resumed.run")
    options = {"model": MODEL, "epochs": 3, "batch_size": 16, "lr": 1e-3, "patience": 3, "device": "cpu"}
    losses = []
    for out in (tmp_path / "resumed", tmp_path / "whole"):
        nimbert.finetune(reviews(100, seed=1), out, precision=precision, **options)
        losses.append([event.value for event in EventAccumulator(str(out)).Reload().Scalars("train/loss")])
    assert "after step 8" in caplog.text
    np.testing.assert_allclose(*losses, rtol=0.02)  # this CPU may round otherwise than the one that stored it


@pytest.mark.parametrize("kind", ["exact", "lsh", "hnsw"])
def test_an_index_of_format_1_is_searched_and_added_to(tmp_path, kind):
    folder = (STORED / "indexes-1" / kind).copy(tmp_path / kind)
    index = nimbert.load_index(folder, model=TASKS / "embed", precision="fp32")
    stored = json.loads((STORED / "indexes-1/hits.json").read_bytes())
    assert nimbert.search(index, "my cat good", top_k=2) == rounded(stored)
    index.add([{"review": "river"}])
    assert index.search("river")[0].index == 12


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda text: pytest.approx(float(text), rel=1e-3))


@pytest.mark.parametrize("task", ["multilabel", "regress", "tag", "answer", "relate", "correct", "embed"])
def test_each_tasks_model_of_format_1(task):
    stored = json.loads((TASKS / f"{task}.json").read_bytes())
    assert nimbert.predict(TASKS / task, stored["rows"], precision="fp32") == rounded(stored["results"])


@pytest.mark.parametrize("task", ["lm", "seq2seq"])
def test_each_writer_of_format_1(task):
    stored = json.loads((STORED / f"writers-1/{task}.json").read_bytes())
    assert (
        nimbert.generate(STORED / "writers-1" / task, stored["rows"], precision="fp32") == stored["results"]
    )


def test_a_checkpoint_with_spans_and_a_threshold_resumes(tmp_path, caplog):
    shutil.copytree(TASKS / "checkpoint.run", tmp_path / "model.run")
    nimbert.finetune(
        TASKS / "questions.json", tmp_path / "model", model=TASKS / "answer", epochs=2, precision="fp32"
    )
    assert "after step 7" in caplog.text


@pytest.mark.parametrize("family", ["xlnet", "elmo"])
def test_a_torch_only_model_of_format_1(family):
    stored = json.loads((PRETRAINING / f"{family}.json").read_bytes())
    assert_same(nimbert.load(PRETRAINING / family).embed("a good cat"), np.array(stored))


def test_a_pretraining_checkpoint_of_format_1_resumes(tmp_path, caplog):
    shutil.copytree(PRETRAINING / "model.run", tmp_path / "model.run")
    options = {"width": 8, "layers": 1, "feed_forward": 16, "length": 16, "batch_size": 4, "steps": 10}
    nimbert.pretrain(PRETRAINING / "text.txt", out=tmp_path / "model", precision="int8", **options)
    assert "after step 4" in caplog.text
