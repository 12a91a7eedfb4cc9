"""Each task's scores against the field's own scorers."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn
from support import DATA, needs_data
from torchmetrics.functional.text import squad

from nimbert.data import schemes
from nimbert.metrics.answers import evaluate_answers, match
from nimbert.metrics.corrections import evaluate_corrections
from nimbert.metrics.relations import relation_f1
from nimbert.metrics.sets import evaluate_entities, evaluate_label_sets
from nimbert.metrics.similarity import evaluate_retrieval, evaluate_values


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("places", ["I", "BI", "BIES"])
@given(seed=st.integers(0, 10_000))
def test_entities_as_seqeval_scores_them(places, seed):
    draw, tags = (
        random.Random(seed),
        ["O", *(f"{p}-{label}" for p in places for label in ("A", "creative-work"))],
    )
    truth = [draw.choices(tags, k=draw.randint(1, 9)) for _ in range(8)]
    given = [[tag if draw.random() < 0.8 else draw.choice(tags) for tag in row] for row in truth]
    meanings = schemes.meanings(tags)
    ours = evaluate_entities(
        *([list(schemes.chunks(map(meanings.get, r))) for r in x] for x in (truth, given))
    )
    theirs = [
        score(truth, given) for score in (seqeval.precision_score, seqeval.recall_score, seqeval.f1_score)
    ]
    assert [ours.precision, ours.recall, ours.f1] == pytest.approx(theirs)
    assert ours.macro_f1 == pytest.approx(seqeval.f1_score(truth, given, average="macro"))


def test_label_sets_as_scikit_learn_scores_them():
    truth, given = np.random.default_rng(0).random((2, 200, 5)) < 0.3
    ours = evaluate_label_sets(*([list(map(str, np.flatnonzero(row))) for row in x] for x in (truth, given)))
    assert [ours.macro_f1, ours.micro_f1, ours.exact_match] == pytest.approx(
        [
            *(sklearn.f1_score(truth, given, average=how) for how in ("macro", "micro")),
            sklearn.accuracy_score(truth, given),
        ]
    )


def test_values_as_scipy_scores_them():
    truth, noise = np.random.default_rng(0).integers(0, 6, (2, 100)).astype(float)
    ours = evaluate_values(truth, given := truth + noise)
    assert [ours.pearson, ours.spearman, ours.rmse] == pytest.approx(
        [
            stats.pearsonr(truth, given)[0],
            stats.spearmanr(truth, given)[0],
            sklearn.root_mean_squared_error(truth, given),
        ]
    )
    assert evaluate_values([1.0, 2.0], [3.0, 3.0]).spearman == 0


def test_retrieval_ranks_the_nearest_partner_and_gives_ties_no_credit():
    queries, candidates = np.array([[1.0, 0], [0, 1], [0.6, 0.6]]), np.array([[1.0, 0], [0, 1]])
    scores = evaluate_retrieval(queries, candidates, [[0, 1], [0], [1]])
    assert (scores.accuracy, scores.mrr) == pytest.approx((1 / 3, 2 / 3))


phrases = st.lists(st.sampled_from(["The", "a", "cat", "Cat's", "1,000", "–", "é.", " "]), max_size=5).map(
    " ".join
)


@given(truth=phrases, given=phrases)
def test_english_answers_as_squad_scores_them(truth, given):
    scores = squad({"prediction_text": given, "id": "1"}, {"answers": {"text": [truth]}, "id": "1"})
    theirs = [scores[name].item() / 100 for name in ("exact_match", "f1")]
    assert match([truth], given) == pytest.approx(theirs)


def test_chinese_answers_are_scored_by_character_and_no_answer_apart():
    scores = evaluate_answers([["《战国无双3》", "别的"], [], []], ["战国无双", None, "x"])
    assert (scores.has_answer_f1, scores.no_answer_accuracy) == pytest.approx((8 / 9, 0.5))


@needs_data
@pytest.mark.parametrize(("pair", "official"), [(1, 64.09), (2, 6.35)])
def test_relations_as_semeval_scores_them(pair, official):
    folder = DATA / "metric_refs/semeval2010_task8"
    truth, given = (
        dict(map(str.split, (folder / f"{name}{pair}.txt").read_text().splitlines()))
        for name in ("answer_key", "proposed_answer")
    )
    assert round(100 * relation_f1(list(truth.values()), list(map(given.get, truth))), 2) == official


@needs_data
def test_corrections_as_sighan_scores_them():
    def edits(name):
        lines = (
            (DATA / f"metric_refs/sighan2015/SIGHAN15_Toy_{name}.txt")
            .read_text(encoding="utf-8")
            .splitlines()
        )
        return [
            dict(zip(row[1::2], row[2::2], strict=False))
            for row in (line.strip().split(", ") for line in lines)
        ]

    scores = evaluate_corrections(edits("Truth"), edits("Result")).overall()
    del scores["strict_f1"]
    assert [round(x, 4) for x in scores.values()] == [0.8, 0.5714, 0.6667, 0.75, 0.4286, 0.5455, 0.3333]
