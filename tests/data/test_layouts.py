"""Each task's files, as people and their tools write them, give the same examples."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from reading import lines, read, table
from support import DATA, needs_data

from nimbert import NimbertError
from nimbert.data import Columns, read_examples


def conll(tags, gap=" "):
    first, second = (
        zip(s.split(), t.split(), strict=True) for s, t in zip(TEXTS, tags.split("/"), strict=True)
    )
    return "\n".join("".join(f"{word}{gap}{tag}\n" for word, tag in sentence) for sentence in (first, second))


TEXTS = ["Ann Lee saw Rome", "# fine"]
SPANS = [(0, 7, "PER"), (12, 16, "LOC")]
BIO = "B-PER I-PER O B-LOC/O O"


def tool(key, span):
    return lines({"text": TEXTS[0], key: [span(*one) for one in SPANS]}, {"text": TEXTS[1], key: []})


def studio(text, spans):
    results = [
        {"value": {"start": a, "end": b, "text": text[a:b], "labels": [label]}} for a, b, label in spans
    ]
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": results}]}


TAGGED = {
    "bio.conll": conll(BIO),
    "io.txt": "-DOCSTART- O\n\n" + conll("I-PER I-PER O I-LOC/O O"),
    "bioes.tsv": conll("B-PER E-PER O S-LOC/O O", "\t").replace("\n\n", "\n\t\n").replace("\n", "\r\n"),
    "bmes.txt": "token tag\n" + conll("b_PER e_PER o s_LOC/o o"),
    "titled.txt": "My first tagged data\n# a plain comment\nToken\tNER tag\n"
    + conll(BIO.replace(" O", " 0"), "\t"),
    "rows.csv": "word,tag\n" + conll(BIO, ","),
    "crcrlf.csv": ("word,tag\n" + conll(BIO, ",")).replace("\n", "\r\r\n"),
    "kaggle.csv": "Sentence #,Word,POS,Tag\n"
    "1,Ann,N,B-PER\n,Lee,N,I-PER\n,saw,V,O\n,Rome,N,B-LOC\n2,#,X,O\n,fine,A,O\n",
    "numpy.csv": "tokens,ner_tags\n"
    "['Ann' 'Lee' 'saw' 'Rome'],['B-PER' 'I-PER' 'O' 'B-LOC']\n['#' 'fine'],['O' 'O']\n",
    "columns.txt": conll(BIO, " NN B-NP "),
    "ours.jsonl": tool("entities", lambda a, b, c: {"start": a, "end": b, "text": TEXTS[0][a:b], "label": c}),
    "doccano.jsonl": tool("label", lambda *span: span),
    "doccano-relations.jsonl": tool(
        "entities", lambda a, b, c: {"start_offset": a, "end_offset": b, "label": c}
    ),
    "studio.json": json.dumps([studio(TEXTS[0], SPANS), studio(TEXTS[1], [])]),
    "pandas.csv": f'text,spans\n{TEXTS[0]},"{SPANS}"\n{TEXTS[1]},[]\n',
    "tokens.jsonl": lines(
        *({"tokens": s.split(), "ner_tags": t.split()} for s, t in zip(TEXTS, BIO.split("/"), strict=True))
    ),
}


@pytest.mark.parametrize("name", TAGGED)
def test_entities(save, name):
    assert read(save(name, TAGGED[name])) == ("tag", [(TEXTS[0], tuple(SPANS)), (TEXTS[1], ())])


def test_chinese_characters_are_joined_without_spaces(save):
    path = save("a.bmes", "高 B-NAME\n勇 E-NAME\n1 O\n9 O\n\n好 O\n")
    assert read(path)[1][0] == ("高勇19", ((0, 2, "NAME"),))


def test_tags_may_come_first(save):
    assert read(save("a.txt", "O Hi\nB-PER Ann\n"), label="1")[1] == [("Hi Ann", ((3, 6, "PER"),))]


def test_conllu_gives_parts_of_speech(save):
    rows = [
        ("1-2", "don't", "_", "_"),
        ("1", "do", "AUX", "VB"),
        ("2", "n't", "PART", "RB"),
        ("3", ".", "PUNCT", "."),
    ]
    body = "".join(f"{n}\t{w}\t_\t{upos}\t{xpos}\t_\t0\tdep\t_\tSpaceAfter=No\n" for n, w, upos, xpos in rows)
    path = save("a.conllu", f"# sent_id = 1\n# text = don't.\n{body}\n")
    assert read(path) == ("tag", [("do n't.", ((0, 2, "AUX"), (3, 6, "PART"), (6, 7, "PUNCT")))])
    assert [label for *_, label in read(path, label="XPOS")[1][0][1]] == ["VB", "RB", "."]


def test_plain_tags_are_one_for_each_word_and_single_words_stay_classes(save):
    assert read(save("pos.txt", "big ADJ\nred ADJ\n. PUNCT\n\n" * 4))[1][0][1] == (
        (0, 3, "ADJ"),
        (4, 7, "ADJ"),
        (8, 9, "PUNCT"),
    )
    assert read(save("names.tsv", "Ann\tf\nBob\tm\nCy\tm\n\n" * 4), text=("1",))[0] == "classify"


def test_a_table_of_words_may_have_plain_tags(save):
    expected = ("tag", [("big dogs", ((0, 3, "ADJ"), (4, 8, "NOUN")))] * 3)
    numbered = "".join(f"{i},big,ADJ\n{i},dogs,NOUN\n" for i in range(3))
    assert read(save("a.csv", "sentence,word,tag\n" + numbered)) == expected
    assert read(save("b.csv", "word,tag\n" + "big,ADJ\ndogs,NOUN\n\n" * 3), "tag") == expected
    senses = "the bank is shut,bank,money\nthe bank is shut,shut,state\n" * 3
    assert read(save("c.csv", "sentence,word,label\n" + senses))[0] == "classify"
    counts = "".join(f"word{i},{i % 5},{'ab'[i % 2]}\n" for i in range(40))
    assert read(save("d.csv", "word,sent,label\n" + counts), text=("word",))[0] == "classify"


def test_a_lone_text_with_its_entities_is_one_row(pipe):
    assert read(pipe(TAGGED["ours.jsonl"].splitlines()[0])) == ("tag", [(TEXTS[0], tuple(SPANS))])


def test_what_is_wrong_with_spans_is_mended_and_reported(save, said):
    shifted = {"start": 3, "end": 7, "text": "Rome", "label": "LOC"}  # counted in UTF-16, as browsers do
    rows = [
        {"text": "😀 Rome", "spans": [shifted]},
        {"text": "New York", "spans": [[4, 8, "A"], [0, 8, "B"]]},
    ]
    rows += [{"text": "not yet"}, {"text": "nothing", "spans": []}]
    assert [spans for _, spans in read(save("a.jsonl", lines(*rows)))[1]] == [
        ((2, 6, "LOC"),),
        ((0, 8, "B"),),
        (),
    ]
    for row, what in enumerate(["moved to it", "the longer is kept", "left out", "no entities"], 1):
        assert f"{what}, first row {row}" in said.text


CONTEXT = "Rome, or Rome"
QAS = [
    {"question": "Where?", "answers": [{"text": "Rome", "answer_start": 8}]},
    {"question": "Who?", "answers": [], "is_impossible": True},
]
QUESTIONS = {
    "squad.json": json.dumps({"version": "2", "data": [{"paragraphs": [{"context": CONTEXT, "qas": QAS}]}]}),
    "hub.jsonl": lines(
        {"context": CONTEXT, "question": "Where?", "answers": {"text": ["Rome"], "answer_start": [9]}},
        {"context": CONTEXT, "question": "Who?", "answers": {"text": [], "answer_start": []}},
    ),
    "numpy.tsv": "question\tcontext\tanswers\n"
    f"Where?\t{CONTEXT}\t{{'text': array(['Rome'], dtype=object), 'answer_start': array([9])}}\n"
    f"Who?\t{CONTEXT}\t{{'text': array([], dtype=object), 'answer_start': array([], dtype=int32)}}\n",
    "table.csv": f"Question;Context;Answer;answer_start\nWhere?;{CONTEXT};Rome;9\nWho?;{CONTEXT};;\n",
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_questions(save, said, name):
    expected = [(("Where?", CONTEXT), ((9, 13, "Rome"),)), (("Who?", CONTEXT), ())]
    assert read(save(name, QUESTIONS[name])) == ("answer", expected)
    assert ("moved to it, first row 1" in said.text) == (name == "squad.json")


MARKED = "<e2>Fire</e2> makes <e1>smoke</e1>"
PLAIN = "Fire makes smoke"
RELATIONS = {
    "marks.csv": f"text,label\n{MARKED},cause\n",
    "semeval.txt": f'1\t"{MARKED}"\r\ncause\r\nComment:\r\n\r\n',
    "names.csv": f"text,head,tail,relation\n{PLAIN},smoke,Fire,cause\n",
    "opennre.jsonl": lines(
        {"text": PLAIN, "h": {"pos": [11, 16]}, "t": {"pos": [0, 4]}, "relation": "cause"}
    ),
    "spans.jsonl": lines({"text": PLAIN, "entities": [[11, 16], [0, 4]], "relation": "cause"}),
    "doccano.jsonl": lines(
        {
            "text": PLAIN,
            "entities": [
                {"id": 7, "start_offset": 0, "end_offset": 4},
                {"id": 8, "start_offset": 11, "end_offset": 16},
            ],
            "relations": [{"from_id": 8, "to_id": 7, "type": "cause"}],
        }
    ),
}


@pytest.mark.parametrize("name", RELATIONS)
def test_relations(save, name):
    task = "relate" if name == "doccano.jsonl" else None
    assert read(save(name, RELATIONS[name]), task) == ("relate", [(MARKED, "cause")])


@pytest.mark.parametrize(
    ("content", "task"),
    [
        (table([i / 7 for i in range(30)]), "regress"),
        (table([f"{i},25" for i in range(30)]), "regress"),
        (table(range(1000, 1030)), "regress"),
        (table([1, 2, 3, 4, 5] * 6), "classify"),
        (table(["3", "3,5", "5"] * 6), "classify"),
        (table(["Food, drink", "Cars, bikes", "Other"] * 6), "classify"),
        (table([i // 2 for i in range(60)]), "classify"),
        (table([f"{i},498,000" for i in range(1, 30)]), "regress"),
        (table([f"{i}.498,50" for i in range(1, 30)]), "regress"),
        (table(["(0, 10]", "(10, 20]", "(20, 30]"] * 6), "classify"),
        (table(["a|b", "c|d", "a", "c"]), "multilabel"),
        ("review,Mood Label,verified,new\n" + "so good,up,1,0\nso bad,down,0,1\n" * 4, "classify"),
        (
            "question,passage,answer\n"
            + "".join(f"Is {i}?,Not {i} eyes,{x}\n" for i, x in enumerate(["yes", "no"] * 3)),
            "classify",
        ),
        ("text\tlabel\n很好\tL-1\n不好\tL-2\n", "classify"),
        ("wrong,right\n我再这里,我在这里\n好,好\n", "correct"),
        ("我再这里\t我在这里\n对不气\t对不起\n", "correct"),
        ("anchor,positive\nmy cat sat,a cat sits\nhe ran off,he runs\n", "embed"),
        ("question,context,answer,label\nWhy?,It is so,so,easy\nHow?,Like this,this,hard\n", "classify"),
    ],
)
def test_the_task_is_inferred(save, content, task):
    assert read(save("a.csv", content), text=("question",) if "question" in content else ())[0] == task


@pytest.mark.parametrize(
    ("name", "content", "task", "message"),
    [
        ("a.csv", table(["1", "2", "1,2"]), None, "may be a number or two labels"),
        ("a.csv", table(["1,200", "900"]), "regress", "row 2: write '1,200' without a comma"),
        ("a.csv", table(["85", "1.022"]), "regress", "row 3: write '1.022' without a dot"),
        ("a.csv", table([["a"], ["b"]] * 6 + [[]]), None, "row 14: the label is missing"),
        ("a.csv", table([1.5, "high"]), "regress", "row 3: 'high' is not a number"),
        ("a.csv", table([1.5, ""]), "regress", "row 3: the label is missing"),
        ("a.csv", table(["a", "", "b"]), None, "row 3: the label is missing"),
        ("a.csv", table([*(i / 7 for i in range(30)), "N/A"]), None, "row 32: 'N/A' is not a number"),
        ("a.csv", "text,a,b\n" + "so good,1,0\n" * 9 + "so bad,?,1\n", None, "row 11: 'a' must be 0 or 1"),
        ("a.conll", "a B-X\nb I-X\nc B-Y\n\n" * 4 + "d X\n", None, "row 17: the tag 'X' lacks a prefix"),
        ("a.conll", "a B-X\n" * 12 + "b\n", None, "row 13: 1 columns where 2"),
        (
            "a.jsonl",
            lines({"text": "ab", "label": [[0, 9, "X"]]}),
            None,
            "row 1: the span from 0 to 9 does not fit",
        ),
        (
            "a.jsonl",
            lines({"text": "ab", "label": [[0, 1, "X", "z"]]}),
            None,
            "row 1: the span 'z' is not in",
        ),
        ("a.jsonl", lines({"tokens": ["a"], "tags": [3]}), None, "row 1: the tags must be names"),
        ("a.json", json.dumps({"data": [{"paragraphs": [{"qas": [{}]}]}]}), None, "SQuAD's layout"),
        ("a.csv", "text,e1,e2,label\na b,a,c,x\n", "relate", "row 2: the span 'c' is not in the text"),
    ],
)
def test_bad_input_gets_its_row(save, name, content, task, message):
    with pytest.raises(NimbertError, match=message):
        read(save(name, content), task)


def test_named_columns_hold_in_every_layout(save):
    rows = [{"text": "Hi Ann", "tokens": ["Hi", "Ann"], "pos": ["X", "N"], "label": "greeting", "doc": "d"}]
    assert read(rows)[0] == "classify"
    assert (
        next(iter(read_examples(rows, Columns(label="pos", group="doc"), labelled=True, task=None))).group
        == "d"
    )
    path = save("a.conll", "d1 Hi O\nd1 Ann B-PER\n")
    train = read_examples(path, Columns(("2",), group="1"), labelled=True, task=None)
    dev = read_examples(path, labelled=True, remembered=train.columns, task="tag")
    assert [(one.text, one.group) for one in (*train, *dev)] == [("Hi Ann", "d1"), ("Hi Ann", None)]


def test_predicting_leaves_every_column_alone():
    rows = [{"tokens": ["Hi", "Ann"], "ner_tags": [0, 1]}]
    assert next(iter(read_examples(rows, labelled=False, task="tag"))).cells == rows[0] | {"text": "Hi Ann"}
    rows = [{"title": "关于我的快递", "text": "我的快递还没有道"}]
    assert next(iter(read_examples(rows, labelled=False, task="correct"))).text == rows[0]["text"]


def test_a_span_given_by_its_text_is_a_whole_word():
    row = {"question": "How many?", "context": "In 2015 it had 5, and then 5\xa0more", "answer": "5"}
    found = read([row, row | {"answer_start": "27.0"}, row | {"answer": "5 More"}])[1]
    assert [spans[0][:2] for _, spans in found] == [(15, 16), (27, 28), (27, 33)]
    row = {"text": "New York City is in New York", "e1": "New York City", "e2": "New York", "relation": "in"}
    assert read([row])[1][0][0] == "<e1>New York City</e1> is in <e2>New York</e2>"


def test_label_studios_choices_are_classes():
    task = {"data": {"text": "so good"}, "annotations": [{"result": [{"value": {"choices": ["up"]}}]}]}
    assert read([task]) == ("classify", [("so good", "up")])


@needs_data
def test_weibos_numbers_are_no_part_of_its_text():
    assert read(DATA / "weibo_ner/weiboNER_2nd_conll.dev")[1][0][0].startswith("口腔溃疡")


KEYS = """text label entities relations start end data annotations result value qas paragraphs question
    context answers tokens tags h t pos relation wrong right answer_start"""
keys = st.sampled_from(KEYS.split())
values = st.recursive(
    st.none() | st.integers(-1, 3) | st.sampled_from(["", "a b", "好", "B-X", "[]"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
)


@given(
    st.lists(st.dictionaries(keys, values, max_size=4), max_size=3),
    st.sampled_from([None, "multilabel", "regress", "tag", "answer", "relate", "correct", "embed"]),
)
def test_no_rows_give_anything_but_examples_or_a_message(rows, task):
    with suppress(NimbertError):
        assert read(rows, task)[1]


@needs_data
@pytest.mark.parametrize(
    ("name", "task", "rows"),
    [
        ("goemotions/dev.tsv", "multilabel", 5426),
        ("wnut17/wnut17train.conll", "tag", 3394),
        ("wikigold/wikigold.conll.txt", "tag", 1696),
        ("resume_ner/dev.char.bmes", "tag", 463),
        ("weibo_ner/weiboNER_2nd_conll.dev", "tag", 270),
        ("cmrc2018/cmrc2018_dev.json", "answer", 3219),
        ("squad2/dev-v2.0.json", "answer", 6078),
        ("semeval2010_task8/TRAIN_FILE.TXT", "relate", 8000),
        ("afqmc/dev.txt", "classify", 4316),
        ("sick/SICK_trial.txt", "classify", 500),
    ],
)
def test_public_data(name, task, rows):
    found, examples = read(DATA / name)
    assert (found, len(examples)) == (task, rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "text,x,y\ngood film,1,0\nbad film,0,1\n"),
        ("a.jsonl", lines({"text": "good film", "label": "x"}, {"text": "bad film", "label": "y"})),
        ("a.json", json.dumps([{"text": "a", "label": "x"}, {"text": "b", "label": "y"}], indent=1) + "\n"),
    ],
)
def test_a_markdown_code_block_is_what_it_holds(save, name, content):
    assert read(save(name, f"```{name[2:]}\n{content}```\n")) == read(save(name, content))


def test_plain_text_keeps_its_code_blocks(save):
    texts = ["```python", "a = 1", "```"]
    assert [one.text for one in read_examples(save("a.txt", "\n".join(texts)), labelled=False)] == texts


def test_any_task_refuses_a_column_without_texts():
    with pytest.raises(NimbertError, match="every text is empty"):
        read([{"text": "", "score": score} for score in (1.5, 2.5)], "regress")
