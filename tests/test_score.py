"""Scores of generated text, against the libraries at their own defaults and published figures."""

import gzip
import json
import random
from statistics import fmean

import pytest
import sacrebleu
from click.testing import CliRunner
from nltk.translate.meteor_score import meteor_score
from rouge_score.rouge_scorer import RougeScorer
from support import DATA, needs_data

import nimbert
from nimbert import NimbertError
from nimbert.cli.commands import app
from nimbert.metrics import wordnet

WORDS = ["the", "cat", "cats", "sat", "sitting", "on", "a", "mat", "rug", "big", "large", "42"]


def sentences(seed, words=WORDS):
    draw = random.Random(seed)
    return [" ".join(draw.choices(words, k=draw.randint(3, 12))) for _ in range(40)]


@pytest.mark.parametrize("stem", [False, True])
def test_bleu_and_rouge_equal_their_libraries(stem):
    ours, *theirs = (sentences(seed, [*WORDS, "Don't", "well-made,", "U.S."]) for seed in range(3))
    ours[3], theirs[0][5] = "", "a naïve cat"
    scores = nimbert.score(ours, *theirs, stem=stem)
    assert scores.bleu == pytest.approx(sacrebleu.corpus_bleu(ours, theirs).score / 100)
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=stem)
    rows = list(map(scorer.score_multi, zip(*theirs, strict=True), ours, strict=True))
    for name in scorer.rouge_types:
        assert getattr(scores, name) == pytest.approx(fmean(row[name].fmeasure for row in rows))
    assert "nrefs:2|case:mixed|eff:no|tok:13a" in scores.signatures["bleu"]


def test_meteor_equals_nltks_and_knows_synonyms():
    try:
        synonyms = wordnet.open_wordnet()
    except NimbertError as error:
        pytest.skip(str(error))
    ours, theirs = sentences(0), sentences(1)
    expected = fmean(
        meteor_score([b.split()], a.split(), wordnet=synonyms) for a, b in zip(ours, theirs, strict=True)
    )
    assert nimbert.score(ours, theirs, metric="meteor").meteor == pytest.approx(expected)
    same, alike = (
        nimbert.score([f"a {word} ride"], ["a car ride"], metric="meteor") for word in ("car", "auto")
    )
    assert same.meteor == alike.meteor


def test_a_missing_wordnet_is_named_and_not_fetched(monkeypatch, tmp_path):
    def missing():
        raise LookupError

    monkeypatch.setattr("nltk.corpus.wordnet", type("Absent", (), {"ensure_loaded": missing}))
    monkeypatch.setattr(wordnet, "DEBIAN_FOLDER", tmp_path)
    with pytest.raises(NimbertError, match="METEOR needs WordNet"):
        nimbert.score(["a cat"], ["a cat"], metric="meteor")


def test_cider_equals_pycocoevalcap():
    cider = pytest.importorskip("pycocoevalcap.cider.cider")  # not a dependency: it holds 100 MB of Java
    ours, *theirs = (sentences(seed) for seed in range(4))
    expected, _ = cider.Cider().compute_score(
        dict(enumerate(map(list, zip(*theirs, strict=True)))), {i: [text] for i, text in enumerate(ours)}
    )
    assert nimbert.score(ours, *theirs, metric="cider").cider == pytest.approx(expected)


@needs_data
def test_cider_equals_the_published_figure():
    files = (DATA / f"metric_refs/nlg_eval/{name}.txt" for name in ("hyp", "ref1", "ref2"))
    assert nimbert.score(*files, metric="cider").cider == pytest.approx(1.242192, abs=1e-6)


def test_chinese_is_scored_by_character():
    texts, metrics = ["我的手机今天很慢。", "这家饭店的菜很好吃"], ["bleu", "rouge", "meteor", "cider"]
    same = nimbert.score(texts, texts, metric=metrics)
    assert [same.bleu, same.rouge2, same.rougeL, same.cider] == pytest.approx([1, 1, 1, 10])
    assert same.meteor > 0.99
    assert "tok:zh" in same.signatures["bleu"]
    near = ["我的 手机 今天 很快。", texts[1]]
    scores = nimbert.score(near, texts)
    assert scores.rouge1 == pytest.approx((7 / 8 + 1) / 2)
    assert scores.bleu == pytest.approx(sacrebleu.corpus_bleu(near, [texts], tokenize="zh").score / 100)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("кот спит", "кот ест"), ("बिल्ली सोती", "बिल्ली खाती"), ("für Öl", "fu\u0308r öl2")]
)
def test_rouge_keeps_the_words_of_other_scripts_whole(ours, theirs):
    assert nimbert.score([ours], [theirs], metric="rouge").rouge1 == 0.5


def test_every_layout_gives_the_same_scores(tmp_path):
    ours, first, second = (
        ["[]", "", "a\tcat, sat"],
        ["text", "a rug", "a cat sat"],
        ["the text", "", "cats"],
    )
    expected = nimbert.score(ours, first, second)
    (tmp_path / "ours.txt").write_bytes("\r\n".join([*ours, "", ""]).encode("utf-16"))
    (tmp_path / "first.en.gz").write_bytes(gzip.compress("\n".join(first).encode()))
    rows = [
        {"id": 1, "prediction": a, "summary1": b, "summary2": c}
        for a, b, c in zip(ours, first, second, strict=True)
    ]
    (tmp_path / "both.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert nimbert.score(tmp_path / "ours.txt", tmp_path / "first.en.gz", second) == expected
    assert nimbert.score(ours, list(zip(first, second, strict=True))) == expected
    printed = CliRunner().invoke(app, ["score", *[str(tmp_path / "both.jsonl")] * 2, "--json"]).stdout
    assert json.loads(printed) == expected.flat()
    printed = CliRunner().invoke(app, ["score", *[str(tmp_path / "both.jsonl")] * 2]).stdout
    assert f"ROUGE-L {100 * expected.rougeL:.2f}" in printed
    assert expected.signatures["rouge"] in printed


def test_a_header_in_the_plural_is_no_text(tmp_path):
    for name in ("predictions", "references"):
        (tmp_path / f"{name}.csv").write_text(f"{name}\nthe cat sat\na dog ran\n")
    found = nimbert.score(tmp_path / "predictions.csv", tmp_path / "references.csv", metric="rouge")
    assert (found.rows, found.rouge1) == (2, 1)


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ([["a", "b"], ["a"]], {}, "has 1 row and .* has 2"),
        ([["a"], ["a"], ["a", "b"]], {}, "has 1 row and .* has 2"),
        ([["a cat"], ["a cat"]], {"metric": "cider"}, "needs several"),
        ([["a " * 5001], ["a"]], {}, "row 1 has a text of over 5,000 words"),
        ([[], []], {}, "no rows"),
        ([["a"], [""]], {}, "every reference is empty"),
        ([[["a", "b"]], ["a"]], {}, "one candidate"),
        ([[{"x": "a", "y": "b"}], ["a"]], {}, "which column"),
        ([["a"], "nowhere.txt"], {}, "cannot read nowhere.txt"),
    ],
)
def test_what_cannot_be_scored_is_refused(sources, options, message):
    with pytest.raises(NimbertError, match=message):
        nimbert.score(*sources, **options)


def test_what_generate_wrote_is_scored_against_the_right_column(tmp_path):
    rows = [{"prompt": "say it now", "response": "a b c d e", "text": "a b c d x", "finish": "end"}] * 2
    (piped := tmp_path / "out").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    assert nimbert.score(piped, rows).bleu == nimbert.score(["a b c d x"] * 2, ["a b c d e"] * 2).bleu < 1
    with pytest.raises(NimbertError, match="cannot tell which column"):
        nimbert.score([{"text": "the source text", "translation": "what was written"}], ["a"])
