"""Labels end up as the user meant them."""

import pytest

from nimbert.data import Example, match_labels, tidy_labels
from nimbert.errors import NimbertError


def examples(labels, texts=None):
    texts = texts or [f"text {row}" for row in range(len(labels))]
    return [
        Example(text, None, label, None, {}, row)
        for row, (text, label) in enumerate(zip(texts, labels, strict=True), 2)
    ]


def test_spellings_merge_and_that_is_said(said):
    assert tidy_labels(examples(["spam", "Spam ", "spam", "1.0", "1"]), "f") == (
        ["1", "spam"],
        [1, 1, 1, 0, 0],
    )
    assert said.messages == ["f: read the label 'Spam ' as 'spam', '1.0' as '1'"]


def test_names_that_only_look_like_numbers_or_gaps_stay():
    given = ["NA", "007", "7", "1.10", "1.1", "None"]
    assert sorted(tidy_labels(examples(given), "f")[0]) == sorted(given)


def test_numbers_sort_as_numbers():
    assert tidy_labels(examples(["10", "other", "2", "-1"]), "f")[0] == ["-1", "2", "10", "other"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([], "no rows"),
        (["spam", "Spam"], "at least two classes"),
        ([f"id{number}" for number in range(50)], "not classes"),
        ([str(number % 40 / 8) for number in range(400)], "scores, not classes"),
    ],
)
def test_what_is_not_classes_is_refused(labels, cause):
    with pytest.raises(NimbertError, match=cause):
        tidy_labels(examples(labels), "f")


def test_half_stars_are_classes():
    assert len(tidy_labels(examples([str(number % 10 / 2) for number in range(50)]), "f")[0]) == 10


def test_doubtful_labels_are_reported(said):
    tidy_labels(examples(["a", "b", "b", "a", "a,b"], ["Late", "fine", "late ", "lost", "both"]), "f")
    assert "conflicting labels on 1 text, as in rows 2 and 4" in said.text
    assert "only one row has the label 'a,b'" in said.text
    assert "look like lists" in said.text


def test_labels_match_by_name():
    assert match_labels(examples(["0", "1.0", " HAM", "a", "A"]), ["1", "0", "ham", "A", "a"], "f") == [
        1,
        0,
        2,
        4,
        3,
    ]


def test_a_label_never_matches_by_position():
    with pytest.raises(NimbertError, match=r"f, row 3: the label '1' .* 'ham', 'spam'"):
        match_labels(examples(["ham", "1"]), ["ham", "spam"], "f")
