"""Round trips, and readers that meet arbitrary input."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from nimbert.data import annotated, read_examples, write_rows
from nimbert.data.aligned import REFERENCES, read_aligned
from nimbert.data.corpus import Corpus
from nimbert.data.records import read_records
from nimbert.data.vectors import read_vectors
from nimbert.errors import NimbertError

quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
AWKWARD = st.text("ab é好😀,;|\t\n\"'\\<&", max_size=12)
PIECES = ["text", "label", "a b", "1", "__label__", "好", *',;\t\n\r"[]{}: \0', '"text"', "null", "sep="]
FRAGMENTS = [
    *(
        "a\tB-X\n",
        "b\tI-X\n",
        "c O\n",
        "\n",
        "# id = 1\n",
        "-DOCSTART-",
        "1\t",
        "1-2\t",
        "_\t" * 8,
        "<e1>a</e1>",
    ),
    *(
        '1\t"<e2>b</e2>"',
        '<doc id="1">',
        "</doc>",
        " = a = \n",
        "2 3\n",
        "a 0.5 nan\n",
        "```\n",
        "[[0, 1, 'X']]",
    ),
]
TEXT = st.lists(st.sampled_from(PIECES + FRAGMENTS), max_size=20).map("".join)
KEYS = "text label context question answers answer_start tokens tags entities relations start end translation"
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 0, 2, 1e99, "", "a b", "O", "B-X", "1,5"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=3)
    ),
    max_leaves=6,
)
TASKS = st.sampled_from(
    [None, "multilabel", "regress", "tag", "answer", "relate", "correct", "embed", "seq2seq"]
)


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".parquet"])
@quick
@given(texts=st.lists(AWKWARD, min_size=1, max_size=6))
def test_what_is_written_reads_back(tmp_path, suffix, texts):
    # With a tab on each of its lines, a quoted text cannot be told from rows with stray quotes.
    assume(suffix != ".tsv" or not any("\t" in text and "\n" in text for text in texts))
    path = tmp_path / f"out{suffix}"
    write_rows([{"text": text, "label": "x"} for text in texts], path, overwrite=True)
    assert [example.text for example in read_examples(path, labelled=True)] == texts


@quick
@given(line=st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\ufeff"), min_size=1))
def test_a_short_utf8_line_is_read_exactly(pipe, line):
    assert [example.text for example in read_examples(pipe(f"a{line}"), labelled=False)] == [f"a{line}"]


@pytest.mark.parametrize("name", ["t.csv", "t.txt", "t.json", "t.jsonl"])
@quick
@given(
    content=st.lists(st.sampled_from(PIECES), max_size=25).map("".join) | st.binary(max_size=40),
    labelled=st.booleans(),
    pairs=st.sampled_from([None, True, False]),
)
def test_any_file_is_read_in_order_or_refused(save, name, content, labelled, pairs):
    with suppress(NimbertError):
        rows = [example.row for example in read_examples(save(name, content), labelled=labelled, pairs=pairs)]
        assert rows == sorted(set(rows))


@settings(quick, max_examples=150)
@given(
    rows=st.lists(st.fixed_dictionaries({}, optional=dict.fromkeys(KEYS.split(), VALUES)), max_size=2),
    text=TEXT,
    task=TASKS,
)
def test_any_annotations_give_examples_or_are_refused(save, rows, text, task):
    for source in (rows, save("t.txt", text)):
        with suppress(NimbertError):
            found, examples = annotated(read_examples(source, labelled=True, task=task))
            assert task in (None, found)
            assert all(isinstance(example.text, str) for example in examples)


@settings(quick, max_examples=100)
@given(content=TEXT | st.binary(max_size=40))
def test_the_other_readers_read_any_file_or_refuse_it(save, content):
    path = save("t.txt", content)
    with suppress(NimbertError):
        assert all(document.strip() for document in Corpus([path]).documents())
    with suppress(NimbertError):
        assert all(isinstance(text, str) for row in read_aligned(path, (), REFERENCES)[1] for text in row)
    with suppress(NimbertError):
        assert len({len(vector) for vector in read_vectors(path, {"a", "b"}).values()}) <= 1
    with suppress(NimbertError):
        assert not list(read_records(path, (), 10))
