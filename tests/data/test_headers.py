"""A header that is not at the top must never cost rows."""

import pytest

from nimbert.data import read_examples
from nimbert.errors import NimbertError

ROWS = "my card is lost,card\nwhere is my refund,refund\nthe card broke in two,card\n"


def read(tmp_path, content, *, labelled=True):
    (tmp_path / "rows.csv").write_text(content, encoding="utf-8")
    return [
        (example.text, example.label) for example in read_examples(tmp_path / "rows.csv", labelled=labelled)
    ]


@pytest.mark.parametrize(
    "content", [ROWS + "text,label\n" + ROWS, "1,my card is lost\nid,text\n2,where is my refund\n"]
)
def test_data_above_the_header_is_not_taken_for_titles(tmp_path, content):
    with pytest.raises(NimbertError, match="row 1: this looks like data"):
        read(tmp_path, content, labelled=False)


def test_a_header_may_also_be_a_value(tmp_path):
    assert read(tmp_path, "Message,card\n" + ROWS) == read(tmp_path, "text,label\n" + ROWS)
    assert read(tmp_path, "Complaint,card\n" + ROWS)[0] == ("Complaint", "card")


@pytest.mark.parametrize(
    "content", ["text,card,refund\nmy card is lost,1,0\n", "id,card,text\n1,4711,my card is lost\n"]
)
def test_a_header_may_be_one_of_the_models_labels(save, content):
    found = read_examples(save("a.csv", content), labelled=False, known_labels=["card", "refund"])
    assert [example.text for example in found] == ["my card is lost"]


def test_a_title_as_wide_as_the_table_is_skipped(tmp_path):
    assert read(tmp_path, "Exported,2 May\ntext,label\n" + ROWS) == read(tmp_path, "text,label\n" + ROWS)


@pytest.mark.parametrize("header", ["text,label\n", "text,team\n", '"text","team"\n', ""])
def test_files_joined_end_to_end(tmp_path, header):
    one = "\ufeff" + header + ROWS
    assert read(tmp_path, one + one) == read(tmp_path, one) * 2
