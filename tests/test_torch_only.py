"""XLNet against transformers, and ELMo against the published model's own outputs."""

import json

import h5py
import numpy as np
import pytest
import torch
import transformers
from pretraining import feed_of
from support import DATA, needs_data
from twins import LABELS, WORDS, assert_same, reference, reference_scores, reviews, scores

import nimbert
from nimbert import NimbertError
from nimbert.backends.torch.extra_ops import TorchExtraOps
from nimbert.models import elmo
from nimbert.models.bodies import body_shapes
from nimbert.pretraining.weights import initial_weights, write_pretrained

TEXTS = ["the film was good", "a", "my cat is not a dog " * 5, ("is it good", "the dog was bad")]
ELMO = DATA / "elmo_tiny"


def xlnet_twin(folder, head):
    pieces = [
        "<unk>",
        "<s>",
        "</s>",
        "<cls>",
        "<sep>",
        "<pad>",
        "<mask>",
        "▁",
        *(f"▁{word}" for word in WORDS),
    ]
    tokenizer = transformers.XLNetTokenizer([(piece, -1.0) for piece in pieces])
    tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    sizes = {"d_model": 24, "n_layer": 2, "n_head": 3, "d_inner": 40, "initializer_range": 0.3}
    config = transformers.XLNetConfig(vocab_size=len(tokenizer), id2label=dict(enumerate(LABELS)), **sizes)
    torch.manual_seed(0)
    getattr(transformers, f"XLNet{head}")(config).save_pretrained(folder)
    tokenizer.init_kwargs["model_input_names"] = tokenizer.model_input_names
    tokenizer.save_pretrained(folder)
    return folder


def test_xlnets_states_equal_transformers(tmp_path):
    ours = nimbert.load(xlnet_twin(tmp_path, "Model")).embed(TEXTS, pooling="tokens")
    for states, theirs in zip(ours, reference(tmp_path, TEXTS, "AutoModel"), strict=True):
        assert_same(states, theirs.last_hidden_state[0])


def test_xlnet_classifies_as_in_transformers(tmp_path):
    model = nimbert.load(xlnet_twin(tmp_path, "ForSequenceClassification"))
    assert_same(scores(model, TEXTS), reference_scores(tmp_path, TEXTS))
    assert model.info().precision == "fp32"
    with pytest.raises(NimbertError, match="not in int8"):
        nimbert.load(tmp_path, precision="int8")


@pytest.mark.parametrize("recipe", ["xlnet", "elmo"])
def test_it_learns_to_tag_and_to_answer(tmp_path, recipe):
    (base := tmp_path / "base").mkdir()
    write_pretrained(base, feed_of(recipe).pretext, initial_weights(feed_of(recipe)))
    texts = [f"{a} cat {b}" for a in WORDS for b in WORDS if "cat" not in (a, b)][::3]
    rows = [{"text": text, "entities": [[at := text.index("cat"), at + 3, "PET"]]} for text in texts]
    options = {"model": base, "epochs": 6, "lr": 5e-3, "threads": 1}
    tagger = nimbert.finetune(rows, tmp_path / "tags", **options)
    assert [one.text for one in tagger.predict("good dog " * 30 + "cat film").entities] == ["cat"]
    questions = [{"question": "my", "context": text, "answer": "cat"} for text in texts]
    assert nimbert.finetune(questions, tmp_path / "answers", **options).predict(questions[0]).text == "cat"
    if recipe == "xlnet":
        for name, kind in (("tags", "TokenClassification"), ("answers", "QuestionAnswering")):
            _, loading = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
                tmp_path / name, output_loading_info=True
            )
            assert not loading["missing_keys"]


@pytest.fixture
def published(tmp_path):
    for file, name in (("options.json", "elmo_options.json"), ("lm_weights.hdf5", "elmo_weights.hdf5")):
        (tmp_path / name).symlink_to(ELMO / file)
    return tmp_path


@needs_data
def test_elmo_equals_the_published_outputs(published):
    """Only each file's first sentence was read from a state of zeros."""
    model, texts = (
        nimbert.load(published),
        [one[0] for one in json.loads((ELMO / "sentences.json").read_bytes())],
    )
    base = model.checkpoint
    batch, weights = base.tokenizer.encode(texts, 512).windows, base.weights(body_shapes(base.config))
    ops = TorchExtraOps(
        *({name: torch.tensor(x) for name, x in one.items()} for one in (weights, batch.arrays)),
        batch.lengths,
    )
    layers = torch.stack([ops.join(*both).rows for both in elmo.directions(ops, base.config)])
    for number, (states, mixed) in enumerate(
        zip(layers.split(batch.lengths.tolist(), 1), model.embed(texts, pooling="tokens"), strict=True)
    ):
        with h5py.File(ELMO / f"lm_embeddings_{number}.hdf5") as file:
            np.testing.assert_allclose(states[-1, 1:-1], np.hstack(file["0"][()]), atol=1e-5)
        assert_same(mixed, states.mean(0))


@needs_data
def test_the_published_elmo_is_fine_tuned_with_its_mix(published, tmp_path_factory):
    model = nimbert.finetune(
        reviews(160), tmp_path_factory.mktemp("tuned") / "model", model=published, lr=3e-3, epochs=5
    )
    assert nimbert.evaluate(model, reviews(20, seed=1)).accuracy > 0.9
    assert np.ptp(model.runner.engine.weights["mix.shares.weight"]) > 0
    assert nimbert.load(ELMO).width == 32
