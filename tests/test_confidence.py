"""Calibrated scores, the threshold for `unsure`, and the report."""

import json
import math
import random
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from twins import assert_same, reference_scores, reviews, scores

import nimbert
from nimbert import NimbertError
from nimbert.metrics.coverage import Cuts
from nimbert.training.temperature import fit_temperature

HOSTILE = "<script>alert(1)</script> {{ 7*7 }}"


def noisy(count, seed):
    """Reviews, and a third as many texts whose labels are drawn by lot."""
    draw = random.Random(seed)
    return reviews(count, seed) + [
        {"review": f"{row['review'].rpartition(' ')[0]} stone", "verdict": draw.choice(["liked", "不喜欢"])}
        for row in reviews(count // 3, seed)
    ]


@pytest.fixture(scope="module")
def tuned(twin, tmp_path_factory):
    folder, base = tmp_path_factory.mktemp("tuned"), twin(head="MaskedLM", spread=0.05)
    dev = [*noisy(300, 1), {"review": f"{HOSTILE} good good", "verdict": "不喜欢"}]
    dev += [{"review": "my film was good", "verdict": "不喜欢"}]
    nimbert.finetune(noisy(300, 0), folder, dev=dev, model=base, lr=2e-3, epochs=4, min_precision=0.97)
    return folder


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_temperature_is_found(temperature):
    torch.manual_seed(0)
    logits = 2 * torch.randn(5000, 4)
    targets = torch.multinomial(logits.softmax(1), 1).flatten()
    assert fit_temperature(logits * temperature, targets) == pytest.approx(temperature, rel=0.05)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = torch.tensor([[4.0, 0], [0, 4]] * 5)
    assert 0.9 < (logits / fit_temperature(logits, logits.argmax(1))).softmax(1).max() < 0.97


def test_the_temperature_is_folded_into_the_head(twin, tmp_path, monkeypatch):
    base, texts, odds = twin(head="MaskedLM", spread=0.05), ["my film was good", "my cat"], []
    for temperature in (1.0, 4.0):
        monkeypatch.setattr("nimbert.training.validation.fit_temperature", lambda *_, t=temperature: t)
        nimbert.finetune(reviews(60), tmp_path, model=base, lr=2e-3, epochs=3, overwrite=True)
        ours = scores(nimbert.load(tmp_path, precision="fp32"), texts)
        assert_same(ours, reference_scores(tmp_path, texts))
        odds.append(np.log(ours[:, 0] / ours[:, 1]))
    assert_same(odds[0], 4 * odds[1])


def test_scores_match_how_often_the_model_is_right(tuned):
    rows = noisy(900, 2)
    mean_score = np.mean([row["score"] for row in nimbert.predict(tuned, rows)])
    assert mean_score == pytest.approx(nimbert.evaluate(tuned, rows).accuracy, abs=0.04)


@given(
    st.lists(st.tuples(st.sampled_from([0.5, 0.6, 0.75, 0.9, 1.0]), st.booleans()), min_size=1),
    st.floats(0.1, 0.95),
)
def test_cuts_agree_with_counting(answers, wanted):
    cuts = Cuts(*zip(*answers, strict=True))
    widest = cuts.widest(wanted)
    for cut in [*cuts.curve(), cuts.at(0.7), *([widest] if widest else [])]:
        taken = [right for score, right in answers if score >= cut.threshold]
        assert (cut.coverage, cut.precision) == (len(taken) / len(answers), sum(taken) / max(len(taken), 1))
    assert cuts.curve()[-1].coverage == 1
    assert widest is None or widest.precision > wanted


def test_what_is_not_unsure_keeps_the_precision_on_new_rows(tuned):
    rows = nimbert.predict(tuned, noisy(900, 2))
    sure = [row["label"] == row["verdict"] for row in rows if not row["unsure"]]
    assert np.mean(sure) >= 0.97
    assert 0.6 < len(sure) / len(rows) < 0.85
    flat = nimbert.evaluate(tuned, noisy(900, 2)).flat()
    assert (flat["sure_coverage"], flat["sure_precision"]) == (len(sure) / len(rows), np.mean(sure))
    assert nimbert.load(tuned).predict("my film stone", all_scores=True).unsure


def test_evaluate_saves_and_removes_the_threshold(tuned, tmp_path, caplog):
    model = nimbert.load(shutil.copytree(tuned, tmp_path / "model"))
    nimbert.evaluate(model, reviews(6), min_precision=0.99)
    assert "every result will be marked unsure" in caplog.text
    assert model.predict("good").unsure
    assert nimbert.load(tmp_path / "model").predict("good").unsure

    assert nimbert.evaluate(tmp_path / "model", reviews(6), min_precision=0).sure is None
    assert "unsure" not in nimbert.predict(tmp_path / "model", reviews(2))[0]
    before, after = (
        json.loads((folder / "nimbert.json").read_bytes()) for folder in (tuned, tmp_path / "model")
    )
    assert {**after, "unsure": before["unsure"]} == before
    for bad in (95, 1, -0.1, math.nan):
        with pytest.raises(NimbertError, match="from 0 to below 1"):
            nimbert.evaluate(model, reviews(6), min_precision=bad)


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += f" {data}"


def test_the_report_stands_alone_and_leads_with_the_wrong_labels(tuned):
    page = Page(tuned)
    assert page.tags.count("svg") == 3
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert HOSTILE in page.text
    mistakes = re.search(r"Most confident mistakes(.*)Confusion matrix", page.text, re.DOTALL)[1]
    assert mistakes.index("my film was good") < mistakes.index("stone")


def test_only_the_report_quotes_the_data_and_uploads_skip_it(tuned):
    assert [file.name for file in tuned.iterdir() if b"my film was" in file.read_bytes()] == ["report.html"]
    assert "report.html" in (tuned / ".gitignore").read_text().splitlines()


def test_a_report_without_dev_rows(twin, tmp_path):
    with pytest.raises(NimbertError, match="needs dev rows"):
        nimbert.finetune(reviews(4), tmp_path, model=twin(), min_precision=0.9)
    nimbert.finetune(reviews(4), tmp_path, model=twin(), epochs=1)
    assert "no dev scores" in Page(tmp_path).text


def test_a_threshold_does_not_make_someone_elses_model_ours_to_overwrite(twin, tmp_path):
    theirs = shutil.copytree(twin(), tmp_path / "theirs")
    nimbert.evaluate(theirs, [{"text": "good", "label": "pos"}], min_precision=0.9)
    with pytest.raises(NimbertError, match="which nimbert did not save"):
        nimbert.finetune(reviews(20), theirs, model=twin(), overwrite=True)
