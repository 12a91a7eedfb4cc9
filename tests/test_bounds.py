"""The kernels use raw addresses. Here every array lies against a page that kills whoever touches it."""

import ctypes
import mmap
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import nimbert
from nimbert.backends.cpu import program, workspace
from nimbert.backends.cpu.decoding import cache
from nimbert.backends.cpu.learning.learner import Learner
from nimbert.memory import round_up
from nimbert.text.batch import Batch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it protects pages through libc")
LONGEST = 128
LENGTHS = st.lists(st.integers(1, LONGEST), min_size=1, max_size=4)
IDS = st.lists(st.sampled_from([0, 7, 50, -1, 10**6, 2**31 - 1, -(2**31)]), min_size=1, max_size=5)
few = settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])


def guarded(values, at_end):
    room = round_up(values.nbytes, mmap.PAGESIZE)
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for guard in (0, mmap.PAGESIZE + room):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + guard), mmap.PAGESIZE, 0)
    start = mmap.PAGESIZE + at_end * (room - values.nbytes)
    copy = pages[start : start + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


@pytest.fixture(params=[True, False], ids=["after", "before"])
def at_end(request, monkeypatch):
    monkeypatch.setattr(workspace, "LARGEST_TEAM", 1)  # or one thread's scratch could run into the next's
    monkeypatch.setattr(
        workspace,
        "allocate",
        lambda sizes: [guarded(np.zeros(size, np.int32), request.param) for size in sizes],
    )
    return request.param


def windows(model, lengths, ids):
    batch = Batch.packed(np.resize(np.int32(ids), sum(lengths)), np.array(lengths))
    return model.checkpoint.tokenizer.complete(batch, {})


def test_a_guard_kills():
    script = "import ctypes, numpy, test_bounds as t; a = t.guarded(numpy.zeros(9, 'u1'), True)"
    command = [sys.executable, "-c", f"{script}; ctypes.string_at(a.ctypes.data + 9, 1)"]
    assert subprocess.run(command, cwd=Path(__file__).parent).returncode == -signal.SIGSEGV


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_inference_stays_within_its_buffers_and_weights(twin, monkeypatch, at_end, family, precision):
    model, copies = nimbert.load(twin(family), precision=precision, threads=1), []
    features = model.runner.engine.pipeline(model.runner.task())._features
    plain_address = workspace.Workspace._address

    def address(self, argument):
        if isinstance(argument, np.ndarray):
            copies.append(argument := guarded(argument, at_end))
        return plain_address(self, argument)

    @few
    @given(LENGTHS, IDS)
    @example([LONGEST], [10**6])
    def check(lengths, ids):
        copies.clear()
        assert np.isfinite(features.run(windows(model, lengths, ids))["result"]).all()

    monkeypatch.setattr(workspace.Workspace, "_address", address)
    monkeypatch.setattr(
        program.Program, "_workspace", lambda self, rows: workspace.Workspace(self._lowering, self._isa, rows)
    )
    check()


@pytest.mark.parametrize("family", ["bert", "mpnet", "modernbert"])
def test_training_stays_within_its_buffers(twin, at_end, family):
    model = nimbert.load(twin(family), precision="fp32")
    config, task = model.checkpoint.config, model.runner.task()

    @few
    @given(LENGTHS)
    @example([LONGEST])
    def check(lengths):
        learner = Learner(
            lambda ops: task.features(ops, config),
            model.runner.engine.weights,
            config.max_tokens,
            sum(lengths),
            1,
        )
        vectors = learner.forward(windows(model, lengths, [5, 7, 50]))
        assert all(np.isfinite(lookup.gradient).all() for lookup in learner.backward(np.ones_like(vectors)))

    check()


@pytest.mark.parametrize("family", ["gpt2", "t5"])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_writing_stays_within_its_buffers_and_its_cache(twin, monkeypatch, at_end, family, precision):
    monkeypatch.setattr(cache, "aligned_zeros", lambda count, dtype: guarded(np.zeros(count, dtype), at_end))
    monkeypatch.setattr(cache, "BUDGET_BYTES", 0)  # so that a text fills it
    model = nimbert.load(twin(family), precision=precision, threads=1)
    decoder = model.runner.engine.decoder(model.runner.writing)

    @few
    @given(LENGTHS, st.integers(1, 33), st.integers(1, 3))
    @example([10 * LONGEST], 16, 1)
    def check(lengths, count, beams):
        decoder._idle.clear()
        options = {"min_new_tokens": count, "max_new_tokens": count, "beams": beams, "long": "truncate"}
        written = model.generate(["a " * length for length in lengths], **options)
        assert [len(one.tokens) for one in written] == [count] * len(lengths)

    check()
