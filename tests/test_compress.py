"""`compress`, from tiny teachers to folders that others load."""

import json
import random
from pathlib import Path
from xml.etree import ElementTree

import pytest
from toys import FAST, rows_for
from twins import WORDS, assert_same, reference, reference_scores, reviews, scores
from writers import their_tokens

import nimbert
from nimbert import NimbertError
from nimbert.api import school, syllabus
from nimbert.compression import search, teaching
from nimbert.training import loop

ROWS = reviews(400)


@pytest.fixture(autouse=True)
def speed_by_size(monkeypatch):
    """Tiny models spend their time in Python, so the clock cannot rank them."""
    monkeypatch.setattr(school, "least_seconds", lambda _, __, *models: [m.info().parameters for m in models])
    monkeypatch.setattr(syllabus, "_seconds_a_byte", lambda *_: 1.0)
    monkeypatch.setattr(syllabus, "_POOL_SHARE", 1)


@pytest.fixture(scope="module")
def base(twin):
    return twin(head="MaskedLM", spread=0.05, num_hidden_layers=3)


@pytest.fixture(scope="module")
def teacher(base, tmp_path_factory):
    out = tmp_path_factory.mktemp("teacher") / "model"
    nimbert.finetune(ROWS, out, model=base, lr=2e-3, epochs=4, min_precision=0.8)
    return out


def record(folder):
    return json.loads(Path(folder, "nimbert.json").read_bytes())


def test_the_fastest_student_that_qualifies_is_saved_as_a_hub_folder(teacher, tmp_path, caplog):
    raw = [row["review"] for row in reviews(60, seed=5) + ROWS]
    small = nimbert.compress(teacher, ROWS, tmp_path / "small", max_drop=5, unlabelled=raw)
    saved = record(tmp_path / "small")
    found = saved["compression"]
    assert found["chosen"] == max(found["students"], key=lambda one: one["speed"])
    assert (small.info().layers, small.checkpoint.config.feed_forward) == (1, 64)
    assert nimbert.evaluate(small, reviews(60, seed=1)).accuracy == 1
    assert saved["training"]["dev_rows"] == record(teacher)["training"]["dev_rows"]
    assert (saved["unsure"]["min_precision"], small.info().calibrated_on) == (0.8, "own")
    assert saved["training"]["temperature"] != record(teacher)["training"]["temperature"]
    texts = ["my cat was good", "the film bad"]
    assert_same(
        scores(nimbert.load(tmp_path / "small", precision="fp32"), texts),
        reference_scores(tmp_path / "small", texts),
    )
    assert "also in the dev data" in caplog.text
    assert "chosen" in caplog.text
    plot = ElementTree.parse(tmp_path / "small/candidates.svg")
    assert len(plot.findall("{*}circle")) == 1 + len(found["students"])
    assert [path.name for path in tmp_path.iterdir()] == ["small"]


def test_no_student_is_taught_a_dev_text(teacher, tmp_path, monkeypatch):
    def taught(_, __, texts):
        held = {ROWS[row - 1]["review"] for row in record(teacher)["training"]["dev_rows"]}
        assert len(held) > 20
        assert held.isdisjoint(texts)
        raise KeyboardInterrupt

    monkeypatch.setattr(syllabus.pool, "variants", lambda *_: iter(()))
    monkeypatch.setattr(teaching.Teaching, "of", taught)
    with pytest.raises(KeyboardInterrupt):
        nimbert.compress(teacher, ROWS, tmp_path / "small", unlabelled=[row["review"] for row in ROWS])


def test_no_embedder_is_taught_both_texts_of_a_dev_pair(twin, tmp_path, monkeypatch):
    rows = [{"anchor": f"my cat {i}", "positive": f"a dog {i}"} for i in range(60)]
    swapped = [{"anchor": row["positive"], "positive": row["anchor"]} for row in rows[:30]]

    def taught(_, __, texts):
        assert len(texts) == 90
        assert not any(set(row.values()) <= set(texts) for row in swapped)
        raise KeyboardInterrupt

    monkeypatch.setattr(syllabus.pool, "variants", lambda *_: iter(()))
    monkeypatch.setattr(teaching.Teaching, "of", taught)
    with pytest.raises(KeyboardInterrupt):
        nimbert.compress(nimbert.load(twin(head=""), task="embed"), rows, tmp_path / "small", dev=swapped)


def test_a_teachers_thresholds_are_judged_as_a_students_are(base, tmp_path, monkeypatch):
    rows, dev = rows_for("multilabel"), rows_for("multilabel", 60, seed=1)
    nimbert.finetune(rows, tmp_path / "large", dev=dev, model=base, epochs=1, lr=1e-4)

    def itself(self, *_):
        assert self._judge(nimbert.load(tmp_path / "large"), "itself").drop == 0
        raise KeyboardInterrupt

    monkeypatch.setattr(school.School, "attempt", itself)
    with pytest.raises(KeyboardInterrupt):
        nimbert.compress(tmp_path / "large", rows, tmp_path / "small", dev=dev)


def test_a_student_that_diverges_leaves_the_earlier_ones(teacher, tmp_path, monkeypatch):
    original = school.School._train

    def train(self, *given):
        if self.trials:
            raise self.run.diverged(1)
        return original(self, *given)

    monkeypatch.setattr(school.School, "_train", train)
    small = nimbert.compress(
        teacher, ROWS, tmp_path / "small", max_drop=5, unlabelled=["half an emoji \ud83d"]
    )
    assert small.info().layers == 2


@pytest.fixture
def one_rung(monkeypatch):
    from nimbert.api import students

    monkeypatch.setattr(students, "RUNGS", search.RUNGS[:1])


def test_few_dev_rows_cannot_show_a_small_drop_and_the_work_is_kept(teacher, twin, tmp_path, monkeypatch):
    student = twin(head="MaskedLM", spread=0.05)
    with pytest.raises(NimbertError, match=r"no faster student .* a larger --dev.* Nothing was saved"):
        nimbert.compress(teacher, ROWS, tmp_path / "small", student=student, max_drop=1)
    assert not (tmp_path / "small").exists()
    with pytest.raises(NimbertError, match=r"--student was .* or pass --restart"):
        nimbert.compress(teacher, ROWS, tmp_path / "small", max_drop=5)
    monkeypatch.delattr(loop.Loop, "train")
    assert nimbert.compress(teacher, ROWS, tmp_path / "small", student=student, max_drop=5).info().layers == 2


def test_a_student_that_is_no_faster_is_not_passed_off(teacher, tmp_path):
    with pytest.raises(NimbertError, match="no faster student"):
        nimbert.compress(teacher, ROWS, tmp_path / "small", student=teacher, max_drop=50)


def test_a_stopped_search_resumes_to_the_same_weights(teacher, tmp_path, monkeypatch, caplog):
    whole = nimbert.compress(teacher, ROWS, tmp_path / "whole", max_drop=5)
    steps, original = [], loop.Loop._backpropagate

    def stopping(self, examples, step):
        steps.append(step)
        if step == 9 and steps.count(9) == 2:  # in the second student
            raise KeyboardInterrupt
        return original(self, examples, step)

    monkeypatch.setattr(loop.Loop, "_backpropagate", stopping)
    with pytest.raises(KeyboardInterrupt):
        nimbert.compress(teacher, ROWS, tmp_path / "parts", max_drop=5, save_every=0)
    assert caplog.text.count("Run the same command to resume") == 1
    steps.clear()
    monkeypatch.delattr(teaching.Teaching, "of")
    assert (
        nimbert.compress(teacher, ROWS, tmp_path / "parts", max_drop=5).checkpoint.digest
        == whole.checkpoint.digest
    )
    assert steps[0] == 8


def test_the_search_stops_when_its_time_is_up(teacher, tmp_path):
    with pytest.raises(NimbertError, match="more --minutes"):
        nimbert.compress(teacher, ROWS, tmp_path / "small", minutes=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": ROWS[::-1]}, "is not the file that"),
        ({"dev": ROWS[:50]}, "0 dev rows cannot show"),
        ({"dev": [{"review": "apple", "verdict": "new"}] * 30}, "new"),
        ({"max_drop": -1}, "max_drop"),
        ({"minutes": 0}, "minutes"),
        ({"student": "./nowhere"}, "nowhere"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(teacher, tmp_path, options, message):
    with pytest.raises(NimbertError, match=message):
        nimbert.compress(teacher, **{"train": ROWS, "out": tmp_path / "small", **options})
    assert not list(tmp_path.iterdir())


def test_the_teacher_is_never_overwritten(teacher):
    with pytest.raises(NimbertError, match="is the model to compress"):
        nimbert.compress(teacher, ROWS, teacher, overwrite=True)


@pytest.mark.parametrize(
    ("task", "student", "score", "least"),
    [
        ("multilabel", None, "macro_f1", 0.9),
        ("regress", None, "pearson", 0.9),
        ("tag", None, "f1", 0.9),
        pytest.param("tag", "xlm-roberta", "f1", 0.9, marks=pytest.mark.slow),
        ("answer", None, "f1", 0.9),
        pytest.param("answer", "xlm-roberta", "f1", 0.9, marks=pytest.mark.slow),
        ("embed", None, "mrr", 0.8),
    ],
)
def test_a_student_learns_each_task(base, twin, tmp_path, one_rung, task, student, score, least):
    rows = rows_for(task)
    nimbert.finetune(rows, tmp_path / "large", model=base, **FAST)
    student = student and twin(student, head="MaskedLM", spread=0.05)
    small = nimbert.compress(tmp_path / "large", rows, tmp_path / "small", max_drop=20, student=student)
    assert (small.task, small.info().layers) == (task, 2)
    assert nimbert.evaluate(small, rows_for(task, 60, seed=1)).flat()[score] > least


def phrases(count):
    draw = random.Random(0)
    return [
        " ".join(WORDS[start : start + draw.randint(4, 8)]) + f" {i}"
        for i in range(count)
        for start in [draw.randrange(10)]
    ]


def test_a_masked_language_model_loses_layers(base, tmp_path, one_rung):
    small = nimbert.compress(base, phrases(300), tmp_path / "small", max_drop=30)
    assert (small.task, small.info().layers) == ("fill", 2)
    (out,) = reference(tmp_path / "small", ["my [MASK] was good"], "AutoModelForMaskedLM")
    best = nimbert.load(tmp_path / "small", precision="fp32").predict("my [MASK] was good").candidates[0][0]
    assert best.score == pytest.approx(out.logits[0, 2].softmax(0).max().item(), abs=1e-4)


@pytest.mark.parametrize(
    ("family", "layers"),
    [("gpt2", 1), pytest.param("t5", 3, marks=pytest.mark.slow), ("bart", 3), ("joined", 4)],
)
def test_a_model_that_writes_loses_layers(twin, tmp_path, one_rung, family, layers):
    rows = (
        phrases(220) if family == "gpt2" else [{"source": text, "target": text[:9]} for text in phrases(220)]
    )
    small = nimbert.compress(twin(family), rows, tmp_path / "small", max_drop=100)
    assert small.info().layers == layers
    ours = nimbert.load(tmp_path / "small", precision="fp32").generate(["the cat"], max_new_tokens=8)
    assert [one.tokens for one in ours] == their_tokens(tmp_path / "small", ["the cat"], max_new_tokens=8)
