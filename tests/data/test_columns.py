"""Which column plays which part."""

import pytest

from nimbert.data import Columns, read_examples
from nimbert.errors import NimbertError

IDS = [str(number) for number in range(101, 131)]
PROSE = [f"the parcel with the number {number} came late again" for number in IDS]
MORE = [f"please tell me when order {number} will be sent" for number in IDS]
CHINESE = [f"我的第{number}号订单一直没有送到" for number in IDS]
NAMES = [f"Kim {chr(65 + index % 26)}ee{'n' * (index // 26)}" for index in range(30)]
CLASSES = ["card", "fee", "other"] * 10
CODES = ["0", "1", "2"] * 10


def chosen(table, asked=None, **options):
    return read_examples(table, asked or Columns(), **{"labelled": True} | options).columns


def unnamed(*columns):
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (
            {"id": IDS, "Review": PROSE, "reply": MORE, "Sentiment": CLASSES},
            Columns(("Review",), label="Sentiment"),
        ),
        ({"编号": IDS, "内容": CHINESE, "类别": CLASSES, "地区": CODES}, Columns(("内容",), label="类别")),
        ({"who": NAMES, "said": PROSE, "queue": CLASSES}, Columns(("said",), label="queue")),
        (
            {"text_id": IDS, "ticketText": PROSE, "note": MORE, "y": CODES},
            Columns(("ticketText",), label="y"),
        ),
        ({"text": PROSE, "label": CODES, "label_text": CLASSES}, Columns(("text",), label="label")),
        ({"subject": MORE, "body": PROSE, "team": CLASSES}, Columns(("subject", "body"), label="team")),
        (
            {"hypothesis": MORE, "premise": PROSE, "label": CODES},
            Columns(("premise",), "hypothesis", "label"),
        ),
        (unnamed(CODES, CHINESE, IDS), Columns(("2",), label="1")),
        (unnamed(PROSE, MORE, CLASSES), Columns(("1",), "2", "3")),
        (unnamed(PROSE, ["card not working", "fee too high"] * 15), Columns(("1",), label="2")),
        ([("good", "pos"), ("bad", "neg")], Columns(("1",), label="2")),
    ],
)
def test_the_obvious_choice(table, expected):
    assert chosen(table) == expected


def test_the_choice_is_said_in_one_line(said):
    chosen({"body": PROSE, "queue": CLASSES})
    assert said.messages == ["the data: text from 'body', label from 'queue'"]


@pytest.mark.parametrize(
    ("table", "option"),
    [
        ({"asked": PROSE, "replied": MORE, "label": CODES}, "--text"),
        ({"text": PROSE, "queue": CLASSES, "priority": CODES}, "--label"),
        ({"index": IDS, "text": PROSE}, "--label"),
    ],
)
def test_no_obvious_choice_lists_the_columns(table, option):
    with pytest.raises(NimbertError, match=option) as caught:
        chosen(table)
    assert all(f"{name!r} ('{values[0][:20]}" in str(caught.value) for name, values in table.items())


def test_columns_are_asked_for_by_header_or_number():
    table = {"Subject": ["Late", ""], "Body": PROSE[:2], "Queue": CLASSES[:2], "User": [7, None]}
    examples = read_examples(table, Columns((" subject", "2"), label="QUEUE", group="4"), labelled=True)
    assert examples.columns == Columns(("Subject", "Body"), label="Queue", group="User")
    assert [(each.text, each.group) for each in examples] == [(f"Late\n{PROSE[0]}", "7"), (PROSE[1], None)]


@pytest.mark.parametrize("name", ["txet", "0", "3"])
def test_a_wrong_column_is_an_error(name):
    with pytest.raises(NimbertError, match=rf"no column '{name}'.*1 'text'.*2 'label'"):
        chosen({"text": PROSE, "label": CODES}, Columns((name,)))


def test_remembered_columns_win_where_they_exist():
    remembered = Columns(("reply",), label="queue")
    table = {"text": PROSE, "Reply": MORE, "label": CODES, "queue": CLASSES}
    assert chosen(table, remembered=remembered) == Columns(("Reply",), label="queue")
    assert chosen({"text": PROSE, "label": CODES}, remembered=remembered) == Columns(("text",), label="label")


def test_a_remembered_number_is_not_trusted_in_another_layout():
    options = {
        "remembered": Columns(("1",), label="2"),
        "known_labels": ["card", "fee", "other"],
        "pairs": False,
    }
    assert chosen(unnamed(IDS, CODES, PROSE, CLASSES), **options) == Columns(("3",), label="4")
    assert chosen({"id": IDS, "said": PROSE}, labelled=False, **options) == Columns(("said",))
    assert chosen(unnamed(PROSE, CLASSES, MORE), **options) == Columns(("1",), label="2")


def test_known_labels_find_their_column():
    table = {"text": PROSE, "label": CODES, "label_text": CLASSES}
    assert chosen(table, known_labels=["card", "fee", "other"]).label == "label_text"


def test_pairs_follow_the_model():
    assert chosen([("hi", "hello")], labelled=False, pairs=True) == Columns(("1",), "2")
    assert chosen({"a": PROSE, "b": MORE}, Columns(("b",)), labelled=False, pairs=True) == Columns(
        ("b",), "a"
    )
    with pytest.raises(NimbertError, match="takes pairs"):
        chosen(PROSE, labelled=False, pairs=True)
    with pytest.raises(NimbertError, match="takes single texts"):
        chosen({"a": PROSE, "b": MORE}, Columns(("a",), "b"), labelled=False, pairs=False)
