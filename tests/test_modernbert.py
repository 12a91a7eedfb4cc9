"""What ModernBERT alone has: long texts, local attention, and layers that differ."""

import shutil

import numpy as np
import pytest
import torch
from twins import TEXTS, WORDS, assert_same, cosines, edit_json, reference, reference_scores, reviews, scores

import nimbert
from nimbert.compression.cuts import Shape, cut
from nimbert.tasks.classify import Classify


@pytest.fixture
def long_reader(twin):
    return twin("modernbert", head="", spread=0.1, max_position_embeddings=8192)


def text_of(words):
    return " ".join(np.random.default_rng(words).choice(WORDS, words))


def test_a_long_text_is_one_window_on_both_back_ends(long_reader):
    texts, model = [text_of(1300), "my cat", text_of(600)], nimbert.load(long_reader, precision="fp32")
    on_torch = model.to_torch(pooling="tokens")(texts)
    rough = nimbert.load(long_reader, precision="int8").embed(texts, pooling="tokens")
    for i, out in enumerate(reference(long_reader, texts, "AutoModel")):
        theirs = out.last_hidden_state[0].numpy()
        assert_same(model.embed(texts[i], pooling="tokens"), theirs)
        assert_same(on_torch[i].detach().numpy(), theirs)
        assert cosines(rough[i], theirs).min() > 0.999


def test_what_training_keeps_is_linear_in_the_length(long_reader):
    module, kept = nimbert.load(long_reader).to_torch(pooling="mean"), []
    for words in (1000, 4000):
        sizes = {}

        def note(tensor, sizes=sizes):
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            module([text_of(words)])
        kept.append(sum(sizes.values()))
    assert kept[1] < 4.4 * kept[0]


def test_a_result_is_the_same_in_any_batch(long_reader):
    texts = [text_of(words) for words in (1100, 3, 40, 77)]
    alone = [nimbert.load(long_reader, precision="int8", threads=1).embed(text) for text in texts]
    assert np.array_equal(nimbert.load(long_reader, precision="int8", threads=2).embed(texts), alone)


@pytest.mark.parametrize("family", ["modernbert", "mpnet"])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_it_learns_and_transformers_loads_the_result(twin, tmp_path, family, precision):
    base, out = twin(family, head="", spread=0.05), tmp_path / "model"
    model = nimbert.finetune(reviews(100), out, model=base, precision=precision, epochs=6, lr=2e-3)
    assert nimbert.evaluate(model, reviews(40, seed=1)).accuracy > 0.9
    assert_same(scores(nimbert.load(out, precision="fp32"), TEXTS), reference_scores(out, TEXTS))


@pytest.mark.parametrize("family", ["modernbert", "mpnet"])
def test_it_adapts_to_raw_text(twin, tmp_path, family):
    (corpus := tmp_path / "corpus.txt").write_text("\n\n".join(map(text_of, range(20, 80))))
    model = nimbert.pretrain(corpus, out=tmp_path / "out", from_=twin(family, head="MaskedLM"), steps=2)
    mask = "<mask>" if family == "mpnet" else "[MASK]"
    (theirs,) = reference(tmp_path / "out", [f"my {mask}"], "AutoModelForMaskedLM")
    assert model.predict("my [MASK]").candidates[0][0].score == pytest.approx(
        float(theirs.logits[0, 2].softmax(0).max()), rel=0.1
    )


def test_seq2seq_needs_marks_around_a_text(twin, tmp_path):
    base = shutil.copytree(twin("modernbert"), tmp_path / "base")
    edit_json(base / "tokenizer.json", post_processor=None)
    edit_json(base / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    with pytest.raises(nimbert.NimbertError, match="marks no start and end"):
        nimbert.finetune([{"source": "a", "target": "cat"}] * 4, tmp_path / "out", model=base, task="seq2seq")


def test_a_cut_keeps_each_layers_kind(twin, tmp_path):
    parent = nimbert.load(twin("modernbert")).checkpoint
    cut(parent, Classify.of(parent), Shape(2, 0, 64), parent.tokenizer.encode(TEXTS, 64), tmp_path)
    model = nimbert.load(tmp_path, precision="fp32")
    assert (model.info().layers, model.checkpoint.config.feed_forward) == (2, 64)
    assert_same(scores(model, TEXTS), reference_scores(tmp_path, TEXTS))


@pytest.mark.parametrize(
    "changes", [{"model_type": "bert"}, {"d_model": 39}, {"scale_embedding": True}], ids=str
)
def test_a_decoder_that_we_lack_is_refused(twin, tmp_path, changes):
    shutil.copytree(twin("joined"), tmp_path, dirs_exist_ok=True)
    edit_json(
        tmp_path / "config.json", decoder=nimbert.load(tmp_path).checkpoint.hub_config["decoder"] | changes
    )
    with pytest.raises(nimbert.NimbertError, match="decoder"):
        nimbert.load(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"norm_bias": True},
        {"layer_types": ["full_attention"]},
        {"max_position_embeddings": 10**12},
        {"rope_parameters": {"full_attention": {"rope_type": "yarn"}}},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_variant_that_we_lack_is_refused(twin, tmp_path, changes):
    shutil.copytree(twin("modernbert"), tmp_path, dirs_exist_ok=True)
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(nimbert.NimbertError, match="must"):
        nimbert.load(tmp_path)
