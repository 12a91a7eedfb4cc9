"""Writing results."""

import csv
import io
import os
from datetime import UTC, date, datetime

import numpy as np
import openpyxl
import pytest

from nimbert import atomic
from nimbert.data import read_examples, write_rows
from nimbert.errors import NimbertError

SUFFIXES = [".jsonl", ".json", ".csv", ".tsv", ".xlsx", ".parquet"]
RISKY = [
    "=1+1",
    "+cmd",
    "-x",
    "@SUM(A1)",
    "\t=1",
    "{=A1}",
    "https://example.com",
    "<r>a & b</r>",
    "-1",
    "007",
]


def read(path):
    return [example.cells for example in read_examples(path, labelled=False)]


def untouchable():
    yield pytest.fail("a row was asked for")


def test_standard_output_is_strict_utf8_json(monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "ascii", newline="\n")
    monkeypatch.setattr("sys.stdout", stdout)
    row = {
        "text": "好",
        "gap": float("nan"),
        "day": date(2024, 3, 1),
        "raw": b"\xff",
        "p": {"a": np.float32(0.5)},
    }
    assert write_rows([row], None) == 1
    expected = '{"text": "好", "gap": null, "day": "2024-03-01", "raw": "/w==", "p": {"a": 0.5}}\n'
    assert stdout.buffer.getvalue().decode() == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_column_that_first_appears_in_the_last_row_is_kept(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    assert write_rows([{"text": "a"}] * 5000 + [{"text": "b", "late": "yes"}], path) == 5001
    assert read(path)[-1] == {"text": "b", "late": "yes"}


@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_typed_formats_keep_types_and_give_each_score_a_column(tmp_path, suffix):
    kept = {"text": "a", "n": 3, "ok": True, "at": datetime(2024, 3, 1, 9, 30)}
    changed = {"scores": {"x": 0.25}, "id": 2**70, "tags": ["好"], "utc": datetime(2024, 3, 1, tzinfo=UTC)}
    write_rows([kept | changed], tmp_path / f"out{suffix}")
    flat = {"scores.x": 0.25, "id": str(2**70), "tags": '["好"]', "utc": "2024-03-01T00:00:00+00:00"}
    assert read(tmp_path / f"out{suffix}") == [kept | flat]


def test_a_parquet_column_of_mixed_types_becomes_text(tmp_path):
    write_rows([{"text": "a", "id": id_} for id_ in (1, "x", None)], tmp_path / "out.parquet")
    assert [cells["id"] for cells in read(tmp_path / "out.parquet")] == ["1", "x", None]


def test_text_stays_text_in_xlsx(tmp_path):
    write_rows([{"text": text} for text in RISKY], tmp_path / "out.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type, cell.hyperlink) for cell in cells] == [
        (text, "s", None) for text in RISKY
    ]


def test_csv_is_safe_and_legible_in_excel(tmp_path):
    write_rows([{"=文本": text} for text in RISKY], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["\ufeff'=文本", *("'" + text for text in RISKY[:5]), *RISKY[5:]]


def test_xlsx_limits_are_errors(tmp_path, monkeypatch):
    with pytest.raises(NimbertError, match="'text' in row 2 is over"):
        write_rows([{"text": "a"}, {"text": "a" * 32_768}], tmp_path / "out.xlsx")
    monkeypatch.setattr("nimbert.data.output.XLSX_ROWS", 3)
    with pytest.raises(NimbertError, match="at most 3 rows"):
        write_rows([{"text": "a"}] * 3, tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


def test_the_destination_is_checked_before_any_work(save, tmp_path, monkeypatch):
    with pytest.raises(NimbertError, match=r"\.jsonl"):
        write_rows(untouchable(), tmp_path / "out.doc")
    with pytest.raises(NimbertError, match="already exists"):
        write_rows(untouchable(), save("out.csv", "old"))
    monkeypatch.setattr("nimbert.errors.find_spec", lambda module: None)
    with pytest.raises(NimbertError, match="'parquet' extra"):
        write_rows(untouchable(), tmp_path / "out.parquet")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_leaves_the_old_file(save, tmp_path, suffix):
    def rows():
        yield {"text": "a"}
        raise KeyboardInterrupt

    path = save(f"out{suffix}", "old")
    with pytest.raises(KeyboardInterrupt):
        write_rows(rows(), path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_rows_still_give_a_file(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    assert write_rows([], path) == 0
    with pytest.raises(NimbertError, match="has no rows"):
        read(path)


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "out.jsonl")
    with pytest.raises(NimbertError, match="is not a file"):
        atomic.check_destination(path, overwrite=True)
