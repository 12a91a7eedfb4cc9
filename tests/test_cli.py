"""The commands, run as a user runs them, with nothing importable but the base install."""

import csv
import inspect
import json
import os
import subprocess
import sys
import venv
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from packaging.requirements import Requirement
from support import ROOT

import nimbert
from nimbert.cli.commands import app
from nimbert.generation.settings import Decoding

ROWS = [
    {"id": str(i), "body": f"film {i}, was {word}", "label": word}
    for i, word in enumerate(["good", "bad"] * 60)
]


def base_distributions(name="nimbert", extra=""):
    for requirement in map(Requirement, metadata.requires(name) or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
            yield requirement.name
            for wanted in requirement.extras or [""]:
                yield from base_distributions(requirement.name, wanted)


@pytest.fixture(scope="module")
def base_python(tmp_path_factory):
    """A new environment with links to only those packages that a plain install would bring."""
    folder = tmp_path_factory.mktemp("base-install")
    venv.create(folder, symlinks=True)
    (site,) = folder.rglob("site-packages")
    (site / "nimbert").symlink_to(ROOT / "src" / "nimbert")
    for distribution in map(metadata.distribution, {"nimbert", *base_distributions()}):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not top.endswith(".pth") and not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    return folder / Path(sys.executable).relative_to(sys.prefix)


def call(python, *arguments, stdin=""):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return subprocess.run(
        [python, *map(str, arguments)], input=stdin, capture_output=True, encoding="utf-8", env=environment
    )


@pytest.fixture
def cli(base_python):
    def run(*arguments, stdin="", fails=False):
        done = call(base_python, "-m", "nimbert", *arguments, stdin=stdin)
        assert bool(done.returncode) == fails, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr.splitlines()[-1] if fails else done.stdout

    return run


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "rows.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([ROWS[0], *(row.values() for row in ROWS)])
    return path


@pytest.fixture(scope="module")
def model(twin, table):
    out, base = table.with_name("model"), twin(head="MaskedLM", spread=0.05)
    done = call(
        sys.executable, "-m", "nimbert", "finetune", table, "--out", out, "--model", base, "--lr", "2e-3"
    )
    assert done.returncode == 0, done.stderr
    assert "text from 'body', label from 'label'" in done.stderr
    return out


@pytest.mark.parametrize("package", ["torch", "transformers", "pyarrow", "sklearn", "pandas"])
def test_the_base_install_is_light(base_python, package):
    assert "ModuleNotFoundError" in call(base_python, "-c", f"import {package}").stderr


def test_predicting_leaves_torch_alone_where_it_is_installed(model):
    script = f"import nimbert, sys; nimbert.predict({str(model)!r}, ['good']); print('torch' in sys.modules)"
    assert call(sys.executable, "-c", script).stdout == "False\n"


def test_help_loads_no_numerical_library():
    imports = call(sys.executable, "-X", "importtime", "-m", "nimbert", "--help")
    assert "finetune" in imports.stdout
    assert "numpy" not in imports.stderr


def test_evaluate(cli, model, table):
    scores = json.loads(cli("evaluate", model, table, "--json"))
    assert scores.pop("rows") == 120
    assert (scores["accuracy"], scores["majority_baseline"], scores["f1/bad"]) == (1, 0.5, 1)
    assert all(0 <= score <= 1 for score in scores.values())
    assert "Accuracy 100.00% on 120 rows" in cli("evaluate", model, table)


def test_predict_gives_a_line_for_each_line(cli, model):
    texts = ["well, the film was good", "", "很 bad"]
    rows = [json.loads(line) for line in cli("predict", model, stdin="\n".join(texts)).splitlines()]
    expected = nimbert.load(model).predict(texts)
    assert rows == [
        {"text": t, "label": e.label, "score": e.score} for t, e in zip(texts, expected, strict=True)
    ]


def test_predict_carries_every_column_and_overwrites_nothing(cli, model, table, tmp_path):
    out = tmp_path / "out.csv"
    cli("predict", model, table, "--out", out)
    assert "already exists" in cli("predict", model, table, "--out", out, fails=True)
    with out.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert all(float(row.pop("score")) > 0.5 for row in rows)
    assert rows == [row | {"predicted_label": row["label"]} for row in ROWS]


def test_embed(cli, model, table, tmp_path):
    cli("embed", model, table, "--out", tmp_path / "vectors.npy")
    assert np.array_equal(
        np.load(tmp_path / "vectors.npy"), nimbert.load(model).embed([row["body"] for row in ROWS])
    )


def test_generate_keeps_columns_or_streams(cli, twin):
    options = "--precision", "fp32", "--max-new-tokens", "6", "--top-p", "0.9", "--seed", "3"
    model = nimbert.load(twin("t5"), precision="fp32")
    first, second = model.generate(["a cat", "我的"], max_new_tokens=6, top_p=0.9, seed=3)
    rows = cli("generate", twin("t5"), *options, stdin="id,text\n1,a cat\n2,我的\n").splitlines()
    assert json.loads(rows[1]) == {
        "id": "2",
        "text": "我的",
        "predicted_text": second.text,
        "finish": second.finish,
    }
    assert (
        cli("generate", twin("t5"), *options, "--stream", stdin="a cat\n我的")
        == f"{first.text}\n{second.text}\n"
    )


def test_info_prints_the_figures_of_the_check(cli, model):
    check = json.loads(cli("info", model, "--json", "--precision", "int8"))["model"]["check"]
    assert f"mean cosine {check['cosine']:.5f}" in cli("info", model, "--precision", "int8")


def test_a_missing_extra_is_named(cli, model, table, tmp_path):
    assert "'train' extra" in cli("finetune", table, "--out", tmp_path / "new", fails=True)
    assert "'search' extra" in cli("dedupe", model, table, fails=True)
    assert "'ray' extra" in cli("predict", model, table, "--ray", "local", fails=True)
    assert "'parquet' extra" in cli("predict", model, table, "--out", tmp_path / "out.parquet", fails=True)


def test_importing_everything_needs_no_extra():
    script = "import sys; sys.modules.update(faiss=None, torch=None, ray=None); from nimbert import *"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_bad_input_gets_one_line(cli, model, table, tmp_path):
    assert "absent.csv" in cli("evaluate", model, tmp_path / "absent.csv", fails=True)
    assert "body" in cli("predict", model, table, "--text", "subject", fails=True)
    assert "threads" in cli("predict", model, table, "--threads", "0", fails=True)


@pytest.mark.parametrize("name", app.commands)
def test_a_command_has_the_options_of_its_function(name):
    options = {parameter.name for parameter in app.commands[name].params} - {
        "json",
        "layer",
        "head",
    }
    taken = set(inspect.signature(getattr(nimbert, name)).parameters)
    assert options == (taken - {"decoding"} | set(Decoding.__annotations__) if "decoding" in taken else taken)


def test_options_arrive_as_the_function_takes_them_and_an_interrupt_gives_130(monkeypatch):
    def embed(**given):
        calls.append((given["text"], given["normalize"], given["overwrite"]))
        raise KeyboardInterrupt

    calls = []
    monkeypatch.setattr(nimbert, "embed", embed)
    for more in ([], ["--text", "a", "--text", "-b", "--no-normalize", "--overwrite"]):
        assert CliRunner().invoke(app, ["embed", "m", "--out", "o", *more, "f"]).exit_code == 130
    assert calls == [(None, None, False), (["a", "-b"], False, True)]


def test_the_version_and_the_short_help(cli):
    assert cli("--version") == f"nimbert {nimbert.__version__}\n"
    assert cli("predict", "-h") == cli("predict", "--help")


def test_a_label_that_the_terminal_cannot_show_is_spelt_out(cli, twin, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "\\u597d" in cli("info", twin(id2label={0: "好", 1: "bad"}), "--precision", "fp32")
