"""Every family gives transformers' answers at fp32, on both back ends."""

import shutil

import numpy as np
import pytest
import torch
from twins import PAIRS, POSITIONS, TEXTS, assert_same, reference, reference_scores, scores

import nimbert
from nimbert.models.bodies import body_shapes
from nimbert.runtime.network import Network
from nimbert.tasks.classify import Classify

FAMILIES = {
    "bert": {"family": "bert"},
    "bert, tanh GELU": {"family": "bert", "hidden_act": "gelu_new"},
    "distilbert": {"family": "distilbert"},
    "roberta": {"family": "roberta", "type_vocab_size": 1, "layer_norm_eps": 1e-5},
    "xlm-roberta": {"family": "xlm-roberta", "type_vocab_size": 1},
    "ernie 1.0": {"family": "ernie", "hidden_act": "relu"},
    "ernie 3.0": {"family": "ernie", "use_task_id": True, "type_vocab_size": 4},
    "mpnet": {"family": "mpnet"},
    "modernbert": {"family": "modernbert"},
    "modernbert, mean": {
        "family": "modernbert",
        "classifier_pooling": "mean",
        "classifier_activation": "silu",
    },
}


@pytest.fixture(params=FAMILIES.values(), ids=FAMILIES)
def folder(request, twin):
    return twin(**request.param)


def test_every_layer_equals_transformers(folder):
    model = nimbert.load(folder, precision="fp32")
    for text, theirs in zip(TEXTS + PAIRS, reference(folder, TEXTS + PAIRS), strict=True):
        ours = model.inspect(text)
        assert_same(ours.hidden_states, torch.cat(theirs.hidden_states))
        assert_same(ours.attention, torch.cat(theirs.attentions))
        assert len(ours.tokens) == ours.hidden_states.shape[1]


def test_scores_equal_transformers(folder):
    assert_same(
        scores(nimbert.load(folder, precision="fp32"), TEXTS + PAIRS), reference_scores(folder, TEXTS + PAIRS)
    )


def test_truncation_equals_transformers(folder):
    model = nimbert.load(folder, precision="fp32")
    long, other = "good film " * POSITIONS, "bad cat dog " * POSITIONS
    texts = [long, (long, "cat"), ("cat", long), (long, other), (other, long)]
    theirs = reference_scores(folder, texts, truncation=True, max_length=model.checkpoint.max_tokens)
    assert_same(scores(model, texts, long="truncate"), theirs)


def test_torch_back_end_equals_transformers(folder):
    checkpoint = nimbert.load(folder).checkpoint
    task, config = Classify.of(checkpoint), checkpoint.config
    weights = checkpoint.weights(body_shapes(config) | task.head_shapes(config))
    network = Network(task, config, {name: torch.tensor(weight) for name, weight in weights.items()})
    theirs = torch.cat([out.logits for out in reference(folder, TEXTS + PAIRS)])
    texts = checkpoint.tokenizer.encode(TEXTS + PAIRS, 128)
    logits = network.head(network.features(texts.windows), texts)
    assert_same(logits.numpy(), theirs)


@pytest.mark.parametrize("pooling", ["mean", "cls", "max"])
@pytest.mark.parametrize("normalize", [False, True])
def test_sentence_transformers_folders(twin, tmp_path, pooling, normalize):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

    modules = [Transformer(str(twin(head="")), max_seq_length=16), Pooling(78, pooling)]
    theirs = SentenceTransformer(modules=[*modules, Normalize()] if normalize else modules, device="cpu")
    theirs.save(str(tmp_path), create_model_card=False)
    assert_same(nimbert.load(tmp_path, precision="fp32").embed(TEXTS, long="truncate"), theirs.encode(TEXTS))


def test_a_module_we_lack_is_refused_rather_than_skipped(twin, tmp_path):
    shutil.copytree(twin(head=""), tmp_path, dirs_exist_ok=True)
    (tmp_path / "modules.json").write_text(
        '[{"path": "", "type": "x.Transformer"}, {"path": "2", "type": "x.LSTM"}]'
    )
    with pytest.raises(nimbert.NimbertError, match="LSTM module"):
        nimbert.load(tmp_path).embed(["a"])


def test_token_vectors_equal_transformers(twin):
    vectors = nimbert.load(twin(), precision="fp32").embed(TEXTS, pooling="tokens")
    for ours, theirs in zip(vectors, reference(twin(), TEXTS), strict=True):
        assert_same(ours, theirs.hidden_states[-1][0])


def test_a_bare_encoder_does_not_pass_for_a_classifier(twin):
    model = nimbert.load(twin(head=""), precision="fp32")
    with pytest.raises(nimbert.NimbertError, match="no head to predict with"):
        model.predict(TEXTS)
    assert np.array_equal(
        [result.vector for result in model.predict(TEXTS, task="embed")], model.embed(TEXTS)
    )
