"""The same answer in any batch, at any thread count and from any caller."""

import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from twins import PAIRS, TEXTS, WORDS, assert_same, cosines, scores

import nimbert
from nimbert.backends.cpu import isa, threads

_draw = random.Random(0)
MANY = (
    TEXTS
    + PAIRS
    + [" ".join(_draw.choices(WORDS, k=_draw.choice([1, 9, 15, 31, 70, 300]))) for _ in range(40)]
)


@pytest.fixture(scope="module")
def wide(twin):
    """Large enough for threads to share a single text."""
    return twin(hidden_size=312, num_attention_heads=12, intermediate_size=1200, spread=0.05)


@pytest.fixture(scope="module", params=["fp32", "int8"])
def by_threads(request, wide):
    return [nimbert.load(wide, precision=request.param, threads=count) for count in (1, 2, 3, 16)]


@pytest.fixture(scope="module")
def alone(by_threads):
    model = by_threads[0]
    return np.vstack([scores(model, [text]) for text in MANY]), np.vstack(
        [model.embed([text]) for text in MANY]
    )


@given(chosen=st.lists(st.sampled_from(range(len(MANY))), min_size=1, max_size=25), which=st.integers(0, 3))
def test_bit_for_bit_in_any_batch(by_threads, alone, chosen, which):
    texts = [MANY[i] for i in chosen]
    assert np.array_equal(scores(by_threads[which], texts), alone[0][chosen])
    assert np.array_equal(by_threads[which].embed(texts), alone[1][chosen])


def test_many_callers_at_once(by_threads, alone):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: by_threads[1].embed(MANY[i : i + 1 + i % 9]), range(len(MANY))))
    for i, vectors in enumerate(results):
        assert np.array_equal(vectors, alone[1][i : i + len(vectors)])


def test_pickling(by_threads, alone):
    assert np.array_equal(pickle.loads(pickle.dumps(by_threads[1])).embed(MANY), alone[1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_forking(by_threads, alone):
    def child():
        assert np.array_equal(by_threads[1].embed(MANY), alone[1])
        assert np.array_equal(np.vstack([begun, *stream]), np.tile(alone[1][:6], (700, 1)))

    stream = by_threads[1].embed_stream(MANY[:6] * 700)
    begun = next(stream)  # helpers are now at work on the next slab
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def run_script(script, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no timer signal")
def test_ctrl_c_at_any_moment_leaves_the_model_sound(wide):
    script = """if True:
        import nimbert, random, signal, sys
        model = nimbert.load(sys.argv[1], precision="int8", threads=2)
        expected = model.embed("the good film")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for attempt in range(1500):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 1e-3))
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    model.embed(["the good film"] * (1 if attempt % 10 else 300))
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                assert (model.embed("the good film") == expected).all()
        print("sound")
    """
    assert run_script(script, wide) == "sound\n"


def test_an_idle_model_uses_no_processor_time(wide):
    script = """if True:
        import nimbert, sys, time
        model = nimbert.load(sys.argv[1], precision="fp32", threads=4)
        model.embed(["cat"] * 500), model.embed("cat"), time.sleep(0.3)
        before = time.process_time()
        time.sleep(0.5)
        print(time.process_time() - before)
    """
    assert float(run_script(script, wide)) < 0.02


def test_a_stream_reads_only_a_little_ahead(by_threads):
    texts = iter(["cat"] * 100_000)
    assert next(by_threads[1].predict_stream(texts)).label
    assert sum(1 for _ in texts) > 90_000


@pytest.mark.slow
def test_processes_that_fill_one_cache_together_agree(twin, tmp_path, monkeypatch):
    monkeypatch.setenv("NIMBERT_CACHE", str(tmp_path))
    script = "import nimbert, sys; print(nimbert.load(sys.argv[1], precision='int8').embed('a cat').tolist())"
    folder = twin(spread=0.05)
    with ThreadPoolExecutor(4) as pool:
        answers = set(pool.map(lambda _: run_script(script, folder), range(4)))
    assert answers == {run_script(script, folder)}


def test_a_thread_that_outlives_the_main_one_can_predict(wide):
    script = """if True:
        import nimbert, sys, threading
        model = nimbert.load(sys.argv[1], precision="fp32", threads=2)
        model.embed("cat")
        threading.Timer(0.3, lambda: print(len(model.embed(["the good film"] * 300)))).start()
    """
    assert run_script(script, wide) == "300\n"


@pytest.mark.parametrize("name", [one.name for one in isa.supported()[1:]])
def test_every_instruction_set_runs_a_whole_model(twin, monkeypatch, name):
    exact = nimbert.load(twin(spread=0.05), precision="fp32").embed(MANY)
    monkeypatch.setenv("NIMBERT_ISA", name)
    assert nimbert.info().instruction_set == name
    assert_same(nimbert.load(twin(spread=0.05), precision="fp32").embed(MANY), exact)
    assert cosines(nimbert.load(twin(spread=0.05), precision="int8").embed(MANY), exact).min() > 0.999


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"slice/cpu.max": "400000 100000\n", "slice/service/cpu.max": "max 100000\n"}, 4),
        ({}, 64),
    ],
)
def test_threads_obey_a_container_quota(tmp_path, monkeypatch, files, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    paths = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in {**paths, "proc/self/cgroup": "0::/slice/service\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert threads.available(tmp_path) == limit
