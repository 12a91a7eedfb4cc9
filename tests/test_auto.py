"""int8 is checked, never assumed, and its cache is only ever a saving."""

import json
import os
import pickle
import shutil

import numpy as np
import pytest
from twins import TEXTS, cosines, edit_weights

import nimbert
from nimbert import cache
from nimbert.backends.cpu import isa
from nimbert.runtime.samples import builtin_texts
from nimbert.tasks.classify import Classify

pytestmark = pytest.mark.skipif(not isa.chosen().int8_is_faster, reason="auto is fp32 on this CPU")


@pytest.fixture
def folder(twin, tmp_path, monkeypatch):
    monkeypatch.setenv("NIMBERT_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(twin(head="", spread=0.05), tmp_path / "model")


def test_a_sound_model_runs_in_int8_and_is_calibrated_once(folder, caplog):
    info = nimbert.info(folder).model
    assert (info.precision, info.calibrated_on, info.check.texts) == ("int8", "built-in", 80)
    assert 0.999 < info.check.cosine < 1
    assert nimbert.info(folder).model == info
    assert caplog.text.count("calibrating") == 1


def test_a_layer_that_fails_stays_in_fp32(folder):
    def make_fragile(weights):
        # Pairs of equal units cancel through huge weights: in floats, but not once they are rounded.
        for name in ("weight", "bias"):
            up = weights[f"encoder.layer.1.intermediate.dense.{name}"]
            up[70:] = up[:30]
        down = weights["encoder.layer.1.output.dense.weight"]
        down[:, :30] = np.random.default_rng(0).normal(0, 30, (78, 30))
        down[:, 70:] = -down[:, :30]

    edit_weights(folder, make_fragile)
    texts = builtin_texts()[0]
    exact, auto, int8 = (nimbert.load(folder, precision=precision) for precision in ("fp32", "auto", "int8"))
    assert not int8.info().check.passed
    assert cosines(exact.embed(texts), int8.embed(texts)).mean() < 0.999
    assert auto.info().check.passed
    assert 0.7 < auto.info().check.int8_share < 1
    assert cosines(exact.embed(texts), auto.embed(texts)).mean() >= 0.999


def test_a_saved_check_keeps_the_rounding_that_it_checked(folder, tmp_path):
    paired = bool(isa.chosen().pair_dot)
    nimbert.prepare(folder, out := tmp_path / "prepared")
    settings = json.loads((out / "nimbert.json").read_text())
    assert settings["calibration"].pop("paired") is paired
    assert nimbert.load(out).runner.engine.isa == isa.chosen()

    settings["calibration"]["source"] = "own"
    (out / "nimbert.json").write_text(json.dumps(settings))
    assert nimbert.load(out).runner.engine.isa == isa.chosen().unpaired
    assert nimbert.info(out).model.calibrated_on == "own"


@pytest.mark.parametrize("damage", [lambda pair: [pair[0], pair[1][:16]], lambda pair: None])
def test_a_damaged_saved_calibration_never_reaches_a_kernel(folder, tmp_path, damage):
    nimbert.prepare(folder, out := tmp_path / "prepared")
    settings = json.loads((out / "nimbert.json").read_text())
    sites = settings["calibration"]["sites"]
    sites[min(sites)] = damage(sites[min(sites)])
    (out / "nimbert.json").write_text(json.dumps(settings))
    with pytest.raises(nimbert.NimbertError, match=r"calibration in nimbert\.json is damaged"):
        nimbert.load(out).embed(TEXTS)


def test_auto_is_fp32_where_int8_is_no_faster(folder, monkeypatch):
    monkeypatch.setenv("NIMBERT_ISA", "generic")
    assert nimbert.info(folder).model.precision == "fp32"


def test_the_estimate_of_changed_labels_matches_a_count():
    random = np.random.default_rng(0)
    exact = random.normal(0, 2, (200_000, 3))
    rough = exact + random.normal(0, 0.02, exact.shape)
    counted = np.mean(exact.argmax(1) != rough.argmax(1))
    assert Classify(("a", "b", "c")).changed_answers(exact[:1000], rough[:1000]) == pytest.approx(
        counted, rel=0.25
    )


def test_a_damaged_cache_gives_the_same_answers(folder):
    expected = nimbert.load(folder).embed(TEXTS)
    entries = sorted(cache.folder().iterdir())
    assert len(entries) > 12
    for index, entry in enumerate(entries):
        content = entry.read_bytes()
        middle = len(content) // 2
        flipped = content[:middle] + bytes([content[middle] ^ 64]) + content[middle + 1 :]
        entry.write_bytes([flipped, content[:middle], b"", entries[-1].read_bytes()][index % 4])
    assert np.array_equal(nimbert.load(folder).embed(TEXTS), expected)


def test_an_unwritable_cache_gives_the_same_answers(folder, monkeypatch):
    expected = nimbert.load(folder).embed(TEXTS)
    monkeypatch.setenv("NIMBERT_CACHE", str(folder / "config.json"))
    assert np.array_equal(nimbert.load(folder).embed(TEXTS), expected)


def test_new_weights_never_meet_an_old_cache(folder):
    before = nimbert.load(folder).embed(TEXTS)
    edit_weights(
        folder, lambda weights: {name: -w if "output.dense" in name else w for name, w in weights.items()}
    )
    after = nimbert.load(folder).embed(TEXTS)
    assert cosines(after, before).mean() < 0.99
    assert cosines(after, nimbert.load(folder, precision="fp32").embed(TEXTS)).mean() > 0.999


def test_weights_rewritten_under_a_loaded_model_are_noticed(folder):
    model = nimbert.load(folder)
    copy = pickle.dumps(model)
    with (folder / "model.safetensors").open("r+b") as file:
        file.seek(-400, os.SEEK_END)
        file.write(bytes(400))
    with pytest.raises(nimbert.NimbertError, match="load it again"):
        model.embed(TEXTS)
    with pytest.raises(nimbert.NimbertError, match="other weights"):
        pickle.loads(copy)


def test_a_remembered_digest_lapses_when_weights_change_under_their_old_date(folder, monkeypatch):
    monkeypatch.setattr("nimbert.checkpoints.tensors._SECONDS_TO_REST", 0)
    path, before = folder / "model.safetensors", nimbert.load(folder).checkpoint.digest
    with monkeypatch.context() as patch:
        patch.setattr("nimbert.checkpoints.tensors._hashed", None)
        assert nimbert.load(folder).checkpoint.digest == before
    dates = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_bytes(path.read_bytes()[:-400] + bytes(400))
    os.utime(path, ns=dates)
    assert nimbert.load(folder).checkpoint.digest != before


def test_weights_rewritten_during_first_use_do_not_reach_the_cache(folder, tmp_path, monkeypatch):
    copy = shutil.copytree(folder, tmp_path / "copy")

    def rewrite_then_give_texts():
        with (copy / "model.safetensors").open("r+b") as file:
            file.seek(-200_000, os.SEEK_END)
            file.write(bytes(100_000))
        return builtin_texts()

    with monkeypatch.context() as patch, pytest.raises(nimbert.NimbertError, match="load it again"):
        patch.setattr("nimbert.runtime.engine.builtin_texts", rewrite_then_give_texts)
        nimbert.load(copy).embed(TEXTS)
    exact, auto = (nimbert.load(folder, precision=precision).embed(TEXTS) for precision in ("fp32", "auto"))
    assert cosines(exact, auto).mean() > 0.999


def test_the_cache_stays_within_its_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("NIMBERT_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "LIMIT_BYTES", 3500)
    for key in range(10):
        cache._trim.cache_clear()  # as in a new process
        cache.remember(key, lambda: bytes(1000))
    assert len(list(cache.folder().iterdir())) == 4
