"""Models as torch modules, and on a GPU."""

import copy
import inspect
import pickle
import re

import pytest
import torch
from sentence_transformers import SentenceTransformer
from support import ROOT
from torch.nn import functional
from torch.nn.attention import varlen
from twins import PAIRS, POSITIONS, TEXTS, assert_same, cosines, reference, reference_scores, reviews, scores

import nimbert
from nimbert import NimbertError
from nimbert.backends.torch import ops
from nimbert.runtime import network
from nimbert.runtime.devices import has_gpu
from nimbert.runtime.on_torch import OnTorch
from nimbert.tasks.embed import Embed

LONG = "the good cat " * 100
needs_gpu = pytest.mark.skipif(not has_gpu(), reason="torch sees no GPU")


def test_a_classifier_gives_the_logits_of_transformers(twin):
    module = nimbert.load(twin()).to_torch()
    for texts in (TEXTS, PAIRS):
        assert_same(
            module(texts).detach().numpy(), torch.cat([out.logits for out in reference(twin(), texts)])
        )


@pytest.mark.parametrize("pooling", ["mean", "cls", "max", "tokens"])
def test_vectors_equal_the_engines_for_any_length(twin, monkeypatch, pooling):
    monkeypatch.setattr(network, "TOKEN_BUDGET", 200)
    model, texts = nimbert.load(twin(), precision="fp32"), [*TEXTS, LONG, "a"]
    for ours, expected in zip(
        model.to_torch(pooling=pooling)(texts), model.embed(texts, pooling=pooling), strict=True
    ):
        assert_same(ours.detach().numpy(), expected)


def test_it_behaves_as_a_module(twin):
    module = nimbert.load(twin()).to_torch()
    twin_of_it = copy.deepcopy(module).train()
    draws = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        draws.append(twin_of_it(TEXTS))
    assert torch.equal(draws[0], draws[1])
    assert not torch.equal(draws[0], draws[2])

    draws[0].sum().backward()
    torch.optim.AdamW(twin_of_it.parameters(), 0.1).step()
    assert all(weight.grad is not None for weight in twin_of_it.parameters())
    assert not torch.equal(twin_of_it.eval()(TEXTS), module(TEXTS))
    module.load_state_dict(twin_of_it.state_dict())
    assert torch.equal(twin_of_it(TEXTS), module(TEXTS))
    assert torch.equal(pickle.loads(pickle.dumps(module))(TEXTS), module(TEXTS))
    assert module.double()(TEXTS).dtype == torch.float64


def test_saved_modules_load_everywhere(twin, tmp_path):
    model = nimbert.load(twin(), precision="fp32")
    model.to_torch().save(tmp_path / "classifier")
    assert_same(scores(model, TEXTS), reference_scores(tmp_path / "classifier", TEXTS))

    encoder = model.to_torch(pooling="cls", normalize=True)
    encoder.get_parameter("blocks.1.feed_forward.down.weight").data *= 2
    encoder.save(tmp_path / "encoder")
    expected = encoder(TEXTS).detach().numpy()
    assert_same(nimbert.load(tmp_path / "encoder", precision="fp32").embed(TEXTS), expected)
    assert_same(SentenceTransformer(str(tmp_path / "encoder"), device="cpu").encode(TEXTS), expected)
    with pytest.raises(NimbertError, match="already exists"):
        encoder.save(tmp_path / "classifier")


def test_the_example_in_the_docs_learns(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    code, names = re.search(r"```python\n(.*?)```", (ROOT / "docs/research.md").read_text(), re.DOTALL)[1], {}
    exec(code, names)
    assert names["accuracy"] > 0.8
    assert nimbert.load("my-encoder", precision="fp32").embed("hello").shape == (384,)


def test_the_tour_quotes_the_code_as_it_is():
    tour = (ROOT / "docs/research.md").read_text(encoding="utf-8").partition("## From the formula")[2]
    quotes = re.findall(r"\]\(\.\./(src/[^)]+)\)[^\n]*(?:\n[^\n]+)*\n\n```python\n(.*?)```", tour, re.DOTALL)
    assert len(quotes) == tour.count("```python") > 0
    for file, quote in quotes:
        source = (ROOT / file).read_text(encoding="utf-8")
        assert all(line.strip() in source for line in quote.splitlines())


def on_torch(model, device, *, bf16):
    gpu = OnTorch(model.checkpoint.config, model.runner.engine.weights, bf16=bf16, device=device)
    (vectors,) = gpu.outputs(
        Embed("mean", False), [model.checkpoint.tokenizer.encode([*TEXTS, LONG], POSITIONS)]
    )
    return vectors


def test_the_gpus_path_on_the_cpu_with_a_stand_in_for_its_attention(twin, monkeypatch):
    signature, calls = inspect.signature(varlen.varlen_attn), []

    def stand_in(*given, **named):
        q, k, v, q_bounds, k_bounds, longest_q, longest_k, scale = signature.bind(
            *given, **named
        ).arguments.values()
        assert (q.dtype, q_bounds.dtype, k_bounds.dtype) == (torch.bfloat16, torch.int32, torch.int32)
        assert (q_bounds.diff().max(), k_bounds.diff().max()) == (longest_q, longest_k)
        calls.append(len(q))
        parts = [
            x.transpose(0, 1).split(b.diff().tolist(), 1)
            for x, b in ((q, q_bounds), (k, k_bounds), (v, k_bounds))
        ]
        mixed = [
            functional.scaled_dot_product_attention(*one, scale=scale) for one in zip(*parts, strict=True)
        ]
        return torch.cat(mixed, 1).transpose(0, 1)

    monkeypatch.setattr(varlen, "varlen_attn", stand_in)
    monkeypatch.setattr(ops, "_flash_takes", lambda *_: True)
    model = nimbert.load(twin(spread=0.05), precision="fp32", device="cpu")
    assert cosines(on_torch(model, "cpu", bf16=True), model.embed([*TEXTS, LONG])).min() > 0.9995
    assert calls


def test_no_tensor_is_left_behind_on_the_cpu(twin):
    module = nimbert.load(twin()).to_torch().to("meta").train()  # a device that refuses to mix with the CPU
    module([*TEXTS, LONG]).sum().backward()
    assert all(weight.grad.is_meta for weight in module.parameters())


@pytest.mark.skipif(has_gpu(), reason="torch sees a GPU")
def test_asking_for_a_gpu_that_is_not_there(twin, tmp_path):
    assert nimbert.load(twin()).device == "cpu"
    with pytest.raises(NimbertError, match="sees no GPU"):
        nimbert.load(twin(), device="cuda")
    with pytest.raises(NimbertError, match="sees no GPU"):
        nimbert.finetune(reviews(20), tmp_path, model=twin(), device="cuda")


@needs_gpu
def test_a_gpu_predicts_as_the_cpu_does(twin):
    name, texts = twin(spread=0.05, hidden_size=96), [*TEXTS, LONG]
    expected = nimbert.load(name, precision="fp32", device="cpu").embed(texts)
    assert_same(nimbert.load(name, precision="fp32", device="cuda").embed(texts), expected)
    assert cosines(nimbert.load(name).embed(texts), expected).min() > 0.9995


@needs_gpu
def test_a_gpu_trains(twin, tmp_path):
    base = twin(head="MaskedLM", spread=0.05, hidden_size=96)
    model = nimbert.finetune(reviews(200), tmp_path, model=base, lr=2e-3, epochs=5)
    assert (model.device, model.checkpoint.settings["training"]["precision"]) == ("cuda", "bf16")
    assert nimbert.evaluate(model, reviews(40, seed=1)).accuracy == 1
