"""Every way of saving a table gives the same rows."""

import csv
import gzip
import io
import json
import subprocess
import sys
import tracemalloc

import openpyxl
import pytest

from nimbert.data import Columns, read_examples
from nimbert.errors import NimbertError

ROWS = [
    ("My card hasn't come, what now?", "card"),
    ("The café charged me twice", "charge"),
    ('It says "declined" every time', "card"),
    ("Why was I charged £5 for a crêpe?", "charge"),
]
RECORDS = [{"text": text, "label": label} for text, label in ROWS]
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
TEXTS = COLUMNS["text"]


def separated(rows=ROWS, header=("text", "label"), **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def labelled(source, **options):
    return [(example.text, example.label) for example in read_examples(source, labelled=True, **options)]


def texts(source, **options):
    return [example.text for example in read_examples(source, labelled=False, **options)]


FILES = {
    "plain.csv": separated(),
    "semicolons.csv": separated(delimiter=";"),
    "tabs.csv": separated(delimiter="\t"),
    "bars.txt": separated(delimiter="|"),
    "all-quoted.csv": separated(quoting=csv.QUOTE_ALL),
    "backslashes.csv": separated(quoting=csv.QUOTE_ALL, doublequote=False, escapechar="\\"),
    "spaced.csv": "label, text\n" + "".join(f"{label}, {separated([[text]], None)}" for text, label in ROWS),
    "crlf.csv": separated(lineterminator="\r\n"),
    "crcrlf.csv": separated(lineterminator="\r\r\n"),
    "cr.csv": separated(lineterminator="\r"),
    "trailing-separator.csv": separated(lineterminator="\0\n").replace("\0", ","),
    "empty-rows.csv": "\n" + separated(lineterminator="\0\n").replace("\0", "\n\n,"),
    "titles.csv": "Tickets, March\nExported by:,Kim\n\n" + separated(),
    "sep-line.csv": "sep=;\n" + separated(delimiter=";"),
    "headerless.csv": separated(header=None),
    "headerless.tsv": "".join(f"{label}\t{text}\n" for text, label in ROWS),
    "foreign-header.csv": separated(header=("Anliegen", "Abteilung"), delimiter=";"),
    "shouted-header.CSV": separated(header=(" TEXT ", "Label")),
    "bom.csv": separated().encode("utf-8-sig"),
    "utf-16.txt": separated(delimiter="\t").encode("utf-16"),
    "windows.csv": separated().encode("cp1252"),
    "packed.csv.gz": gzip.compress(separated().encode()),
    "list.json": json.dumps(RECORDS, indent=2),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(values)) for name, values in COLUMNS.items()}),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "lines.json": "\r\n".join(map(json.dumps, RECORDS)),
    "list.jsonl": json.dumps(RECORDS),
    "label-first.train": "".join(f"{label} {text}\n" for text, label in ROWS),
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
    "book.xlsx": workbook(Notes=[["Ask Kim"]], Data=[["Tickets"], [], ["text", "label"], *ROWS]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_rows(save, name):
    assert labelled(save(name, FILES[name])) == ROWS


@pytest.mark.parametrize("encoding", ["gbk", "gb18030", "big5", "utf-8", "utf-16"])
def test_chinese_encodings(save, encoding):
    rows = [
        ("我的卡一直没有送到，可以查一下" if encoding != "big5" else "我的卡一直沒有送到，可以查一下", "卡片")
    ]
    rows += [("今天的服务很好" if encoding != "big5" else "今天的服務很好", "其他")]
    assert labelled(save("t.csv", separated(rows * 2, ("文本", "label")).encode(encoding))) == rows * 2


def test_an_accent_far_down_decides_the_encoding(save, said):
    content = "a plain line of text\n" * 30_000 + "The café was naïve about its crêpes\n"
    assert texts(save("t.txt", content.encode("cp1252")))[-1] == "The café was naïve about its crêpes"
    assert "as in 'é was naïve" in said.text


@pytest.mark.parametrize(
    "content", ["who,said\nKim,it is late\nAl,it is lost\n", "user_words\nit is late\nit is lost\n"]
)
def test_an_unfamiliar_header_over_sentences_is_found_and_said(save, said, content):
    assert texts(save("t.csv", content)) == ["it is late", "it is lost"]
    assert "took row 1 as the header" in said.text


def test_python_objects():
    import datasets
    import pandas

    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["charge", "card"])
    )
    frame = pandas.DataFrame(RECORDS)
    sources = [RECORDS, iter(RECORDS), COLUMNS, ROWS, frame, pandas.DataFrame(ROWS)]
    for source in [*sources, datasets.Dataset.from_dict(COLUMNS, features)]:
        assert labelled(source) == ROWS
    assert texts(frame["text"]) == TEXTS
    assert texts(pandas.DataFrame({"text": ["a", None, pandas.NA]})) == ["a", "", ""]


def test_a_list_of_strings_is_taken_as_it_is(said):
    given = ["text", "", "a,b", "0 one", ""]
    assert texts(given) == given
    assert texts([]) == []
    assert said.messages == ["the data: 2 rows with an empty text, first row 2"]


def test_a_folder_per_class(save, tmp_path):
    for number, (text, label) in enumerate(ROWS):
        save(f"{label}/{number}.txt", text + "\n")
    save("README", "About these files")
    save("card/.DS_Store", b"\0\xff")
    assert sorted(labelled(tmp_path)) == sorted(ROWS)
    assert sorted(texts(tmp_path, known_labels=["card", "charge"])) == sorted(TEXTS)
    assert sorted(texts(tmp_path, task="embed")) == sorted([*TEXTS, "About these files"])


def test_sheets_are_chosen_by_name_or_number(save):
    path = save("b.xlsx", workbook(Train=[["text", "label"], *ROWS], Test=[["text", "label"], ["late", 1.0]]))
    assert labelled(path, sheet="test") == labelled(path, sheet="3") == [("late", "1")]
    with pytest.raises(NimbertError, match=r"'Train', 'Test' with --sheet"):
        labelled(path)


@pytest.mark.parametrize(
    "lines",
    [
        ["hello, my card still hasn't come"],
        ["Question, how do I pay?", "Hello, is anyone there?", "Well, goodbye"],
        ["text", "me later"],
        ["review,comment"],
        ["Dear all", "", "it costs 1,000", "or 2,000", "or 3,000"],
        ["", "second line"],
        ["[NAME] was right", "{braces} too"],
        ['"Quoted" at the start', '"and never closed'],
        ["1 card is missing", "0 came"],
        ["a\ttab"],
        ["é"],
        ["好"],
        ["~{ab~} +AGE- \x1b[0m"],
    ],
)
def test_prose_is_one_text_per_line(save, pipe, said, lines):
    content = "\n".join(lines) + "\n"
    assert texts(pipe(content), known_labels=["0", "1"]) == texts(save("t.txt", content)) == lines
    assert all("an empty text" in message for message in said.messages)


@pytest.mark.parametrize("name", ["plain.csv", "tabs.csv", "headerless.tsv", "list.json", "lines.jsonl"])
def test_a_piped_table_is_a_table(pipe, name):
    assert texts(pipe(FILES[name])) == TEXTS


def test_labels_in_front_are_not_shown_to_the_model(save):
    path = save("t.test", FILES["label-first.train"] * 3)
    assert texts(path, known_labels=["card", "charge"]) == TEXTS * 3


@pytest.mark.parametrize("header", ["text\n", ""])
def test_a_one_column_csv_keeps_its_commas_and_blank_rows(save, header):
    path = save("t.csv", header + 'hello, there\n\n"one, two"\nbye\n\n')
    assert texts(path) == ["hello, there", "", "one, two", "bye"]


def test_a_comma_in_every_text_does_not_hide_the_semicolon(save):
    rows = [(f"help please, number {i} was late", ["gut", "schlecht"][i % 2]) for i in range(40)]
    path = save("t.csv", separated(rows, None, delimiter=";"))
    assert labelled(path) == rows
    assert texts(path) == [text for text, _ in rows]


def test_a_semicolon_in_every_label_does_not_hide_the_comma(save):
    rows = [(f"number {i} was late", ["joy;love", "anger;fear"][i % 2]) for i in range(40)]
    assert labelled(save("t.csv", "".join(f"{text}, {label}\n" for text, label in rows))) == rows


def test_thousands_of_empty_columns_are_no_columns(save):
    path = save("t.csv", separated().replace("\n", "," * 16_000 + "\n"))
    assert [example.cells for example in read_examples(path, labelled=True)] == RECORDS


def test_rows_keep_their_cells_and_line_numbers(save):
    path = save("t.csv", 'id,text,id,\n1,"two\nlines",a,x\n\n2,,b\n3,last,c,z\n')
    assert [
        (example.row, example.text, example.cells) for example in read_examples(path, labelled=False)
    ] == [
        (2, "two\nlines", {"id": "1", "text": "two\nlines", "id_2": "a", "4": "x"}),
        (5, "", {"id": "2", "text": "", "id_2": "b", "4": ""}),
        (6, "last", {"id": "3", "text": "last", "id_2": "c", "4": "z"}),
    ]


def test_stray_quotes_that_pair_up_do_not_merge_rows(save):
    assert texts(save("t.tsv", 'label\ttext\n1\t"so good\n0\ta screen of 13"\n')) == [
        '"so good',
        'a screen of 13"',
    ]


@pytest.mark.parametrize("label", ["question", "NaN"])
def test_a_first_row_of_data_is_not_a_header(save, label):
    rows = [("why is it so late", label), ("it came today", "1"), ("all is well now", "0")]
    rows += [("what is the fee", label)] if label == "question" else []
    assert labelled(save("t.csv", separated(rows, None))) == rows


def test_empty_texts_are_counted(save, said):
    assert len(labelled(save("t.csv", "text,label\nfine,a\n,b\n ,b\n"))) == 3
    assert "2 rows with an empty text, first row 3" in said.text


def test_half_an_emoji_is_replaced(save):
    assert texts(save("t.jsonl", r'{"text": "\ud83d\ude00 cut \ud83d"}')) == ["😀 cut \ufffd"]


@pytest.mark.parametrize(
    ("name", "line"), [("t.csv", "7,{},a\n"), ("t.jsonl", '{{"text": "{}"}}\n'), ("t.txt", "{}\n")]
)
def test_memory_does_not_grow_with_the_file(save, name, line):
    def peak(rows):
        examples = read_examples(save(name, line.format("a few plain words " * 20) * rows), labelled=False)
        tracemalloc.start()
        assert sum(1 for _ in examples) == rows
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(20_000) < peak(2_000) + 200_000


def test_columns_may_be_named_for_a_piped_table_without_a_header(pipe):
    examples = read_examples(pipe("7,late\n8,lost\n"), Columns(("2",)), labelled=False)
    assert [example.text for example in examples] == ["late", "lost"]


def test_importing_loads_no_heavy_library():
    heavy = "chardet clevercsv python_calamine xlsxwriter pyarrow pandas datasets torch sklearn numpy"
    script = f"import sys, nimbert.data; print(sorted(sys.modules.keys() & {heavy!r}.split()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
