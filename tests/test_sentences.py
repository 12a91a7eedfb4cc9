"""Modules, prompts and dimensions, with sentence-transformers as the oracle."""

import numpy as np
import onnxruntime
import pandas
import pytest
import sentence_transformers
import torch
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from support import load_published
from twins import PAIRS, TEXTS, assert_same, cosines

import nimbert
from nimbert import NimbertError

PROMPTS = {"query": "cat: ", "document": "dog ", "other": "river "}


@pytest.fixture(scope="module")
def theirs(twin):
    torch.manual_seed(0)
    modules = [Transformer(str(twin(head="")), max_seq_length=16), Pooling(78), Dense(78, 50), Normalize()]
    modules += [Dense(50, 21, bias=False, activation_function=None), Normalize()]
    return sentence_transformers.SentenceTransformer(
        modules=modules, device="cpu", prompts=PROMPTS, default_prompt_name="other"
    )


@pytest.fixture(scope="module")
def folder(theirs, tmp_path_factory):
    theirs.save(str(path := tmp_path_factory.mktemp("sentences")), create_model_card=False)
    return path


@pytest.mark.parametrize(
    ("ours", "options"),
    [
        ({}, {}),
        ({"prompt": "query"}, {"prompt_name": "query"}),
        ({"prompt": "a film: "}, {"prompt": "a film: "}),
        ({"prompt": ""}, {"prompt": ""}),
        ({"dimensions": 8}, {"truncate_dim": 8}),
        ({"dimensions": 8, "normalize": True}, {"truncate_dim": 8, "normalize_embeddings": True}),
    ],
    ids=str,
)
def test_vectors_are_theirs(theirs, folder, tmp_path, ours, options):
    wanted = theirs.encode(TEXTS, **options)
    assert_same(nimbert.load(folder, precision="fp32").embed(TEXTS, long="truncate", **ours), wanted)
    assert_same(
        nimbert.embed(folder, TEXTS, out=tmp_path / "v.npy", precision="fp32", long="truncate", **ours),
        wanted,
    )
    assert_same(nimbert.SentenceTransformer(folder, precision="fp32").encode(TEXTS, **options), wanted)


def test_a_program_changes_only_its_import(folder):
    def program(kind, **own):
        model = kind(str(folder), device="cpu", truncate_dim=12, **own)
        model.max_seq_length = 9
        documents = model.encode_document(
            TEXTS, batch_size=4, show_progress_bar=False, convert_to_tensor=True
        )
        query = model.encode_query("my cat", convert_to_tensor=True)
        assert (model.get_embedding_dimension(), query.shape) == (12, (12,))
        return torch.cat(
            [model.similarity(query, documents)[0], model.similarity_pairwise(documents, documents.flip(0))]
        )

    assert_same(
        program(nimbert.SentenceTransformer, precision="fp32").numpy(),
        program(sentence_transformers.SentenceTransformer),
    )
    with pytest.raises(NimbertError, match="precision='binary' is not supported"):
        nimbert.SentenceTransformer(folder).encode(TEXTS, precision="binary")


@pytest.mark.parametrize("labels", [1, 3])
def test_a_cross_encoder_is_theirs(twin, labels):
    name = str(twin(id2label={i: f"LABEL_{i}" for i in range(labels)}))
    ours = nimbert.CrossEncoder(name, precision="fp32", max_length=9)
    oracle, pairs = sentence_transformers.CrossEncoder(name, max_length=9), [PAIRS[0], PAIRS[3]]
    assert_same(ours.predict(pairs, apply_softmax=True), oracle.predict(pairs, apply_softmax=True))
    assert_same(ours.predict(pairs[0]), oracle.predict(pairs[0]))
    assert_same(ours.predict(np.array(pairs)), oracle.predict(pairs))
    if labels == 1:
        wanted = oracle.rank("my cat", TEXTS[2:], 3, True)
        assert ours.rank("my cat", pandas.Series(TEXTS[2:], [3, 2, 1, 0]), 3, True) == [
            one | {"score": pytest.approx(one["score"], abs=1e-4)} for one in wanted
        ]


@pytest.mark.parametrize("pooling", ["mean", "tokens"])
def test_a_torch_module_has_the_default_prompt_too(folder, pooling):
    model, texts = nimbert.load(folder, precision="fp32"), ["good film " * 20]
    assert_same(
        model.to_torch(pooling=pooling)(texts)[0].detach().numpy(), model.embed(texts, pooling=pooling)[0]
    )


def test_every_window_opens_with_the_prompt(folder):
    tokenizer = nimbert.load(folder).checkpoint.tokenizer
    windows = tokenizer.encode(["good film " * 20], 16, prompt="my dog ").windows
    for first in windows.bounds[:-1]:
        assert windows.arrays["tokens"][first : first + 3].tolist() == tokenizer.whole(["my dog"])[0][:3]
    assert len(windows) > 2 and set(windows.lengths) == {16}


def test_a_known_model_gets_its_prompts_even_as_a_bundle(twin, tmp_path):
    model = nimbert.load(named := twin(head="").copy(tmp_path / "multilingual-e5-base"), precision="fp32")
    bundle = nimbert.load(nimbert.prepare(named, tmp_path / "bundle"), precision="fp32")
    for one in (model, bundle):
        assert np.array_equal(one.embed("a", prompt="document"), model.embed("passage: a"))


def test_modules_and_prompts_survive_training_and_export(theirs, folder, tmp_path):
    rows = [
        {"question": f"my {word}", "answer": f"the {word}"}
        for word in ["cat", "dog", "film", "card", "apple", "stone"]
    ]
    for _ in range(2):
        nimbert.finetune(
            rows, out := tmp_path / "tuned", model=folder, task="embed", epochs=1, lr=1e-2, overwrite=True
        )
    model, reloaded = nimbert.load(out, precision="fp32"), sentence_transformers.SentenceTransformer(str(out))
    assert_same(model.embed(TEXTS, long="truncate"), reloaded.encode(TEXTS))
    assert not torch.equal(reloaded[2].linear.weight, theirs[2].linear.weight)
    ids = np.array(model.checkpoint.tokenizer.whole(["my cat"]))
    session = onnxruntime.InferenceSession(nimbert.export(out, tmp_path / "m.onnx"))
    (exported,) = session.run(
        None, {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    )
    assert_same(exported, model.embed(["my cat"], prompt=""))


def test_too_many_dimensions_are_refused(folder):
    with pytest.raises(NimbertError, match="at most 21"):
        nimbert.load(folder).embed("a", dimensions=22)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "sentence-transformers/distiluse-base-multilingual-cased-v2",
        "intfloat/e5-small-v2",
        "nomic-ai/modernbert-embed-base",
    ],
)
def test_a_published_model(name):
    texts = [*TEXTS, "Flow past a swept wing, at high speed. " * 70]
    model = load_published(name, precision="fp32")
    wanted = sentence_transformers.SentenceTransformer(name, device="cpu").encode(texts)
    assert_same(model.embed(texts, long="truncate"), wanted)
    assert cosines(nimbert.load(name).embed(texts, long="truncate"), wanted).mean() > 0.999
