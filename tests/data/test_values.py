"""Sets of labels and numbers, as people write them in cells."""

import json

import pytest
from reading import lines, read, table

from nimbert.data import annotated, read_examples

SETS = {
    "commas.csv": 'text,tags\nit is late,"a, b"\nit is lost,a\nit is fine,b\nit is here,\n',
    "bars.tsv": "text\tlabels\nit is late\ta|b\nit is lost\ta\nit is fine\tb\nit is here\t\n",
    "pandas.csv": "text,labels\nlate,\"['a', 'b']\"\nlost,['a']\nfine,['b']\nhere,[]\n",
    "lists.jsonl": lines(
        *(
            {"text": f"it is {t}", "labels": list(s)}
            for t, s in [("late", "ab"), ("lost", "a"), ("fine", "b"), ("here", "")]
        )
    ),
    "columns.json": json.dumps({"Satz": list("wxyz"), "labels": [["a", "b"], ["a"], ["b"], []]}),
    "java.csv": 'text,labels\nlate,"[a, b]"\nlost,[a]\nfine,[b]\nhere,\n',
    "postgres.csv": 'text,labels\nlate,"{a,b}"\nlost,{a}\nfine,{b}\nhere,\n',
    "tuples.tsv": "text\tlabels\nlate\t('a', 'b')\nlost\t('a',)\nfine\t('b',)\nhere\t()\n",
    "flags.csv": "id,text,a,b\n0,it is late,1,TRUE\n1,it is lost,1,0\n1,it is fine,0,1.0\n0,it is here,,0\n",
}


@pytest.mark.parametrize("name", SETS)
def test_sets_of_labels(save, name):
    task, examples = read(save(name, SETS[name]))
    assert (task, [labels for _, labels in examples]) == ("multilabel", [("a", "b"), ("a",), ("b",), ()])


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["[bug];[ui]", "[bug]", "[ui]"], ("[bug]", "[ui]")),
        (['{"arts, crafts",music}', "{music}", '{"arts, crafts"}'], ("arts, crafts", "music")),
    ],
)
def test_names_keep_their_own_brackets_and_commas(cells, first):
    task, examples = read([{"text": "so good", "labels": cell} for cell in cells])
    assert (task, examples[0][1]) == ("multilabel", first)


def test_a_number_that_is_not_text_is_never_ambiguous():
    assert (
        read([{"text": "so good", "price": price} for price in (950, 14.125)], "regress")[1][1][1] == 14.125
    )


def test_two_numbered_labels_are_no_decimal(save):
    rows = read_examples(save("a.csv", table(["1,0"])), labelled=True, known_labels="012", task="multilabel")
    assert annotated(rows)[1][0].label == ("1", "0")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["12,50", "1.200", "950"], [12.5, 1200, 950]),
        (["12.50", "1,200", "950"], [12.5, 1200, 950]),
        (["1.200,50", "1.200"], [1200.5, 1200]),
        (["1 200,50", "2\u202f400", "950"], [1200.5, 2400, 950]),
        (["1.200.000", "1.200"], [1_200_000, 1200]),
        (["3.800", "5.000", "2"], [3.8, 5, 2]),
        (["1.022", "0.500", "948"], [1.022, 0.5, 948]),
    ],
)
def test_other_rows_show_what_marks_thousands(save, typed, meant):
    assert [value for _, value in read(save("a.csv", table(typed)), "regress")[1]] == meant


def test_a_label_that_first_occurs_late_is_kept(save):
    path = save("a.csv", "text,a,b,c\n" + "so good,x,,\nso bad,,x,\n" * 600 + "so odd,,,x\n")
    assert read(path)[1][-1][1] == ("c",)


@pytest.mark.parametrize("last", ["Total,10.5", ",10.5", "合计,10.50"])
def test_a_spreadsheets_total_is_no_example(save, said, last):
    rows = "text,score\ngood film,4\nbad film,1.5\nfine film,5\n"
    assert read(save("a.csv", rows + last), "regress") == read(save("b.csv", rows), "regress")
    assert "skipped row 5, which sums up the others" in said.text
    assert len(read(save("c.csv", rows + "Total,3\n"), "regress")[1]) == 4
    assert len(read(save("e.csv", table([1, 5] * 200) + "Total;1,200\n"))[1]) == 400
    assert read(save("d.csv", rows + last)) == read(save("b.csv", rows))
