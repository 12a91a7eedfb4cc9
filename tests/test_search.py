"""Indexes and near-duplicates, against plain arithmetic on the same vectors."""

import json
import shutil
from itertools import product

import filelock
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from twins import WORDS, edit_json

import nimbert
from nimbert import NimbertError
from nimbert.cli.commands import app
from nimbert.retrieval import duplicates
from nimbert.retrieval.passages import passages
from nimbert.tasks.embed import unit_length

ROWS = [{"id": i, "text": " ".join(words)} for i, words in enumerate(product(WORDS[2:10], repeat=3))]
QUERIES = ["my cat", "a good film", "river stone"]


@pytest.fixture(scope="module")
def model(twin):
    return nimbert.load(twin(head=""), precision="fp32")


@pytest.mark.parametrize("kind", ["exact", "lsh", "hnsw"])
def test_hits_are_the_nearest_rows_before_and_after_additions(model, tmp_path, kind):
    index = nimbert.index(model, ROWS[:3], tmp_path / "i", kind=kind, query_prompt="apple ")
    assert len(index.search("cat")) == 3
    index.add(ROWS[3:300])
    nimbert.index(model, ROWS[300:], tmp_path / "i", add=True)
    wanted = (
        model.embed(QUERIES, normalize=True, prompt="apple ")
        @ model.embed([row["text"] for row in ROWS], normalize=True).T
    )
    found = nimbert.load_index(tmp_path / "i", precision="fp32").search(QUERIES, top_k=5)
    for hits, scores in zip(found, wanted, strict=True):
        assert [hit.columns for hit in hits] == [ROWS[i] for i in np.argsort(-scores)[:5]]
        assert [hit.score for hit in hits] == pytest.approx([scores[hit.index] for hit in hits], abs=1e-5)
    assert len(list((tmp_path / "i").glob("*.faiss"))) == (kind != "exact")


def test_a_long_document_is_found_once_by_its_best_passage(model, tmp_path):
    long = "plain filler " * 3000 + "my cat " * 130 + "plain filler " * 100
    index = nimbert.index(model, [long, " ", "river \ud83d", "stone"], tmp_path / "i")
    hits = index.search("my cat " * 64)
    assert (hits[0].index, hits[0].passage, len(index)) == (0, long[hits[0].start : hits[0].end], 4)
    assert set(hits[0].passage.split()) == {"my", "cat"}
    assert sorted(hit.index for hit in index.search("plain filler " * 64, top_k=3)) == [0, 2, 3]


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
@given(
    pieces=st.lists(
        st.sampled_from([*WORDS[:4], " ", " ", "\n", "好", "é", "😀", "zq" * 9, "."]), max_size=150
    )
)
def test_passages_cover_the_text(twin, family, pieces):
    tokenizer, text = nimbert.load(twin(family)).checkpoint.tokenizer, "".join(pieces)
    (places,) = passages(tokenizer, [text], 24)
    covered = {at for start, end in places for at in range(start, end)}
    assert all(at in covered or character.isspace() for at, character in enumerate(text))
    assert all(tokenizer.count(text[start:end]) <= 32 for start, end in places)


def test_later_passages_have_a_handicap(model, tmp_path):
    texts = [" ".join(np.random.default_rng(i).choice(WORDS, 40 * i + 1)) for i in range(12)]
    index = nimbert.index(model, texts, tmp_path / "i")
    pieces = [
        [text[a:b] for a, b in own]
        for text, own in zip(texts, passages(model.checkpoint.tokenizer, texts, 128), strict=True)
    ]
    for query in QUERIES:
        each = [model.embed(own, normalize=True) @ model.embed(query, normalize=True) for own in pieces]
        best = np.array([max([own[0], *own[1:] - 0.75 * np.concatenate(each).std()]) for own in each])
        assert [hit.score for hit in index.search(query, top_k=3)] == pytest.approx(
            np.sort(best)[:-4:-1], abs=1e-5
        )


def test_many_copies_hide_nothing_from_a_graph(model, tmp_path):
    index = nimbert.index(model, [{"text": "river"}] * 1500 + ROWS[:300], tmp_path / "i", kind="hnsw")
    texts = [row["text"] for row in ROWS[:300]]
    assert [hits[0].passage for hits in index.search(texts, top_k=1)] == texts
    assert [hit.index for hit in index.search("river", top_k=70)] == list(range(70))


def test_a_cross_encoder_puts_them_in_order(model, twin, tmp_path):
    index, judge = nimbert.index(model, ROWS[:80], tmp_path / "i"), nimbert.load(twin(id2label={0: "a"}))
    wanted = judge.rerank("my cat", [hit.passage for hit in index.search("my cat", top_k=50)], top_k=4)
    rows = nimbert.search(index, "my cat", top_k=4, rerank=judge)
    assert [(row["text"], row["score"]) for row in rows] == [(one.text, one.score) for one in wanted]


def test_a_failed_addition_adds_nothing(model, tmp_path):
    index = nimbert.index(model, ROWS[:5], tmp_path / "i", kind="hnsw")
    with pytest.raises(NimbertError, match="several values"):
        index.add([*ROWS * 20, {"text": ["a", "b"]}])
    with filelock.FileLock(tmp_path / "i/.lock"), pytest.raises(NimbertError, match="just now"):
        index.add(ROWS)
    assert len(nimbert.load_index(tmp_path / "i")) == 5
    index.add([{"id": "last", "text": "river"}])
    assert [(hit.index, hit.columns["id"]) for hit in index.search("river", top_k=1)] == [(5, "last")]


def test_an_index_is_not_replaced_while_rows_are_added(model, tmp_path):
    nimbert.index(model, ROWS[:5], tmp_path / "i")
    with filelock.FileLock(tmp_path / "i/.lock"), pytest.raises(NimbertError, match="being added"):
        nimbert.index(model, ROWS[:8], tmp_path / "i", overwrite=True)
    assert len(nimbert.index(model, ROWS[:8], tmp_path / "i", overwrite=True)) == 8


@pytest.mark.parametrize("stated", [{"add_prefix_space": True}, {"tokenizer_class": "BertJapaneseTokenizer"}])
def test_an_index_keeps_the_tokenizer_that_made_it(twin, tmp_path, stated):
    folder = shutil.copytree(twin("roberta", head=""), tmp_path / "model")
    before = nimbert.index(folder, ROWS[:5], tmp_path / "i", precision="fp32").search("my cat")
    edit_json(folder / "tokenizer_config.json", **stated)
    assert nimbert.load_index(tmp_path / "i", precision="fp32").search("my cat") == before


def test_what_is_refused(model, twin, tmp_path):
    folder, other = tmp_path / "i", twin("distilbert", head="")
    nimbert.index(model, ROWS[:5], folder)
    (folder / "notes.txt").touch()
    for message, call in {
        "is another": lambda: nimbert.index(other, ROWS, folder, add=True),
        "index the rows again": lambda: nimbert.search(folder, "a", model=other),
        "cannot change": lambda: nimbert.index(model, ROWS, folder, add=True, kind="lsh"),
        "pass --add": lambda: nimbert.index(model, ROWS, folder),
        "holds notes.txt": lambda: nimbert.index(model, ROWS, folder, overwrite=True),
        "nothing to index": lambda: nimbert.index(model, [" "], tmp_path / "new"),
        "not an index": lambda: nimbert.search(tmp_path, "a"),
        "not empty": lambda: nimbert.search(folder, " "),
    }.items():
        with pytest.raises(NimbertError, match=message):
            call()
    assert [path.name for path in tmp_path.iterdir()] == ["i"]
    for message, changes in {"cut short": {"passages": 6}, "newer nimbert": {"format": 2}}.items():
        edit_json(folder / "index.json", **changes)
        with pytest.raises(NimbertError, match=message):
            nimbert.load_index(folder)


def test_the_commands(twin, tmp_path):
    def run(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    (table := tmp_path / "t.csv").write_text("text,score\nmy cat,1\nriver stone,2\n,3\nMy  cat,4\n")
    assert "holds 4 rows" in run("index", twin(head=""), table, "--out", tmp_path / "i")
    best = json.loads(run("search", tmp_path / "i", "river stone", "--top-k", 1))
    assert best == {
        "text": "river stone",
        "score": "2",
        "predicted_score": pytest.approx(1),
        "passage": "river stone",
    }
    rows = list(map(json.loads, run("dedupe", twin(head=""), table, "--threshold", 1).splitlines()))
    assert [(row["group"], row["duplicate"]) for row in rows] == [
        (1, False),
        (2, False),
        (None, False),
        (1, True),
    ]
    kept = nimbert.dedupe(twin(head=""), table, threshold=1, drop=True)
    assert kept == [{"text": row["text"], "score": row["score"]} for row in rows[:3]]


@pytest.mark.parametrize("most_compared", [10**6, 50])
def test_each_row_joins_the_likest_first_row(monkeypatch, most_compared):
    monkeypatch.setattr(duplicates, "MOST_COMPARED", most_compared)
    vectors, firsts, wanted = (
        unit_length(np.random.default_rng(0).normal(size=(3000, 6)).astype("f4")),
        [],
        [],
    )
    for vector in vectors:
        cosines = np.array([*(np.reshape(firsts, (-1, 6)) @ vector), -1])
        if cosines.max() < 0.8999:
            firsts.append(vector)
        wanted.append(cosines.argmax() + 1 if cosines.max() >= 0.8999 else len(firsts))
    found = [group for group, _ in duplicates.grouped(np.split(vectors, [100, 1700]), 0.9)]
    same = [found.index(ours) == wanted.index(right) for ours, right in zip(found, wanted, strict=True)]
    assert np.mean(same) >= (1 if most_compared > 3000 else 0.99)
