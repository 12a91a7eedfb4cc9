"""The kernels against NumPy, on every instruction set that this machine runs."""

import math

import llvmlite.binding as llvm
import numpy as np
import pytest
from twins import assert_same

from nimbert.backends.cpu import isa, jit
from nimbert.backends.cpu.graph import RESULT, record
from nimbert.backends.cpu.kernels.linear import Linear
from nimbert.backends.cpu.packing import Conditioning, Packer
from nimbert.backends.cpu.program import Program
from nimbert.text.batch import Batch, bounds_of

SETS = dict.fromkeys(form for one in isa.supported() for form in (one, one.unpaired))
every_set = pytest.mark.parametrize(
    "instructions", SETS, ids=lambda one: one.name + "-paired" * bool(one.pair_dot)
)
HADAMARD = np.array([[(-1) ** (i & j).bit_count() for j in range(64)] for i in range(64)], np.float64)


def run(forward, x, lengths, weights=None, int8=None, instructions=None):
    weights = {name: weight.astype(np.float32) for name, weight in (weights or {}).items()}
    graph = record(lambda ops: forward(ops, ops.input("x", x.shape[1])), weights, 128)
    packer = Packer(
        weights, str([hash(weight.tobytes()) for weight in weights.values()]), instructions or isa.chosen()
    )
    return Program(graph, packer, int8 or {}).run(Batch(bounds_of(lengths), {"x": x.astype(np.float32)}))[
        RESULT
    ]


def unconditioned(depth):
    return {"w": Conditioning(np.zeros(depth, np.float32), np.ones(depth, np.float32))}


def linear(x, weight, int8=None, instructions=None, activation=None):
    weights = {"w.weight": weight, "w.bias": np.zeros(len(weight))}
    return run(
        lambda ops, x: ops.linear(x, "w", activation=activation), x, [len(x)], weights, int8, instructions
    )


def attend(x, lengths, int8, instructions):
    """Self-attention after an identity layer, whose precision it follows."""

    def forward(ops, x):
        x = ops.linear(x, "w")
        return ops.attention(x, x, x, heads=2, scale=0.05, dropout=0, tap="")

    identity = {"w.weight": np.eye(x.shape[1]), "w.bias": np.zeros(x.shape[1])}
    return run(forward, x, lengths, identity, int8, instructions)


@every_set
@pytest.mark.parametrize("rows", range(1, 8))
def test_floats_at_sizes_that_fit_no_tile(instructions, rows):
    random = np.random.default_rng(rows)
    x, weight = random.normal(size=(rows, 312)), random.normal(size=(77, 312))
    assert_same(linear(x, weight, instructions=instructions), x @ weight.T)


@every_set
def test_integer_sums_are_exact_at_the_extremes(instructions):
    # Inputs are made so that, once rotated, they are these very integers and their scales are 1.
    random = np.random.default_rng(0)
    x, weight = (random.choice([-127, 127, 126, -1, 0], (rows, 1024)) for rows in (9, 77))
    x[0], x[1], weight[0], weight[1], x[:, 0], weight[:, 0] = 127, -127, 127, -127, 127, 127
    if instructions.pair_dot:  # each pair is shared out, or left to cancel
        first, second = weight[:, 0::2], weight[:, 1::2]
        first[:, 1::2] = np.sign(first[:, 1::2]) * 64
        second[:] = np.clip(first + second, -127, 127) - first
    unrotated_x, unrotated_weight = (
        (a.reshape(-1, 64) @ HADAMARD / 64).reshape(a.shape) for a in (x, weight)
    )
    sums = 64 * linear(unrotated_x, unrotated_weight, unconditioned(1024), instructions)
    assert np.array_equal(sums, x @ weight.T)


@every_set
@pytest.mark.parametrize("pair", [(1, 1), (-1, -1), (127, 126), (0.5, 126.5), (1, -1), (1, 0)])
def test_the_largest_inputs_saturate_no_pair_of_weights(instructions, pair):
    x, weight = np.repeat([[1.0], [-1.0]], 128, 1), np.tile(pair, (1, 64))
    unrotated = ((a.reshape(-1, 64) @ HADAMARD / 64).reshape(a.shape) for a in (x, weight))
    sums = 64 * linear(*unrotated, unconditioned(128), instructions)
    np.testing.assert_allclose(sums, x @ weight.T, rtol=1.01 / 127, atol=1e-4)  # a step in each pair's sum


@every_set
def test_conditioning_tames_an_outlier_channel(instructions):
    random = np.random.default_rng(0)
    x, weight = random.normal(size=(40, 312)), random.normal(size=(77, 312))
    x[:, 5] += 300
    conditioning = Conditioning.balancing(x.mean(0), x.std(0), [weight])
    raw, tamed = (
        np.std(linear(x, weight, int8, instructions) - x @ weight.T)
        for int8 in (unconditioned(312), {"w": conditioning})
    )
    assert tamed < 0.015 * math.sqrt(312) < raw / 3


@pytest.mark.parametrize(
    ("activation", "exact"),
    [
        ("gelu", np.vectorize(lambda x: x * math.erfc(-x / math.sqrt(2)) / 2)),
        ("gelu_tanh", lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
        ("tanh", np.tanh),
        ("relu", lambda x: np.maximum(x, 0)),
    ],
)
def test_activations(activation, exact):
    x = np.concatenate([np.linspace(-9, 9, 2001), [-1e4, -50, 50, 1e4]]).astype(np.float32)[:, None]
    for int8, tolerance in ((None, 1e-6), (unconditioned(1), 5e-4)):
        result = linear(x, np.ones((1, 1)), int8, isa.chosen().unpaired, activation)  # so 1 stays exact
        np.testing.assert_allclose(result, exact(x.astype(np.float64)), rtol=1e-6, atol=tolerance)


@every_set
@pytest.mark.parametrize("head_width", [26, 80])
@pytest.mark.parametrize("rounded", [False, True])
def test_attention(instructions, head_width, rounded):
    lengths = [1, 16, 17, 33, 2, 128, 48]
    x = np.random.default_rng(0).normal(size=(sum(lengths), 2 * head_width))
    int8 = unconditioned(x.shape[1]) if rounded else None
    expected = []
    for sequence in np.split(linear(x, np.eye(x.shape[1]), int8, instructions), np.cumsum(lengths)[:-1]):
        heads = np.stack(np.split(sequence.astype(np.float64), 2, axis=1))
        weights = np.exp(0.05 * heads @ heads.swapaxes(1, 2))
        expected.append(np.hstack(list(weights / weights.sum(2, keepdims=True) @ heads)))

    result = attend(x, lengths, int8, instructions)
    if rounded:
        assert np.abs(result - np.vstack(expected)).max() < 0.02 * np.abs(x).max()
        assert np.linalg.norm(result - np.vstack(expected)) < 0.005 * np.linalg.norm(result)
    else:
        assert_same(result, np.vstack(expected))
    with pytest.raises(ValueError, match="from 1 to 128"):
        attend(x, [len(x)], int8, instructions)


@every_set
@pytest.mark.parametrize("value", [0.0, -3.0, 1e4])
def test_rounded_attention_cannot_overflow(instructions, value):
    x, int8 = np.full((255, 52), value), unconditioned(52)  # every weight and value at the top of its range
    expected = linear(x, np.eye(52), int8, instructions)
    np.testing.assert_allclose(attend(x, [128, 127], int8, instructions), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "triple", "instruction"),
    [
        ("avx512-vnni", "x86_64-pc-windows-msvc", "vpdpbusd"),
        ("avx512", "x86_64-unknown-linux-gnu", "vpmaddwd"),
        ("avx-vnni", "x86_64-unknown-linux-gnu", "vpdpbusd"),
        ("avx2", "x86_64-apple-darwin", "vpmaddubsw"),
        ("neon-dot", "aarch64-apple-darwin", "sdot"),
    ],
)
def test_each_set_compiles_to_its_instruction(name, triple, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    instructions = next(one for one in isa.INSTRUCTION_SETS if one.name == name)
    machine = jit.target_machine(instructions, triple)
    assembly = machine.emit_assembly(
        jit.optimized_module(Linear(64, 64, True, None, False), instructions, machine)
    )
    assert instruction in assembly
