"""Decoding, on twins: against transformers, and the promises about batches, streams and limits."""

import random
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from twins import POSITIONS, WORDS, edit_json, edit_weights
from writers import PROMPTS, WRITERS, oracle, their_tokens

import nimbert
from nimbert import NimbertError
from nimbert.backends.cpu import isa
from nimbert.backends.cpu.decoding import cache as kv_cache
from nimbert.backends.cpu.decoding.decoder import Session
from nimbert.generation import loop
from nimbert.generation.settings import Settings
from nimbert.generation.single import draw
from nimbert.generation.text import Speller

THEIR_NAMES = {"beams": "num_beams", "no_repeat_ngram": "no_repeat_ngram_size"}


@cache
def loaded(folder, precision="fp32"):
    return nimbert.load(folder, precision=precision)


def assert_writes_the_same(folder, prompts=PROMPTS, **options):
    theirs = their_tokens(folder, prompts, **{THEIR_NAMES.get(name, name): x for name, x in options.items()})
    assert [result.tokens for result in loaded(folder).generate(prompts, **options)] == theirs
    return theirs


@pytest.fixture(scope="module")
def ending(twin, tmp_path_factory):
    """A BART that has half learnt to copy: it ends its texts at unlike lengths, and is seldom sure."""
    draw, folder = random.Random(0), tmp_path_factory.mktemp("ending") / "model"
    texts = [" ".join(draw.choices(WORDS, k=draw.randint(1, 3))) for _ in range(300)]
    rows = {"source": texts, "target": texts}
    nimbert.finetune(rows, folder, model=twin("bart"), task="seq2seq", epochs=6, lr=4e-3, batch_size=16)
    (folder / "generation_config.json").write_bytes((twin("bart") / "generation_config.json").read_bytes())
    return folder


@pytest.mark.parametrize("family", WRITERS)
@pytest.mark.parametrize("beams", [1, 3])
def test_greedy_and_beams_equal_transformers(twin, family, beams):
    assert_writes_the_same(twin(family), max_new_tokens=18, beams=beams)


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize(
    "options", [{"repetition_penalty": 1.4}, {"no_repeat_ngram": 2}, {"no_repeat_ngram": 1}], ids=str
)
def test_repetition_controls_equal_transformers(twin, beams, options):
    assert_writes_the_same(twin("gpt2"), PROMPTS[:3], max_new_tokens=12, beams=beams, **options)


@pytest.mark.parametrize(
    "stated",
    [
        {"num_beams": 4, "max_length": 20},
        {"num_beams": 4, "max_length": 20, "length_penalty": 2.0, "early_stopping": True},
        {"num_beams": 3, "max_length": 20, "length_penalty": 0.5, "early_stopping": "never"},
        {"num_beams": 2, "max_length": 14, "min_length": 9, "forced_bos_token_id": 0, "length_penalty": -1.0},
        {
            "num_beams": 4,
            "max_new_tokens": 12,
            "suppress_tokens": list(range(5, 130)),
            "renormalize_logits": True,
        },
        {"max_new_tokens": 12, "min_new_tokens": 3, "bad_words_ids": [[2, x] for x in range(5, 200)]},
        {"max_new_tokens": 12, "eos_token_id": [2, 7, 9], "begin_suppress_tokens": list(range(200))},
    ],
    ids=range(7),
)
def test_generation_config_is_honoured(ending, tmp_path, stated):
    folder = shutil.copytree(ending, tmp_path / "model")
    edit_json(folder / "generation_config.json", _from_model_config=False, **stated)
    assert_writes_the_same(folder)


def test_texts_end_at_their_own_lengths(ending):
    results = loaded(ending).generate(PROMPTS, max_new_tokens=20, beams=2)
    assert len({len(result.tokens) for result in results}) > 1
    assert "end" in {result.finish for result in results}
    assert all(len(one.tokens) > 15 for one in loaded(ending).generate(PROMPTS, min_new_tokens=15, beams=2))


@pytest.mark.parametrize("family", ["gpt2", "openai-gpt", "t5", "marian"])
def test_the_text_is_what_the_tokens_add(twin, family):
    tokenizer, _ = oracle(twin(family))
    result = loaded(twin(family)).generate(PROMPTS[0], max_new_tokens=12, no_repeat_ngram=1)
    before = tokenizer(PROMPTS[0]).input_ids if "gpt" in family else []
    whole = tokenizer.decode([*before, *result.tokens], skip_special_tokens=True).rstrip("\ufffd")
    assert (tokenizer.decode(before) + result.text).strip() == whole.strip()


@pytest.mark.parametrize("family", ["gpt2", "t5"])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("options", [{}, {"beams": 3}, {"temperature": 1.5}], ids=str)
def test_a_text_is_the_same_alone_and_in_any_batch(twin, monkeypatch, family, precision, options):
    model, options = loaded(twin(family), precision), {"max_new_tokens": 20, **options}
    alone = [model.generate(prompt, **options) for prompt in PROMPTS]
    assert model.generate(PROMPTS[::-1] * 30, **options) == alone[::-1] * 30
    monkeypatch.setattr(loop, "MOST_ROWS", 7)
    monkeypatch.setattr(
        kv_cache, "BUDGET_BYTES", 1
    )  # so that the cache must grow, and texts must wait for it
    monkeypatch.setattr("nimbert.backends.cpu.graph.Graph.worth_sharing", True)
    assert nimbert.load(twin(family), precision=precision, threads=3).generate(PROMPTS, **options) == alone


@pytest.mark.parametrize("instructions", isa.supported(), ids=lambda one: one.name)
def test_every_instruction_set_writes_the_same(twin, monkeypatch, instructions):
    expected = loaded(twin("gpt2")).generate(PROMPTS, max_new_tokens=8, beams=2)
    monkeypatch.setenv("NIMBERT_ISA", instructions.name)
    assert (
        nimbert.load(twin("gpt2"), precision="fp32").generate(PROMPTS, max_new_tokens=8, beams=2) == expected
    )


@pytest.mark.parametrize("family", ["gpt2", "t5"])
def test_int8_steps_choose_tokens_that_fp32_finds_nearly_best(twin, family):
    tokenizer, model = oracle(twin(family, spread=0.05))
    for prompt in PROMPTS:
        tokens = list(loaded(twin(family, spread=0.05), "int8").generate(prompt, max_new_tokens=20).tokens)
        ids = tokenizer(prompt).input_ids
        inputs = (
            {"input_ids": ids + tokens[:-1]} if family == "gpt2" else {"input_ids": ids, "labels": tokens}
        )
        logits = model(**{name: torch.tensor([x]) for name, x in inputs.items()}).logits[0, -len(tokens) :]
        assert (logits.amax(1) - logits[range(len(tokens)), tokens]).max() < 0.1 * logits.std()


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, take = [], Session.take
    monkeypatch.setattr(
        Session, "take", lambda self, step, *more: (sizes.append(step.runs), take(self, step, *more))
    )
    return sizes


def test_waiting_texts_take_the_places_of_finished_ones(ending, monkeypatch, batch_sizes):
    monkeypatch.setattr(loop, "MOST_ROWS", 8)
    lengths = [
        len(one.tokens) for one in loaded(ending).generate(PROMPTS * 20, max_new_tokens=20, temperature=1)
    ]
    assert len(set(lengths)) > 1
    assert sum(batch_sizes) == sum(lengths)
    assert set(batch_sizes[:-20]) == {8}


def test_guessing_a_repetition_saves_steps(twin, batch_sizes):
    (tokens,) = assert_writes_the_same(twin("gpt2", spread=0.02), ["a"], max_new_tokens=60)
    assert len(batch_sizes) < len(tokens)


def test_a_seed_fixes_what_is_drawn(twin):
    model = loaded(twin("gpt2"))
    texts = [model.generate("a", top_p=0.9, seed=seed).text for seed in (0, 1, 0)]
    assert texts[0] == texts[2] != texts[1]
    assert model.generate("a", top_k=1) == model.generate("a", temperature=0) == model.generate("a")


@settings(max_examples=25)
@given(st.floats(0.2, 3), st.integers(0, 40), st.floats(0.05, 1), st.integers(0, 99))
def test_tokens_are_drawn_as_often_as_in_transformers(twin, temperature, top_k, top_p, seed):
    logits = np.random.default_rng(seed).normal(0, 2, 30).astype(np.float32)
    ours = Settings.of(
        {"temperature": temperature, "top_k": top_k, "top_p": top_p}, loaded(twin("gpt2")).checkpoint
    )
    warped = transformers.TopKLogitsWarper(top_k or 30)(None, torch.tensor(logits)[None] / temperature)
    expected = transformers.TopPLogitsWarper(top_p)(None, warped).softmax(1)[0].numpy()
    counts = Counter(draw(logits, ours, (i + 0.5) / 500) for i in range(500))
    assert np.abs([counts[token] / 500 for token in range(30)] - expected).max() <= 1 / 500 + 1e-6


@pytest.mark.parametrize("beams", [1, 3])
def test_a_stop_string_ends_the_text_before_it(twin, beams):
    model, options = loaded(twin("t5")), {"no_repeat_ngram": 1, "max_new_tokens": 12, "beams": beams}
    whole = model.generate("a", **options).text
    stop = whole[3:6]
    result = model.generate("a", stop=["never there", stop], length_penalty=0, **options)
    assert result.finish == "stop" or beams > 1
    assert stop not in result.text
    assert beams > 1 or result.text == whole.partition(stop)[0]
    assert "".join(model.stream("a", stop=["never there", stop], length_penalty=0, **options)) == result.text


@given(st.text("ab 我的😀é\n", min_size=1), st.lists(st.text("ab我", min_size=1, max_size=3), max_size=2))
def test_a_stream_never_splits_a_character_or_shows_part_of_a_stop(twin, text, stops):
    vocabulary = loaded(twin("gpt2")).checkpoint.tokenizer.backend
    speller, tokens, shown = (
        Speller(vocabulary, vocabulary.encode("好😀").ids, stops),
        vocabulary.encode(text).ids,
        [],
    )
    for count in range(1, len(tokens) + 1):
        if speller.stopped(tokens[:count]):
            break
        shown.append(speller.so_far(tokens[:count]))
    final = speller.result(tokens[:count], ended=False).text
    assert text.startswith(final)
    assert all(map(final.startswith, shown))
    assert stops or shown[-1] == final == text


@pytest.mark.parametrize("family", ["gpt2", "openai-gpt"])
def test_a_streams_pieces_make_the_whole_text(twin, family):
    model = loaded(twin(family))
    pieces = list(model.stream("the", temperature=2, max_new_tokens=40))
    assert len(pieces) > 5
    assert "".join(pieces) == model.generate("the", temperature=2, max_new_tokens=40).text


def test_a_model_serves_several_threads_and_survives_an_abandoned_stream(twin):
    model = loaded(twin("bart"))
    expected = model.generate(PROMPTS, beams=2)
    next(model.stream("a"), None)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda prompt: model.generate(prompt, beams=2), PROMPTS * 2)) == expected * 2


def test_a_prompt_that_does_not_fit_is_refused_unless_it_may_be_cut(twin, tmp_path):
    model, digits = loaded(twin("gpt2")), "0123456789" * 14
    assert len(model.generate(digits[:120], min_new_tokens=10).tokens) == POSITIONS - 120
    with pytest.raises(
        NimbertError, match="item 1: it has 120 tokens, and the model has room for 119 beside 11"
    ):
        model.generate(["a", digits[:120]], max_new_tokens=11)
    assert model.generate(digits, max_new_tokens=10, long="truncate") == model.generate(
        digits[-120:], max_new_tokens=10
    )
    assert model.generate(digits, prefix="x", max_new_tokens=10, long="truncate") == model.generate(
        "x" + digits[-119:], max_new_tokens=10
    )
    (path := tmp_path / "in.csv").write_text(f"text,id\na,1\n{digits},2\n")
    with pytest.raises(NimbertError, match=r"in.csv, row 3: it has 142 tokens"):
        nimbert.generate(loaded(twin("bart")), path, out=tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize("fewest", [0, 66, 70, POSITIONS - 1])
def test_a_cut_prompt_leaves_room_to_write(twin, fewest):
    result = loaded(twin("gpt2")).generate("a" * 400, long="truncate", min_new_tokens=fewest)
    assert len(result.tokens) == max(fewest, 64)


def test_banned_tokens_that_cannot_be_are_ignored_or_refused(twin, tmp_path):
    folder, options = (
        shutil.copytree(twin("gpt2"), tmp_path / "model"),
        {"max_new_tokens": 3, "temperature": 1},
    )
    edit_json(folder / "generation_config.json", suppress_tokens=[60_000])
    assert loaded(folder).generate("a", **options) == loaded(twin("gpt2")).generate("a", **options)
    edit_json(folder / "generation_config.json", bad_words_ids=[13, 198])
    with pytest.raises(NimbertError, match="bad_words_ids cannot be"):
        nimbert.load(folder, precision="fp32").generate("a")


def test_the_callers_minimum_outranks_the_models_maximum(ending, tmp_path):
    folder = shutil.copytree(ending, tmp_path / "model")
    edit_json(folder / "generation_config.json", max_new_tokens=5)
    assert len(loaded(folder).generate("a", min_new_tokens=12).tokens) == 12


def test_empty_input(twin):
    for family in ("gpt2", "t5"):
        assert loaded(twin(family)).generate([]) == []
        assert len(loaded(twin(family)).generate("", min_new_tokens=3, max_new_tokens=3).tokens) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beams": 0}, "beams must be a whole number"),
        ({"beams": 33}, "at most 32"),
        ({"beams": 2, "top_p": 0.5}, "choose"),
        ({"max_new_tokens": 0}, "max_new_tokens must be"),
        ({"max_new_tokens": 10**9}, "at most 129 new tokens"),
        ({"min_new_tokens": 5, "max_new_tokens": 4}, "min_new_tokens is more"),
        ({"temperature": float("nan")}, "temperature must be a number"),
        ({"top_p": 2}, "top_p must be a number"),
        ({"stop": ""}, "not empty"),
        ({"stop": 5}, "must be a string"),
        ({"num_beams": 2}, "not 'num_beams'"),
    ],
)
def test_bad_options_are_named(twin, options, message):
    with pytest.raises(NimbertError, match=message):
        loaded(twin("gpt2")).generate("a", **options)


def test_an_encoder_or_broken_weights_write_nothing(twin, tmp_path):
    with pytest.raises(NimbertError, match="does not write text"):
        loaded(twin()).generate("a")
    folder = shutil.copytree(twin("gpt2"), tmp_path / "model")
    edit_weights(folder, lambda weights: weights["transformer.ln_f.bias"].fill(np.nan))
    with pytest.raises(NimbertError, match="not finite"):
        loaded(folder).generate("a")
