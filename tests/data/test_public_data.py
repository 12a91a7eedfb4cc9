"""The public data sets read to their published record counts."""

import pytest
from support import DATA, needs_data

from nimbert.data import Columns, read_examples, split_dev, tidy_labels
from nimbert.errors import NimbertError

pytestmark = needs_data

LINES = Columns(("text",), label="label")
OBVIOUS = [
    (LINES, {"sst2/stsa.binary.train": 6920, "sst2/stsa.binary.dev": 872, "sst2/stsa.binary.test": 1821}),
    (Columns(("1",), label="2"), {"sst2/train.tsv": 6920, "sst2/dev.tsv": 872, "sst2/test.tsv": 1821}),
    (Columns(("sentence",), label="label"), {"sst2_glue/train.tsv": 67349, "sst2_glue/dev.tsv": 872}),
    (Columns(("sentence",)), {"sst2_glue/test.tsv": 1821}),
    (Columns(("text",), label="category"), {"banking77/train.csv": 10003, "banking77/test.csv": 3080}),
    (LINES, {"trec/TREC.train": 5452, "trec/TREC.test": 500, "bbc_news": 2225}),
    (
        Columns(("1",), label="2"),
        {"goemotions/train.tsv": 43410, "goemotions/dev.tsv": 5426, "goemotions/test.tsv": 5427},
    ),
    (
        Columns(("#1 String",), "#2 String", "Quality"),
        {"mrpc/msr-para-train.tsv": 3576, "mrpc/msr-para-val.tsv": 500, "mrpc/msr-para-test.tsv": 1725},
    ),
    (Columns(("sentence1",), "sentence2", "label"), {"rte/train.tsv": 2490, "rte/dev.tsv": 277}),
    (
        Columns(("sentence_A",), "sentence_B", "entailment_judgment"),
        {"sick/SICK_train.txt": 4500, "sick/SICK_trial.txt": 500, "sick/SICK_test_annotated.txt": 4927},
    ),
    (
        Columns(("text_a",), label="label"),
        {"chnsenticorp/train.tsv": 9600, "chnsenticorp/dev.tsv": 1200, "chnsenticorp/test.tsv": 1200},
    ),
    (Columns(("review",), label="label"), {"waimai_10k/waimai_10k.csv": 11987}),
    (Columns(("1",), "2", "3"), {"afqmc/train.txt": 34334, "afqmc/dev.txt": 4316}),
]
NAMED = [
    (
        Columns(("6",), "7", "5"),
        {"stsb/sts-train.csv": 5749, "stsb/sts-dev.csv": 1500, "stsb/sts-test.csv": 1379},
    ),
    (Columns(("1",), "2"), {"tatoeba_en_zh/cmn.txt": 26388}),
]


def cases(sets):
    return [
        pytest.param(file, columns, count, id=file)
        for columns, files in sets
        for file, count in files.items()
    ]


@pytest.mark.parametrize(("file", "columns", "count"), cases(OBVIOUS))
def test_reads_without_options(file, columns, count):
    examples = read_examples(DATA / file, labelled=columns.label is not None)
    assert examples.columns == columns
    assert sum(1 for _ in examples) == count


@pytest.mark.parametrize(("file", "columns", "count"), cases(NAMED))
def test_reads_with_named_columns(file, columns, count):
    with pytest.raises(NimbertError, match="cannot tell"):
        read_examples(DATA / file, labelled=True)
    assert sum(1 for _ in read_examples(DATA / file, columns, labelled=columns.label is not None)) == count


@pytest.mark.parametrize(
    ("file", "row", "start"),
    [("chnsenticorp/train.tsv", 944, '"此期间'), ("tatoeba_en_zh/cmn.txt", 1833, '"')],
)
def test_quotes_far_down_stay_plain_characters(file, row, start):
    examples = read_examples(DATA / file, Columns(("1", "2")), labelled=False)
    cells = next(example.cells for example in examples if example.row == row)
    assert any(cell.startswith(start) for cell in cells.values())


@pytest.mark.parametrize("file", ["rte/train.tsv", "goemotions/dev.tsv"])
def test_real_quoting_is_undone(file):
    texts = [example.text for example in read_examples(DATA / file, labelled=True)]
    assert sum('""' in text for text in texts) < sum('"' in text for text in texts) / 20


def test_similarity_scores_are_not_classes():
    examples = list(read_examples(DATA / "stsb/sts-dev.csv", Columns(label="5"), labelled=True))
    with pytest.raises(NimbertError, match="scores, not classes"):
        tidy_labels(examples, "stsb")


def test_repeated_reviews_do_not_leak_into_dev():
    examples = list(read_examples(DATA / "chnsenticorp/train.tsv", labelled=True))
    train, dev = split_dev(examples, tidy_labels(examples, "reviews")[1], dev_rows=960, seed=0)
    assert len(dev) == 960
    assert {examples[index].text for index in train}.isdisjoint(examples[index].text for index in dev)
