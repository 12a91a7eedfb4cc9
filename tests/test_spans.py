"""Spans are slices of the user's own string, whatever is in it and however long it is."""

import re
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import HAN

import nimbert
from nimbert.data.spans import Span
from nimbert.tasks.answer import Extract
from nimbert.tasks.tag import Tag, viterbi
from nimbert.tasks.task import Detail, Outputs
from nimbert.text.reading import Reading
from nimbert.text.windows import Cut, owned

FAMILIES = ["bert", "roberta", "xlm-roberta"]
BIO = ("O", "B-X", "I-X", "B-Y", "I-Y")
AWKWARD = [
    *HAN,
    *" \n\t\u3000\u200b\u200d\ufffd\u0301\ufe0f\ud83d\0",
    "😀",
    "👍🏽",
    "İ",
    "ß",
    "ﬁ",
    "½",
    "cat",
    "[SEP]",
]
any_text = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=60).map("".join)


@pytest.fixture(scope="module")
def load(twin):
    models = {}

    def load(head, family="bert", **options):
        if (head, family) not in models:
            name = twin(
                family, head=head, id2label=dict(enumerate(BIO[: 2 if head == "QuestionAnswering" else None]))
            )
            models[head, family] = nimbert.load(name, precision="fp32", **options)
        return models[head, family]

    return load


def encoded_by(task, model, texts, limit=128):
    return task.encode(Reading(model.checkpoint.tokenizer, limit, "window"), texts)


def if_it_learnt(task, model, text, truth, limit=128, **detail):
    """The result from a head that gives its training targets exactly."""
    encoded = encoded_by(task, model, [text], limit)
    targets = task.targets([truth], encoded)
    logits = 20 * (targets[:, :2] if isinstance(task, Extract) else np.eye(len(task.tags))[targets])
    return task.decode(Outputs([text], encoded, logits.astype(np.float32)), Detail(**detail))[0]


@pytest.mark.parametrize("family", FAMILIES)
@given(texts=st.lists(any_text, min_size=1, max_size=3))
def test_spans_are_slices_for_any_unicode(load, family, texts):
    answers = load("QuestionAnswering", family).predict([("a cat", text) for text in texts], top_k=5)
    for text, tagged, answer in zip(
        texts, load("TokenClassification", family).predict(texts), answers, strict=True
    ):
        for span in tagged.entities + answer.candidates:
            assert 0 <= span.start < span.end <= len(text)
            assert span.text == text[span.start : span.end] == span.text.strip()
        assert all(a.end <= b.start for a, b in pairwise(tagged.entities))
        assert len({(span.start, span.end) for span in answer.candidates}) == len(answer.candidates)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("😀😀 cafe\u0301 İstanbul Zoë !", ["cafe\u0301", "İstanbul", "Zoë"]),
        ("我 的\ufffd手机\u3000\u200b很慢, 好吃", ["手机", "很慢", "吃"]),
        ("unknowable ☃ cats\n\ndogs", ["unknowable ☃", "dogs"]),
        ("\ud83d cat \0dog", ["cat", "dog"]),
    ],
    ids=["emoji and accents", "what Chinese tokenizers drop", "pieces and unknowns", "not even text"],
)
def test_labels_align_by_offset(load, family, text, words):
    spans = [Span(text.index(word), text.index(word) + len(word), "X") for word in words]
    result = if_it_learnt(Tag(BIO, True), load("TokenClassification", family), text, spans)
    assert [entity.text for entity in result.entities] == words


def test_half_a_word_becomes_the_whole_and_is_reported(load, caplog):
    result = if_it_learnt(Tag(BIO, True), load("TokenClassification"), "my catfish", [Span(3, 6, "X")])
    assert [entity.text for entity in result.entities] == ["catfish"]
    assert "inside a word" in caplog.text


@pytest.mark.parametrize("family", FAMILIES)
def test_an_answer_does_not_widen_across_chinese(load, family):
    pair = "a", "我的手机很慢我的饭很好吃"
    assert (
        if_it_learnt(Extract(), load("QuestionAnswering", family), pair, [Span(2, 4, "手机")]).text == "手机"
    )


@given(count=st.integers(1, 300), limit=st.integers(24, 64), data=st.data())
def test_a_long_text_is_read_whole(load, count, limit, data):
    model, text = load("TokenClassification"), " ".join(["cats"] * count)
    spans = [Span(5 * i, 5 * i + 9, "XY"[i % 2]) for i in range(0, count - 1, 3)]
    entities = if_it_learnt(Tag(BIO, True), model, text, spans, limit).entities
    assert [(entity.start, entity.end, entity.label) for entity in entities] == spans

    start = 5 * data.draw(st.integers(0, count - 1))
    answer = if_it_learnt(Extract(), model, ("a dog", text), [Span(start, start + 4, "cats")], limit, top_k=4)
    assert (answer.start, answer.end) == (start, start + 4)
    assert len({(span.start, span.end) for span in answer.candidates}) == len(answer.candidates)
    assert if_it_learnt(Extract(), model, ("a dog", text), [], limit).text is None
    assert if_it_learnt(Extract(threshold=None), model, ("a dog", text), [], limit).text is not None


@given(length=st.integers(0, 3000), room=st.integers(6, 512))
def test_tight_windows_cover_the_text_with_the_same_overlap(length, room):
    spans = Cut("window", tight=True).text(length, room)
    assert all(stop - start <= room for start, stop in spans)
    assert all(left[1] - right[0] >= room // 4 for left, right in pairwise(spans))
    assert sum(stop - start for start, stop in owned(spans)) == length == spans[-1][1]


def test_a_document_goes_through_in_parts_with_the_same_result(load, monkeypatch):
    model, texts = load("TokenClassification"), ["my cat", "the good film 我的手机 " * 200, ""]
    whole = model.predict(texts)
    monkeypatch.setattr(Tag, "tokens_at_once", 150)
    assert model.predict(texts) == whole
    assert whole[1].entities[-1].end > 0.95 * len(texts[1])


@pytest.mark.parametrize(
    "tags", [BIO[:3], ("O", "B-X", "M-X", "E-X", "S-X"), ("O", "B-X", "I-X", "L-X", "U-X")]
)
@given(seed=st.integers(0, 1000))
def test_decoding_gives_the_best_valid_sequence(tags, seed):
    task, logits = Tag(tags, True), np.random.default_rng(seed).normal(size=(7, len(tags))).astype(np.float32)
    grammar = re.compile("(O|BI*)*" if len(tags) == 3 else "(O|[SU]|B[MI]*[EL])*")

    def best(rows):
        paths = product(range(len(tags)), repeat=len(rows))
        valid = (path for path in paths if grammar.fullmatch("".join(tags[i][0] for i in path)))
        return list(max(valid, key=lambda path: rows[range(len(rows)), path].sum()))

    assert viterbi(logits[:4], task._may_follow).tolist() == best(logits[:4])
    assert task._best_valid(logits, np.array([0, 0, 4, 4, 7, 7])).tolist() == best(logits[:4]) + best(
        logits[4:]
    )


@given(text=any_text)
def test_a_correction_is_han_for_han_in_the_original(load, text):
    model = load("MaskedLM", task="correct")
    text += " My iPhone 很慢"
    eager = replace(model.runner.task(), threshold=1e-6)
    ((result,), (none,)) = (
        model.runner.results(task, [text], Detail()) for task in (eager, replace(eager, threshold=1.1))
    )
    changed = [at for at, (a, b) in enumerate(zip(text, result.text, strict=True)) if a != b]
    assert changed == [edit.start for edit in result.edits] != []
    for edit in result.edits:
        assert (edit.wrong, edit.right) == (text[edit.start : edit.end], result.text[edit.start : edit.end])
        assert {edit.wrong, edit.right} <= set(HAN)
    assert (none.text, none.edits) == (text, [])
