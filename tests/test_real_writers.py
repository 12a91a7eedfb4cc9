"""Published models that write, against transformers. They are skipped where they cannot be downloaded."""

import pytest
from support import load_published
from twins import assert_same, reference_scores, scores
from writers import our_logits, their_logits, their_tokens

import nimbert

GPT2, T5 = "distilbert/distilgpt2", "google-t5/t5-small"
PROMPTS = [
    "translate English to German: The train to Leeds leaves at nine.",
    "summarize: The council met on Monday. After three hours it voted, by nine to two, to keep the "
    "library open on Sundays. The cost will be met by closing it an hour earlier on weekdays.",
    "My phone 很慢 😀, so I",
]
_LARGE = [
    T5,
    "openai-community/gpt2",
    "openai-community/openai-gpt",
    "google/flan-t5-small",
    "facebook/bart-base",
    "facebook/bart-large-cnn",
]


@pytest.mark.parametrize("name", [GPT2, *(pytest.param(x, marks=pytest.mark.slow) for x in _LARGE)])
def test_logits_and_texts_equal_transformers(name):
    model = load_published(name, precision="fp32")
    for text, ours in our_logits(name):
        assert_same(ours, their_logits(name, text)[: len(ours)])
    for ours, theirs in (({}, {}), ({"beams": 3}, {"num_beams": 3})):
        length = {} if name.endswith("cnn") else {"max_new_tokens": 16}  # it has limits of its own
        written = [result.tokens for result in model.generate(PROMPTS, **ours, **length)]
        assert written == their_tokens(name, PROMPTS, **theirs, **length)


@pytest.mark.slow
def test_int8_keeps_the_perplexity_and_gives_a_prompt_the_same_text_in_a_batch():
    model = load_published(GPT2)
    assert model.info().precision == "int8"
    rough, exact = (
        nimbert.evaluate(one, PROMPTS[:2]) for one in (model, nimbert.load(GPT2, precision="fp32"))
    )
    assert rough.perplexity == pytest.approx(exact.perplexity, rel=0.01)
    assert model.generate(PROMPTS) == [model.generate(prompt) for prompt in PROMPTS]


@pytest.mark.slow
def test_bart_labels_texts_without_training():
    name, pairs = (
        "facebook/bart-large-mnli",
        [("It rains.", "The street is wet."), ("It rains.", "It is dry.")],
    )
    model = load_published(name, precision="fp32")
    assert_same(scores(model, pairs), reference_scores(name, pairs))
    assert model.predict("I was charged twice", labels=["weather", "billing"]).label == "billing"
