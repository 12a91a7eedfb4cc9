"""Sources and targets, in the layouts that people have them in."""

import json

import pytest

from nimbert import NimbertError
from nimbert.data import Columns, annotated, read_examples

ROWS = [(f"the cat number {i} sleeps", f"die Katze Nummer {i} schläft") for i in range(30)]
EXPECTED = [(source, (target,)) for source, target in ROWS]


def read(tmp_path, name, lines, task="seq2seq", asked=None):
    (path := tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    found, examples = annotated(read_examples(path, asked or Columns(), labelled=True, task=task))
    assert found == (task or "seq2seq")
    return [(example.text, example.label) for example in examples]


@pytest.mark.parametrize(
    "header", ["source,target", "Text,Summary", "prompt,response", "en,de", "English,German"]
)
def test_a_table_with_a_header(tmp_path, header):
    task = "seq2seq" if header.lower().startswith("en") else None
    assert read(tmp_path, "a.csv", [header, *map(",".join, ROWS)], task) == EXPECTED


def test_familiar_headers_in_any_order_and_beside_others(tmp_path):
    assert (
        read(tmp_path, "a.csv", ["id,target,source", *(f"{i},{b},{a}" for i, (a, b) in enumerate(ROWS))])
        == EXPECTED
    )


def test_two_columns_without_a_header(tmp_path):
    assert read(tmp_path, "a.txt", map("\t".join, ROWS)) == EXPECTED


def test_three_texts_must_be_told_apart(tmp_path):
    lines = [f"{a}\t{b}\tby someone called {i}" for i, (a, b) in enumerate(ROWS)]
    with pytest.raises(NimbertError, match="name the sources with --text"):
        read(tmp_path, "a.txt", lines)
    assert read(tmp_path, "a.txt", lines, asked=Columns(("1",), label="2")) == EXPECTED


def test_nested_translations(tmp_path):
    assert (
        read(tmp_path, "a.jsonl", (json.dumps({"translation": {"en": a, "de": b}}) for a, b in ROWS))
        == EXPECTED
    )


def test_lists_of_sentences_and_several_references(tmp_path):
    expected = [(f"{a} It dreams.", (b, "noch eine")) for a, b in ROWS]
    listed = ({"source": [f"{a}\n", "It dreams."], "target": [b, "noch eine"]} for a, b in ROWS)
    numbered = ({"dialogue": f"{a} It dreams.", "summary1": b, "summary2": "noch eine"} for a, b in ROWS)
    for rows in (listed, numbered):
        assert read(tmp_path, "a.jsonl", map(json.dumps, rows), None) == expected


def test_a_row_with_one_side_missing_is_reported(tmp_path, caplog):
    assert read(tmp_path, "a.csv", ["source,target", "alone,", ",allein", *map(",".join, ROWS)]) == EXPECTED
    assert "2 rows with no source or no target, left out, first row 2" in caplog.text


def test_classes_under_the_header_target_stay_classes(tmp_path):
    rows = [{"input": a, "target": ["very good", "very bad"][i % 2]} for i, (a, _) in enumerate(ROWS)]
    assert annotated(read_examples(rows, labelled=True, task=None))[0] == "classify"


def test_lines_of_prose_stay_whole(tmp_path):
    lines = [f"Well, {a}, I think" for a, _ in ROWS] + ['["a list", "as text"]']
    assert read(tmp_path, "a.txt", [*lines[:9], "", *lines[9:]], "lm") == [(line, None) for line in lines]


@pytest.mark.parametrize(
    ("others", "task"),
    [(["priority"], "classify"), (["Score"], "classify"), (["toxic", "spam"], "multilabel")],
)
def test_a_column_that_could_hold_classes_outranks_a_summary(others, task):
    rows = [{"text": a, "summary": b} | dict.fromkeys(others, i % 2) for i, (a, b) in enumerate(ROWS)]
    assert annotated(read_examples(rows, labelled=True, task=None))[0] == task


def test_the_direction_of_a_file_without_headers_is_remembered():
    examples = read_examples(ROWS, labelled=True, remembered=Columns(("2",), label="1"), task="seq2seq")
    assert [(one.label, one.text) for one in examples] == ROWS


def test_a_source_that_names_newspapers_is_not_the_text(tmp_path):
    assert read(tmp_path, "a.csv", ["source,content,summary", *(f"BBC,{a},{b}" for a, b in ROWS)]) == EXPECTED


def test_an_instruction_goes_before_its_input(tmp_path):
    lines = ["instruction,input,output", *(f"{a},{'now' * (i % 2)},{b}" for i, (a, b) in enumerate(ROWS))]
    assert read(tmp_path, "a.csv", lines, None) == [
        (a + "\nnow" * (i % 2), b) for i, (a, b) in enumerate(EXPECTED)
    ]


def test_a_list_of_targets_in_a_cell(tmp_path):
    assert read(tmp_path, "a.csv", ["source,target", *(f'{a},"{[b]}"' for a, b in ROWS)]) == EXPECTED


def test_a_nested_translation_keeps_the_other_columns():
    rows = [{"id": 7, "translation": {"en": a, "de": b}} for a, b in ROWS]
    assert next(iter(read_examples(rows, labelled=True, task="seq2seq"))).cells["id"] == 7
    with pytest.raises(NimbertError, match="row 31: the translation must be an object"):
        read_examples([*rows, {"translation": "a"}], labelled=True, task="seq2seq")


def test_a_language_model_learns_responses_and_is_given_prompts(tmp_path):
    rows = [{"prompt": a, "completion": b} for a, b in ROWS]
    learnt = read_examples(rows, labelled=True, task="lm")
    given = read_examples(rows, labelled=False, remembered=learnt.columns, task="lm")
    assert [(a.text, b.text) for a, b in zip(learnt, given, strict=True)] == [
        (f"{a}\n{b}", a) for a, b in ROWS
    ]
    assert read(tmp_path, "a.txt", map("\t".join, ROWS), "lm") == [("\t".join(row), None) for row in ROWS]
    with pytest.raises(NimbertError, match="several values"):
        list(read_examples([{"messages": [{"role": "user"}] * 2}], labelled=True, task="lm"))
