"""The pieces of `compress` that decide what is cut, taught and chosen."""

import random
import shutil
from itertools import islice

import numpy as np
import pytest
from twins import TEXTS, assert_same, edit_weights, scores

import nimbert
from nimbert.api.held_out import read_for_teacher, read_unlabelled
from nimbert.compression import trials
from nimbert.compression.augment import variants
from nimbert.compression.cuts import Shape, cut
from nimbert.compression.search import Ladder, search
from nimbert.compression.teaching import Teaching
from nimbert.data import Columns
from nimbert.tasks.classify import Classify, Label


def test_a_cut_takes_the_layer_and_the_units_that_do_nothing(twin, tmp_path):
    def silence(weights):
        for name, weight in weights.items():
            if ".layer.1." in name and "output" in name:
                weight[...] = "LayerNorm.weight" in name
            elif ".layer.0.output.LayerNorm" in name:
                weight[...] = name.endswith("weight")
            elif name.endswith("output.dense.weight") and "attention" not in name:
                weight[:, 10:46] = 0

    edit_weights(folder := shutil.copytree(twin(num_hidden_layers=3), tmp_path / "whole"), silence)
    whole = nimbert.load(folder, precision="fp32")
    (tmp_path / "cut").mkdir()
    sample = whole.checkpoint.tokenizer.encode(TEXTS, 64)
    cut(whole.checkpoint, whole.runner.task(), Shape(2, 0, 64), sample, tmp_path / "cut")
    assert_same(scores(nimbert.load(tmp_path / "cut", precision="fp32"), TEXTS), scores(whole, TEXTS))


def test_the_margin_holds_the_true_drop_about_four_times_in_five():
    draw, task, covered = random.Random(0), Classify(("a", "b")), []
    truths = [i % 2 for i in range(300)]
    for _ in range(100):
        teacher, student = (
            [Label("ab"[(truth + (draw.random() < rate)) % 2], 1) for truth in truths]
            for rate in (0.05, 0.08)
        )
        covered.append(sum(trials.paired_drop(task, truths, teacher, student, range(300))) >= 3)
    assert 0.7 <= np.mean(covered) <= 0.92
    assert trials.paired_drop(task, truths[:50], teacher[:50], teacher[:50], range(50)) == (
        0,
        pytest.approx(3.2, abs=0.1),
    )


def test_a_rows_own_labels_have_no_say_in_the_thresholds_that_judge_it(twin):
    labels = {i: f"l{i}" for i in range(20)}
    model = nimbert.load(twin(id2label=labels), task="multilabel", precision="fp32")
    task, draw = model.runner.task(), random.Random(0)
    texts, truths = [f"{i} cat {i * i}" for i in range(120)], [draw.sample(range(20), 3) for _ in range(120)]
    ties = [i // 30 for i in range(120)]
    before, after = (
        trials.cross_fitted(model, task, texts, own + truths[30:], ties) for own in (truths[:30], [[]] * 30)
    )
    assert before[:30] == after[:30]
    assert before[30:] != after[30:]


@pytest.mark.parametrize(
    ("drops", "expected"),
    [
        ([0, 0, 5], ["a6", "a4", "a2"]),
        ([0, 0.8, 5, 0], ["a6", "a4", "a2", "a4"]),
        ([5, 0, 0.8, 0.8], ["a6", "b3", "b1", "b1"]),
    ],
)
def test_the_search_descends_retries_and_falls_back(drops, expected):
    tried, left = [], iter(drops)

    def attempt(parent, shape):
        name = getattr(parent, "student", parent)
        tried.append(f"{name}{shape.layers}")
        return trials.Trial(name, shape.layers, 0, 0, 0, 12 / shape.layers, 0, next(left), 0.5)

    ladders = [
        Ladder(name, [Shape(n, 0, 0) for n in layers]) for name, layers in (("a", (6, 4, 2)), ("b", (3, 1)))
    ]
    search(ladders, attempt, 1)
    assert tried == expected


def test_variants_take_the_fillers_words(twin):
    filler = nimbert.load(twin(head="MaskedLM"), precision="fp32")
    found = list(islice(variants(["Zebra [MASK] runs 好吃", ("yak", "")], filler, 0), 200))
    assert {word for pair in found[1::2] for word in pair} > {"yak", ""}
    assert len(set(found[::2])) > 30
    assert not any("MASK" in text or "#" in text for text in found[::2])


def test_a_student_with_another_vocabulary_gets_each_words_own_target(twin):
    texts, teacher = (
        ["my zebra 好 was", "cats"],
        nimbert.load(twin(head="TokenClassification"), precision="fp32"),
    )
    task, other = teacher.runner.task(), nimbert.load(twin("roberta"))
    taught = Teaching.of(teacher, task, ["my zebra 好 was", "cats"])
    assert np.array_equal(
        taught.targets(task, task.encode(other.runner.reading(task, None), texts))[:, :3], taught.outputs
    )


def test_an_embedders_dev_texts_stay_out_of_the_unlabelled_ones(twin):
    teacher = nimbert.load(twin(head=None), task="embed")
    rows = [{"query": f"cat {i}", "positive": f"dog {i}"} for i in range(300)]
    data = read_for_teacher(teacher, task := teacher.runner.task(), rows, None, Columns(), None)
    raw = read_unlabelled(teacher, task, [text.upper() for row in rows for text in row.values()], data)
    assert {one.text.lower() for one in raw} == {text for one in data.train for text in one.input}
