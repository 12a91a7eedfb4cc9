"""The int8 engine's gradients and updates against torch in fp32."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, needs_data
from twins import TEXTS, cosines, reviews

import nimbert
from nimbert.backends import dropout
from nimbert.backends.cpu import isa, jit
from nimbert.backends.cpu.kernels.layout import stride
from nimbert.backends.cpu.kernels.panels import PANEL_HEADER
from nimbert.backends.cpu.learning.adamw import AdamW, Update
from nimbert.backends.cpu.learning.columns import ColumnsToPanels
from nimbert.backends.cpu.learning.learner import Learner
from nimbert.backends.cpu.learning.repack import Repack
from nimbert.backends.cpu.packing import Conditioning, packing_arguments
from nimbert.backends.torch.ops import TorchOps
from nimbert.memory import aligned_zeros
from nimbert.models.bodies import body_shapes
from nimbert.runtime import network
from nimbert.tasks.classify import Classify
from nimbert.text.batch import Batch, bounds_of, runs
from nimbert.training import int8
from nimbert.training.supervised import Supervised

MIXED = [*TEXTS, "good cat " * 60, "bad dog river " * 100]  # the last needs several windows


def error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def gradients(name, texts, *, rough, threads=1, examples=None, **changes):
    """Of every weight but the keys' biases, which the softmax cancels. Dropout is on."""
    checkpoint = nimbert.load(name).checkpoint
    task, config = Classify.of(checkpoint), replace(checkpoint.config, **changes)
    weights = checkpoint.weights(body_shapes(config) | task.head_shapes(config))
    encoded = checkpoint.tokenizer.encode(texts, checkpoint.max_tokens)
    if rough:
        net = int8.Int8Network.of(task, config, weights, threads)
        net.recalibrate_if_due(0, encoded.windows)
    else:
        net = network.Network(task, config, {name: torch.tensor(weight) for name, weight in weights.items()})
    for tensor in net.weights.values():
        tensor.requires_grad_()
    targets = torch.arange(len(texts)) % 2
    objective = Supervised(net, task.loss, encoded, targets, torch.ones(len(texts)), frozen=False)
    for part in examples or [range(len(texts))]:
        for term in objective.losses(np.array(part), "a step"):
            term.backward()
    found = {name: tensor.grad.to_dense().numpy() for name, tensor in net.weights.items()}
    found |= dict(net.engine.gradients()) if rough else {}
    return {name: gradient for name, gradient in found.items() if not name.endswith("key.bias")}


def worst_error(ours, theirs):
    assert ours.keys() == theirs.keys()
    return max((error(ours[name], theirs[name]), name) for name in theirs)


def assert_within_quantisation_error(ours, theirs):
    assert worst_error(ours, theirs)[0] < 0.04


@pytest.mark.parametrize("instructions", isa.supported(), ids=lambda one: one.name)
def test_gradients_equal_fp32_within_quantisation_error(twin, monkeypatch, instructions):
    monkeypatch.setenv("NIMBERT_ISA", instructions.name)
    model = twin(spread=0.05)
    assert_within_quantisation_error(
        gradients(model, MIXED, rough=True), gradients(model, MIXED, rough=False)
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"activation": "relu"},
        {"activation": "gelu_tanh"},
        {"dropout": 0, "attention_dropout": 0},
        {"dropout": 0.5},
    ],
    ids=str,
)
def test_gradients_with_other_settings(twin, changes):
    model = twin("roberta", spread=0.05, intermediate_size=101)
    ours, theirs = (gradients(model, TEXTS, rough=rough, **changes) for rough in (True, False))
    if changes.get("activation") == "relu":  # an input within rounding of zero flips its whole slope
        assert worst_error(ours, theirs)[0] < 0.15
    else:
        assert_within_quantisation_error(ours, theirs)


@pytest.mark.parametrize("family", ["mpnet", "modernbert"])
def test_gradients_through_distances_rotations_and_local_attention(twin, family):
    model = twin(family, spread=0.05)
    ours, theirs = (gradients(model, MIXED, rough=rough, attention_dropout=0.1) for rough in (True, False))
    assert worst_error(ours, theirs)[0] < 0.05  # RoBERTa's keys lose as much to rounding on these texts


@pytest.mark.parametrize("rough", [False, True])
def test_splitting_a_batch_changes_nothing_even_with_dropout(twin, monkeypatch, rough):
    model = twin(spread=0.05)
    whole = gradients(model, MIXED, rough=rough)
    shuffled = gradients(model, MIXED, rough=rough, examples=[[7, 2], [0, 6, 5], [1, 3, 4]])
    monkeypatch.setattr(network, "TOKEN_BUDGET", 40)
    monkeypatch.setattr(int8, "TOKEN_BUDGET", 140)
    for split in (shuffled, gradients(model, MIXED, rough=rough)):
        if rough:
            assert_within_quantisation_error(split, whole)
        else:
            assert worst_error(split, whole)[0] < 1e-4


def test_the_small_gradients_of_many_tokens_are_not_rounded_away(twin):
    model = twin(spread=0.05, max_position_embeddings=512, num_hidden_layers=4)
    texts = [row["review"] for row in reviews(2, padding=500)]
    ours, theirs = (gradients(model, texts, rough=rough) for rough in (True, False))
    # Rounding errors of 1/127 of the largest token's add up like noise. A bias would be several times that.
    assert worst_error(ours, theirs)[0] < np.sqrt(1024 / 12) / 127


@pytest.mark.slow
@needs_data
@pytest.mark.parametrize("pattern", ["sst2/stsa.binary.dev", "bbc_news/*/001.txt"])
def test_a_real_checkpoints_gradients_point_the_same_way(pattern):
    lines = [file.read_text(encoding="latin-1") for file in sorted(DATA.glob(pattern))]
    texts = lines[:2] if len(lines) > 1 else [line[2:] for line in lines[0].splitlines()[:32]]
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    ours, theirs = (gradients(name, texts, rough=rough) for rough in (True, False))
    whole = (np.concatenate([found[weight].ravel() for weight in theirs]) for found in (ours, theirs))
    assert cosines(*whole) > 0.98
    assert min(cosines(ours[weight].ravel(), theirs[weight].ravel()) for weight in theirs) > 0.95


@pytest.mark.parametrize("instructions", [x for x in isa.supported() if x.pair_dot], ids=lambda one: one.name)
@pytest.mark.parametrize(("centre", "deviation"), [(0, 1), (100, 1e-2), (1, 1e-6)])
def test_no_pair_in_a_gradients_product_can_saturate(instructions, centre, deviation):
    rows, width = 77, 16 * instructions.tile[1]  # one panel
    x = aligned_zeros(128 * stride(width), np.float32).reshape(128, -1)
    x[:rows, :width] = np.random.default_rng(0).normal(centre, deviation, (rows, width))
    inputs, forward, backward = (aligned_zeros(1 << 16, np.uint8) for _ in range(3))
    biases, sums, scales = (aligned_zeros(256, np.float32) for _ in range(3))
    jit.run(ColumnsToPanels(width), instructions, np.array([1, 0, rows], np.int32), x, inputs, sums)
    plain = Conditioning(np.zeros(width, np.float32), np.ones(width, np.float32))
    arguments = packing_arguments(x, biases, plain, forward)
    jit.run(
        Repack(rows, width, updating=False, centred=False), instructions, *arguments, backward, scales, sums
    )
    for panel in (inputs, backward):
        pairs = panel[4 * len(PANEL_HEADER) * width :].view(np.int8).reshape(-1, 2).astype(int)
        assert 120 < np.abs(pairs.sum(1)).max() <= 128


def test_a_team_of_threads_does_not_change_a_bit(twin, monkeypatch):
    monkeypatch.setattr("nimbert.backends.cpu.learning.learner._WIDEST_FOR_LANES", 0)
    one, three = (gradients(twin(), MIXED, rough=True, threads=threads) for threads in (1, 3))
    assert all(np.array_equal(one[name], three[name]) for name in one)


@pytest.mark.parametrize("how", ["first", "last", "mean"])
def test_norm_dropout_and_pooling_gradients_are_exact(how):
    def forward(ops):
        x = ops.layer_norm(ops.embed({"table": ops.input("ids")}), "norm", 1e-5)
        return ops.pool(ops.dropout(x, "site", 0.3), how)

    random, lengths = np.random.default_rng(0), np.array([3, 1, 20])
    shapes = {"table.weight": (24, 78), "norm.weight": 78, "norm.bias": 78}
    weights = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    arrays = {"ids": np.arange(24), dropout.ROW_KEYS: dropout.keys(0, np.arange(24))}
    tensors = {name: torch.tensor(weight, requires_grad=True) for name, weight in weights.items()}
    expected = forward(TorchOps(tensors, {name: torch.tensor(a) for name, a in arrays.items()}, lengths)).rows
    pull = random.normal(size=(3, 78)).astype(np.float32)
    expected.backward(torch.tensor(pull))

    learner = Learner(forward, weights, 32, 32, 1)
    assert error(learner.forward(Batch(bounds_of(lengths), arrays)), expected.data.numpy()) < 1e-6
    found = {"table.weight": learner.backward(pull)[0].gradient, **dict(learner.gradients())}
    assert worst_error(found, {name: tensor.grad.numpy() for name, tensor in tensors.items()})[0] < 1e-5


def test_adamw_follows_torch_despite_its_short_moments():
    random = np.random.default_rng(0)
    start = random.normal(0, 0.05, 1024).astype(np.float32)
    ours, moments, theirs = start.copy(), np.zeros(1024, np.int32), torch.tensor(start)
    reference = torch.optim.AdamW([theirs], lr=1e-4, weight_decay=0.5)
    for step in range(1, 2001):  # gradients shrink, which a second moment rounded to nearest would not notice
        gradient = ((random.normal(size=1024) + 0.3) * 0.999**step).astype(np.float32)
        constants = Update(step, 1e-4, (0.9, 0.999), 1e-8, 0.5, 0.25).constants(decayed=True)
        jit.run(AdamW(1024), isa.chosen(), constants, ours, gradient, moments)
        theirs.grad = torch.tensor(gradient * 0.25)
        reference.step()
    assert error(ours - start, theirs.numpy() - start) < 0.02


def test_a_gradient_adds_up_over_a_thousand_pieces():
    random = np.random.default_rng(0)
    x, matrix, pull = (random.normal(size=shape).astype(np.float32) for shape in ((8, 64), (32, 64), (8, 32)))
    weights = {"table.weight": x, "w.weight": matrix, "w.bias": np.zeros(32, np.float32)}
    learner = Learner(lambda ops: ops.linear(ops.embed({"table": ops.input("ids")}), "w"), weights, 8, 8, 1)
    learner.forward(Batch(bounds_of([8]), {"ids": np.arange(8)}))
    pulls = pull + random.normal(0, 0.3, (1000, 8, 32)).astype(np.float32)
    for one in pulls:
        learner.backward(one)
    expected = pulls.sum(0).T @ x
    assert error(dict(learner.gradients())["w.weight"], expected) < 0.05
    assert learner.gradient_norm() == pytest.approx(
        np.hypot(*map(np.linalg.norm, (expected, pulls.sum((0, 1))))), rel=0.01
    )


def test_recalibrating_follows_an_outlier_that_drifts():
    random = np.random.default_rng(0)
    x, matrix = (random.normal(size=shape).astype(np.float32) for shape in ((64, 128), (32, 128)))
    weights = {"table.weight": x, "w.weight": matrix, "w.bias": np.zeros(32, np.float32)}
    learner = Learner(lambda ops: ops.linear(ops.embed({"table": ops.input("ids")}), "w"), weights, 64, 64, 1)
    batch = Batch(bounds_of([64]), {"ids": np.arange(64)})

    def miss():
        return np.std(learner.forward(batch) - x @ matrix.T)

    calm = miss()
    x[:, 5] += 300
    assert miss() > 10 * calm
    learner.recalibrate()
    assert miss() < 1.5 * calm


def test_masks_drop_at_the_rate_and_independently():
    rows, columns = dropout.keys("step", np.arange(2000)), dropout.column_keys("site", 768)
    dropped = rows[:, None] * columns < dropout.threshold(0.1)
    assert dropped.mean() == pytest.approx(0.1, abs=0.001)
    assert dropped.sum(1).var() == pytest.approx(768 * 0.09, rel=0.1)
    assert dropped.sum(0).var() == pytest.approx(2000 * 0.09, rel=0.15)
    other = dropout.keys("next step", np.arange(2000))[:, None] * columns < dropout.threshold(0.1)
    for neighbours in (dropped & other, dropped[1:] & dropped[:-1], dropped[:, 1:] & dropped[:, :-1]):
        assert neighbours.mean() == pytest.approx(0.01, abs=0.0005)


@given(st.lists(st.integers(1, 60), max_size=30), st.integers(1, 100))
def test_runs_cover_every_sequence_within_the_budget(lengths, budget):
    lengths = np.array(lengths, np.int64)
    found = list(runs(lengths, budget))
    assert [index for run in found for index in run] == list(range(len(lengths)))
    assert all(len(run) == 1 or lengths[run].sum() <= budget for run in found)
