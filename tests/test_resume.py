"""A stopped run resumes to the same weights, alone or under torchrun."""

import contextlib
import csv
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from itertools import pairwise

import numpy as np
import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from twins import reviews

import nimbert
from nimbert import NimbertError
from nimbert.training import int8
from nimbert.training.optimizer import Optimizer
from nimbert.training.run import earlier_lr

ROWS = reviews(100, padding=10)
OPTIONS = {"epochs": 4, "lr": 2e-3, "batch_size": 8, "threads": 1, "device": "cpu"}  # 12 steps an epoch


@pytest.fixture(scope="module")
def base(twin):
    return twin(head="MaskedLM", spread=0.05)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "rows.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([ROWS[0], *(row.values() for row in ROWS)])
    return path


@pytest.fixture(autouse=True)
def ctrl_c_works():
    before = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a background job starts with it ignored
    yield
    signal.signal(signal.SIGINT, before)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def logged(folder, tag="train/loss"):
    return [(event.step, event.value) for event in EventAccumulator(str(folder)).Reload().Scalars(tag)]


@contextlib.contextmanager
def at_step(number, action):
    """Call `action(optimizer)` just after that update."""
    update = Optimizer.update

    def update_then_act(self, step, *others):
        update(self, step, *others)
        if step == number:
            action(self)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Optimizer, "update", update_then_act)
        yield


def stop_at(step, *arguments, **options):
    with at_step(step, lambda _: signal.raise_signal(signal.SIGINT)), pytest.raises(KeyboardInterrupt):
        nimbert.finetune(*arguments, **options)


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"precision": "fp32"}, {"freeze": True}], ids=str)
def test_ctrl_c_resumes_bit_for_bit(base, tmp_path, monkeypatch, caplog, options):
    monkeypatch.setattr(int8, "STEPS_BETWEEN_CALIBRATIONS", 5)
    options, whole, stopped = {**OPTIONS, **options, "model": base}, tmp_path / "whole", tmp_path / "stopped"
    nimbert.finetune(ROWS, whole, **options)
    for step in (3, 12, 25, 48):  # within an epoch, at its end, at a calibration, at the very end
        stop_at(step, ROWS, stopped, **options)
        assert not stopped.exists()
    nimbert.finetune(ROWS, stopped, **options)
    assert all(f"after step {step}\n" in caplog.text for step in (3, 12, 25, 48))
    assert caplog.text.count("Run the same command to resume") == 4
    assert weights(stopped) == weights(whole)
    assert logged(stopped) == logged(whole)
    assert [step for step, _ in logged(stopped, "dev/accuracy")] == [12, 24, 36, 48]
    assert sorted(tmp_path.iterdir()) == [stopped, whole]


def test_a_best_epoch_before_the_stop_is_still_the_one_kept(base, tmp_path):
    flipped = [{**row, "verdict": other["verdict"]} for row, other in pairwise(ROWS[:21])]
    options = {**OPTIONS, "model": base, "dev": flipped}  # the more it learns, the worse it does
    model = nimbert.finetune(ROWS, tmp_path / "whole", **options)
    assert model.checkpoint.settings["training"]["best_epoch"] < 3
    stop_at(40, ROWS, tmp_path / "stopped", **options)
    nimbert.finetune(ROWS, tmp_path / "stopped", **options)
    assert weights(tmp_path / "stopped") == weights(tmp_path / "whole")


def test_changes_are_refused_by_name_and_cost_nothing(base, twin, tmp_path, caplog):
    out, options = tmp_path / "model", {**OPTIONS, "model": base}
    stop_at(14, ROWS, out, **options)
    before = (tmp_path / "model.run/checkpoint.npz").read_bytes()
    edited = [{**ROWS[0], "review": "another film"}, *ROWS[1:]]
    for rows, change, message in [
        (edited, {}, "the training data has changed"),
        (ROWS, {"dev": ROWS[:4]}, "the dev data has changed"),
        (ROWS, {"model": twin(head="MaskedLM", spread=0.06)}, "the model to start from has changed"),
        (ROWS, {"lr": 1e-3, "seed": 5}, r"--lr was 0\.002 and is now 0\.001; --seed was 0 and is now 5"),
        (ROWS, {"precision": "fp32", "overwrite": True}, "--precision was int8 and is now fp32"),
    ]:
        with pytest.raises(NimbertError, match=message):
            nimbert.finetune(rows, out, **options | change)
    assert (tmp_path / "model.run/checkpoint.npz").read_bytes() == before

    stop_at(15, ROWS, out, **options | {"threads": 2})
    assert "number of threads was 1 and is now 2" in caplog.text
    nimbert.finetune(edited, out, **options, restart=True)
    assert list(tmp_path.iterdir()) == [out]


def test_a_damaged_checkpoint_is_named(base, tmp_path):
    stop_at(3, ROWS, tmp_path / "model", model=base, **OPTIONS)
    file = tmp_path / "model.run/checkpoint.npz"
    content = file.read_bytes()
    for damaged in (content[:-100], content[:50_000] + b"flipped" + content[50_007:]):
        file.write_bytes(damaged)
        with pytest.raises(NimbertError, match=r"checkpoint\.npz is damaged"):
            nimbert.finetune(ROWS, tmp_path / "model", model=base, **OPTIONS)


def test_the_runs_folder_is_never_someone_elses(base, tmp_path):
    def start_another(_):
        with pytest.raises(NimbertError, match="another run is using"):
            nimbert.finetune(ROWS, tmp_path / "model", model=base, **OPTIONS, restart=True)
        tried.append(True)

    tried = []
    with at_step(2, start_another):
        nimbert.finetune(ROWS, tmp_path / "model", model=base, **OPTIONS)
    assert tried

    (tmp_path / "other.run").mkdir()
    (tmp_path / "other.run/checkpoint.npz").write_text("mine")
    for out in ("other", shutil.copytree(tmp_path / "model", tmp_path / "saved.run").with_suffix("")):
        with pytest.raises(NimbertError, match=r"\.run, which is taken"):
            nimbert.finetune(ROWS, tmp_path / out, model=base, **OPTIONS, restart=True)


def test_a_full_disk_keeps_the_last_checkpoint(base, tmp_path):
    options, limits = {**OPTIONS, "model": base, "save_every": 0}, resource.getrlimit(resource.RLIMIT_FSIZE)
    nimbert.finetune(ROWS, tmp_path / "whole", **options)
    try:
        with (
            at_step(15, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))),
            pytest.raises(NimbertError, match=r"cannot write .* checkpoint of step 14"),
        ):
            nimbert.finetune(ROWS, tmp_path / "model", **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    nimbert.finetune(ROWS, tmp_path / "model", **options)
    assert weights(tmp_path / "model") == weights(tmp_path / "whole")


@pytest.mark.parametrize("precision", ["int8", "fp32"])
@pytest.mark.parametrize("step", [15, 24])
def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(base, tmp_path, precision, step):
    def spoil(optimizer):
        optimizer.weights["blocks.0.feed_forward.up.weight"][3, 3] = np.nan
        optimizer.restored()

    options = {**OPTIONS, "model": base, "save_every": 0, "precision": precision}
    with (
        at_step(step, spoil),
        pytest.raises(NimbertError, match=rf"not finite .* checkpoint of step {step - 1}"),
    ):
        nimbert.finetune(ROWS, tmp_path / "model", **options)
    with np.load(tmp_path / "model.run/checkpoint.npz") as saved:
        assert all(np.isfinite(saved[name]).all() for name in saved)
    assert earlier_lr(tmp_path / "model") is None
    with pytest.raises(NimbertError, match="--seed was 0"):
        nimbert.finetune(ROWS, tmp_path / "model", **options | {"lr": 1.5e-3, "seed": 1})
    model = nimbert.finetune(ROWS, tmp_path / "model", **options | {"lr": 1.5e-3})
    assert [rate for number, rate in logged(tmp_path / "model", "train/lr") if number == 5] == pytest.approx(
        [2e-3]
    )
    assert nimbert.evaluate(model, ROWS).accuracy == 1


def test_the_last_update_is_checked_even_without_dev_rows(base, tmp_path):
    with pytest.raises(NimbertError, match="not finite"):
        nimbert.finetune(ROWS[:8], tmp_path / "model", model=base, epochs=1, lr=1e30)
    assert not list(tmp_path.iterdir())


def test_a_changed_tokenizer_is_refused(base, tmp_path):
    base = shutil.copytree(base, tmp_path / "base")
    stop_at(3, ROWS, tmp_path / "model", model=base, **OPTIONS)
    file = base / "tokenizer.json"
    file.write_text(file.read_text(encoding="utf-8").replace('"film"', '"flim"'), encoding="utf-8")
    with pytest.raises(NimbertError, match="the model to start from has changed"):
        nimbert.finetune(ROWS, tmp_path / "model", model=base, **OPTIONS)


def launch(table, base, out, *options, processes=1):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", processes, "--local-addr", "127.0.0.1"]
    flags = [part for name, value in OPTIONS.items() for part in (f"--{name.replace('_', '-')}", value)]
    command = [*(torchrun if processes > 1 else []), "-m", "nimbert", "finetune", table, "--out", out]
    return subprocess.Popen(
        [sys.executable, *map(str, [*command, "--model", base, "--save-every", 0, *flags, *options])],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
    )


def finish(process):
    output, _ = process.communicate(timeout=200)
    assert process.returncode == 0, output
    return output


def wait_for_a_checkpoint(process, out):
    while not out.with_suffix(".run").joinpath("checkpoint.npz").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_command_resumes(base, table, tmp_path, caplog, stop):
    out = tmp_path / "model"
    with launch(table, base, out) as process:
        wait_for_a_checkpoint(process, out)
        process.send_signal(stop)
    assert process.returncode == -stop
    for folder in (out, tmp_path / "whole"):
        nimbert.finetune(table, folder, model=base, **OPTIONS)
    assert "Resuming" in caplog.text
    assert weights(out) == weights(tmp_path / "whole")
    assert sorted(tmp_path.iterdir()) == [out, tmp_path / "whole"]


def test_two_processes_train_like_one_and_only_one_speaks(base, table, tmp_path):
    output = finish(launch(table, base, tmp_path / "two", "--precision", "fp32", processes=2))
    assert output.count("Saved") == output.count("Precision:") == output.count("Epoch 1:") == 1
    nimbert.finetune(table, tmp_path / "one", model=base, precision="fp32", **OPTIONS)
    for tag in ("train/loss", "dev/loss"):
        np.testing.assert_allclose(logged(tmp_path / "two", tag), logged(tmp_path / "one", tag), rtol=1e-3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["one", "two"]


@pytest.mark.slow
def test_two_processes_resume_after_one_is_killed(base, table, tmp_path):
    out, options = tmp_path / "model", ("--batch-size", 2, "--epochs", 2, "--dev", table)
    finish(launch(table, base, tmp_path / "whole", *options, processes=2))
    with launch(table, base, out, *options, processes=2) as torchrun:
        wait_for_a_checkpoint(torchrun, out)
        psutil.Process(torchrun.pid).children()[-1].kill()
        torchrun.communicate(timeout=100)
    assert torchrun.returncode
    assert "Resuming" in finish(launch(table, base, out, *options, processes=2))
    assert weights(out) == weights(tmp_path / "whole")

    # In int8 they differ from one process by quantisation error.
    nimbert.finetune(
        table, tmp_path / "one", model=base, **OPTIONS | {"batch_size": 2, "epochs": 2, "dev": table}
    )
    for tag in ("train/loss", "train/gradient_norm"):
        np.testing.assert_allclose(logged(out, tag)[:8], logged(tmp_path / "one", tag)[:8], rtol=0.02)
