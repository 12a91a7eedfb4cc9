"""Round trips, and readers that meet arbitrary input."""

from contextlib import suppress

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from nimbert.data import read_examples, write_rows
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
