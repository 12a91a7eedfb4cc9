"""Bad input gets one line that names the file and the cause."""

import gzip

import openpyxl
import pytest

from nimbert.data import read_examples
from nimbert.data.files import MAX_LINE
from nimbert.errors import NimbertError

BAD = {
    "empty.csv": ("", "has no rows"),
    "empty.json": ("\n", "has no rows"),
    "header.csv": ("text,label\n", "has no rows"),
    "no-label.csv": ("text,label\nfine,a\nlate,\n", "row 3: the label is missing"),
    "bare-comma.csv": ("text,label\nfine,a\nlate, again,b\n", "row 3: 3 cells where 2"),
    "open-quote.csv": ('text,label\n"a, b",a\n"late,b\nfine,a\n', "row 3: a quoted text is not closed"),
    "prose.txt": ("The card is late\nWhere is it now\nThe fee is wrong\n", "has no labels"),
    "two-labels.txt": ("__label__a fine\n__label__a __label__b late\n", "row 2: several labels"),
    "two-labels.jsonl": ('{"text": "x", "label": ["a", "b"]}\n', "row 1: 'label' holds several"),
    "cut.jsonl": ('{"text": "x", "label": "a"}\n{"text": "y\n', "row 2: not valid JSON"),
    "mixed.json": ('[{"text": "x", "label": "a"}, 3]', "row 2: '3' is not of the same kind"),
    "uneven.json": ('{"text": ["x", "y"], "label": ["a"]}', "differ in length"),
    "splits.json": ('{"train": [{"text": "x"}], "test": [{"text": "y"}]}', "several tables"),
    "wide.csv": ("a," * 20_000, "20,001 columns"),
    "deep.json": ("[" * 200_000, "nested too deeply"),
    "damaged.csv": ("text,label\n很好,a\n很好".encode()[:-1], "row 3: not utf-8"),
    "picture.csv": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "no text file"),
    "cut.csv.gz": (gzip.compress(b"text,label\n" * 99)[:-9], "damaged gzip"),
    "cut.xlsx": (b"PK\x03\x04 and no more", "cannot be read as a spreadsheet"),
    "cut.parquet": (b"PAR1\x15 and no more", "damaged Parquet"),
}


def refusal(source):
    with pytest.raises(NimbertError) as caught:
        list(read_examples(source, labelled=True))
    message = str(caught.value)
    assert "\n" not in message
    assert str(source) in message
    return message


@pytest.mark.parametrize("name", BAD)
def test_the_cause_is_named(save, name):
    content, cause = BAD[name]
    assert cause in refusal(save(name, content))


def test_a_missing_file(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.csv")


def test_an_endless_line(save):
    assert "row 2: the line is over" in refusal(save("t.csv", b"text,label\n" + b"word " * (MAX_LINE // 4)))


def test_a_gzip_bomb(save):
    assert "unpacks to more than" in refusal(save("t.gz", gzip.compress(b"a" * (1 << 22)) * 1000))


def test_a_sheet_with_a_cell_in_the_far_corner(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "text"
    book.save(tmp_path / "t.xlsx")
    assert "reaches to XFD1048576" in refusal(tmp_path / "t.xlsx")


def test_splits_are_not_mistaken_for_classes(save, tmp_path):
    save("train/good/1.txt", "fine")
    assert "a folder inside one" in refusal(tmp_path)
