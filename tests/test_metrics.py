import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from nimbert.metrics.classification import Confusion, evaluate_labels

LABELS = "abcde"


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_scores_equal_scikit_learn(pairs):
    truth, predicted = zip(*pairs, strict=True)
    ours = evaluate_labels(truth, predicted, LABELS)
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    precision, recall, f1, rows = metrics.precision_recall_fscore_support(truth, predicted, zero_division=0)
    for name, theirs in {"precision": precision, "recall": recall, "f1": f1, "rows": rows}.items():
        assert [getattr(scores, name) for scores in ours.classes.values()] == pytest.approx(theirs)
    macro = (ours.macro_precision, ours.macro_recall, ours.macro_f1)
    assert macro == pytest.approx((precision.mean(), recall.mean(), f1.mean()))


def test_confusions_and_baseline():
    scores = evaluate_labels([0, 0, 0, 1, 2], [1, 1, 0, 1, 0], LABELS)
    assert scores.confusions == [Confusion("a", "b", 2), Confusion("c", "a", 1)]
    assert scores.majority_baseline == 0.6
