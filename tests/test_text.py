"""No text is dropped, and what is passed in is what is read."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, needs_data
from twins import POSITIONS, TEXTS, assert_same, scores

import nimbert
from nimbert.data import read_examples
from nimbert.runtime.samples import builtin_texts, own_texts
from nimbert.text.language import detect
from nimbert.text.windows import owned, pair_windows, windows

lengths, rooms = st.integers(0, 700), st.integers(4, 100)


@pytest.fixture(scope="module")
def model(twin):
    return nimbert.load(twin(), precision="fp32")


@given(lengths, rooms)
def test_windows_give_every_token_to_exactly_one_owner(length, room):
    spans = windows(length, room)
    assert all(stop - start <= room for start, stop in spans)
    kept = [
        start + i
        for (start, stop), own in zip(spans, owned(spans), strict=True)
        for i in range(stop - start)[slice(*own)]
    ]
    assert kept == list(range(length))


@given(lengths, lengths, rooms)
def test_pair_windows_cover_both_sides_in_linear_time(first, second, room):
    spans = pair_windows(first, second, room)
    assert all(left[1] - left[0] + right[1] - right[0] <= room for left, right in spans)
    for side, length in enumerate((first, second)):
        assert {token for pair in spans for token in range(*pair[side])} == set(range(length))
    assert len(spans) <= 2 + 8 * (first + second) // room


def test_the_shorter_side_of_a_pair_stays_whole():
    assert {left for left, _ in pair_windows(20, 500, 100)} == {(0, 20)}
    assert {right for _, right in pair_windows(500, 20, 100)} == {(0, 20)}


@pytest.mark.parametrize("shape", [lambda text: text, lambda text: ("cat", text), lambda text: (text, text)])
def test_the_tail_counts_and_is_reported(model, caplog, shape):
    texts = [shape("filler " * 3 * POSITIONS + end) for end in ("good", "bad")]
    assert not np.array_equal(*scores(model, texts))
    assert f"2 texts are longer than {POSITIONS} tokens: read whole" in caplog.text
    assert np.array_equal(*scores(model, texts, long="truncate"))
    assert "cut short" in caplog.text


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
@given(
    words=st.lists(
        st.sampled_from(["the", " ", "  ", "a" * 120, "好吃", "<mask>", "\n", "cat,"]), max_size=60
    )
)
def test_truncating_reads_less_but_keeps_the_same_tokens(twin, family, words):
    tokenizer, text = nimbert.load(twin(family)).checkpoint.tokenizer, " ".join(words)
    whole, kept = tokenizer.backend.encode(text).ids, tokenizer.encode([text], 10, "truncate")
    assert kept.windows.arrays["tokens"].tolist() == whole[:-1][:9] + whole[-1:]
    assert kept.long == (len(whole) > 10)


def test_a_long_text_has_one_vector_for_each_token(model):
    text = " ".join(TEXTS * 12)
    vectors = model.embed(["cat", text], pooling="tokens")[1]
    assert len(vectors) == len(model.checkpoint.tokenizer.backend.encode(text)) > 3 * POSITIONS
    assert_same(vectors[:50], model.embed(text, pooling="tokens", long="truncate")[:50])


@given(st.text(st.characters(exclude_categories=()), max_size=200))
def test_any_string_gets_an_answer(model, text):
    assert 0 < model.predict(text).score <= 1


def test_no_texts_give_no_answers(model):
    assert model.predict([]) == []
    assert model.embed([]).shape == (0, 78)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a", None], "item 1 is not a string"),
        ([("a", "b", "c")], "item 0 is not a string or a pair"),
        (pd.DataFrame({"text": ["a"]}), "column of texts"),
        (["a" * 10_000_001], "the limit is"),
    ],
)
def test_what_is_not_text_is_refused(model, texts, message):
    with pytest.raises(nimbert.NimbertError, match=message):
        model.predict(texts)


@pytest.mark.parametrize(
    ("texts", "language"),
    [
        (["where is my card?", "the app crashed", "refund please"], "english"),
        (["Cannot login", "Password reset", "Billing error", "Missing parcel"], "english"),
        (["很快，好吃", "iPhone 手机不错", "太慢了"], "chinese"),
        (["Wo ist meine Karte?", "Das war in Ordnung", "Was kostet das?"], "other"),
        (["dónde está mi tarjeta", "no me gusta"], "other"),
        (["東京の天気はどうですか", "日本語を勉強中です"], "other"),
        (["where is my card?", "我的卡在哪里"], "other"),
    ],
)
def test_language(texts, language):
    assert detect(texts) == language


@needs_data
@pytest.mark.parametrize(
    ("name", "language"),
    [
        *(
            (name, "english")
            for name in ("banking77/test.csv", "sst2_glue/train.tsv", "trec/TREC.test", "bbc_news")
        ),
        *(
            (name, "english")
            for name in ("mrpc/msr-para-val.tsv", "sick/SICK_trial.txt", "multi30k/val.en.gz")
        ),
        *(
            (name, "chinese")
            for name in ("waimai_10k/waimai_10k.csv", "chnsenticorp/dev.tsv", "afqmc/dev.txt")
        ),
        ("multi30k/val.de.gz", "other"),
    ],
)
def test_language_of_real_data(name, language):
    assert detect([example.text for example in read_examples(DATA / name, labelled=False)]) == language


@given(st.lists(st.text("abc", max_size=4), min_size=2, max_size=120), st.integers(0, 60))
def test_int8_is_checked_on_other_texts_than_it_is_calibrated_on(texts, dev):
    for sample, held_out in (own_texts(texts, texts[:dev]), builtin_texts()):
        assert sample
        assert held_out
        assert set(sample).isdisjoint(held_out)
