"""The models that write, given the right text: against transformers, and int8 against fp32."""

import shutil

import numpy as np
import pytest
import torch
from twins import assert_same, cosines, edit_weights
from writers import WRITERS, our_logits, taught, their_logits

import nimbert
from nimbert.models.transformer import is_sinusoidal
from nimbert.runtime.network import Network
from nimbert.training import int8
from nimbert.training.supervised import objective_for


@pytest.mark.parametrize("family", WRITERS)
def test_logits_equal_transformers(twin, family):
    for text, ours in our_logits(twin(family)):
        theirs = their_logits(twin(family), text)
        assert_same(ours, theirs[:-1] if family == "openai-gpt" else theirs)  # it has no closing token


@pytest.mark.parametrize("family", WRITERS)
def test_both_back_ends_give_the_same_losses(twin, family):
    task, config, weights, texts, encoded = taught(twin(family))
    network = Network(task, config, {name: torch.tensor(weight) for name, weight in weights.items()})
    (outputs,) = nimbert.load(twin(family), precision="fp32").runner.outputs(task, texts)
    assert_same(outputs.values, network.features(encoded.windows))


def gradients(name, *, rough, threads=1, parts=((0, 1, 2, 3, 4),)):
    task, config, weights, _, encoded = taught(name)
    if rough:
        network = int8.Int8Network.of(task, config, weights, threads)
        network.recalibrate_if_due(0, encoded.windows)
    else:
        network = Network(task, config, {name: torch.tensor(weight) for name, weight in weights.items()})
    learnt = {
        name: x.requires_grad_() for name, x in network.weights.items() if not is_sinusoidal(config, name)
    }
    objective = objective_for(network, task.loss)(
        network, task.loss, encoded, torch.tensor(encoded.read("next")), frozen=False
    )
    for part in parts:
        for term in objective.losses(np.array(part), "a step"):
            term.backward()
    found = {name: tensor.grad.to_dense().numpy() for name, tensor in learnt.items()}
    if rough:
        held = dict(network.engine.gradients())
        whole = np.linalg.norm(np.concatenate([gradient.ravel() for gradient in held.values()]))
        assert network.engine.gradient_norm() == pytest.approx(whole, rel=0.01)
        found |= held
    return {name: gradient for name, gradient in found.items() if not name.endswith("key.bias")}


@pytest.mark.parametrize("family", WRITERS)
def test_int8_gradients_follow_fp32_with_dropout_on(twin, family):
    # With ReLU, an input within rounding of zero would flip its whole slope.
    folder = twin(family, spread=0.05, **{"feed_forward_proj": "gelu"} if family == "t5" else {})
    ours, theirs = gradients(folder, rough=True, parts=[[3, 0], [4, 1, 2]]), gradients(folder, rough=False)
    assert ours.keys() == theirs.keys()
    for name, exact in theirs.items():
        assert cosines(ours[name].ravel(), exact.ravel()) > 0.99, name
        assert np.linalg.norm(ours[name]) == pytest.approx(np.linalg.norm(exact), rel=0.04), name


def test_int8_gradients_are_not_swamped_by_what_all_rows_of_the_table_share(twin, tmp_path):
    def shift(weights):
        weights["transformer.wte.weight"][:, :4] += 2

    edit_weights(folder := shutil.copytree(twin("gpt2", spread=0.05), tmp_path / "model"), shift)
    ours, theirs = (
        gradients(folder, rough=rough)["blocks.1.feed_forward.down.weight"] for rough in (True, False)
    )
    assert cosines(ours.ravel(), theirs.ravel()) > 0.99


def test_threads_do_not_change_a_bit_of_a_gradient(twin):
    one, three = (gradients(twin("t5"), rough=True, threads=threads) for threads in (1, 3))
    assert all(np.array_equal(one[name], three[name]) for name in one)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_no_token_sees_a_later_one(twin, precision):
    model = nimbert.load(twin("gpt2"), precision=precision)
    (outputs,) = model.runner.outputs(model.runner.task(), ["good " * 10 + "cat", "good " * 10 + "dog 42"])
    first, second = np.split(outputs.values, outputs.encoded.read_bounds[1:-1])
    assert np.array_equal(first[:49], second[:49])
    assert first[49, 0] != second[49, 0]
