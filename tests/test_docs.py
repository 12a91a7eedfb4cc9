"""The manual's commands for each task run, with tiny models in the place of published ones."""

import re
import shlex
import shutil
import textwrap
from unittest.mock import patch

import pytest
from click.testing import CliRunner
from support import ROOT
from twins import TEXTS, assert_same, edit_json, reference_scores, scores

import nimbert
from nimbert.checkpoints import families
from nimbert.cli.commands import app
from nimbert.tasks import classify, regress
from nimbert.tasks.catalogue import TASKS
from nimbert.training.recipe import DEFAULT_MODELS

PAGE = "".join((ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in ("tasks", "generation"))
SECTIONS = dict(re.findall(r"^## (\w+)$[^#]*?^```\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize(
    "task",
    ["classify", "multilabel", "regress", "tag", "answer", "relate", "correct", "embed", "seq2seq", "lm"],
)
def test_a_tasks_example(twin, tmp_path, monkeypatch, caplog, task):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    base = (
        twin({"seq2seq": "bart", "lm": "gpt2"}[task]) if task in ("seq2seq", "lm") else twin(head="MaskedLM")
    )
    for line in SECTIONS[task].splitlines():
        _, *words = shlex.split(line.replace("dslim/bert-base-NER", str(twin(head="TokenClassification"))))
        quick = ["--model", str(base), "--epochs", "1"] if words[0] == "finetune" else []
        result = CliRunner().invoke(app, words + quick, catch_exceptions=False)
        assert (result.exit_code, bool(result.stdout)) == (0, True)
    assert f"Task: {task}" in caplog.text or f"--task {task}" in SECTIONS[task]


@pytest.mark.parametrize("name", ["search", "zh", "from-transformers"])
def test_a_pages_commands_and_programs(twin, tmp_path, monkeypatch, capsys, name):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
    for published, tiny in {
        r"cross-encoder/[\w-]+": twin(id2label={0: "a"}),
        r"distilbert/[\w-]+": twin(),
        r"[\w/-]*(all|multilingual)-MiniLM[\w-]+": twin(head=""),
    }.items():
        page = re.sub(published, str(tiny), page)
    for words in map(shlex.split, re.findall(r"^nimbert (.*(?:--|examples/).*)", page, re.MULTILINE)):
        quick = ["--model", str(twin()), "--epochs", "1"] if words[0] == "finetune" else []
        assert CliRunner().invoke(app, words + quick, catch_exceptions=False).exit_code == 0
    exec("".join(re.findall(r"^```python\n(.*?)```", page, re.DOTALL | re.MULTILINE)), {"nimbert": nimbert})
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_the_first_screen_and_the_pages_that_use_its_model(twin, tmp_path, monkeypatch, capsys):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(DEFAULT_MODELS, "english", str(twin()))
    names = "README", "docs/explaining", "docs/serving", "docs/python", "docs/scoring"
    pages = "".join((ROOT / f"{name}.md").read_text(encoding="utf-8") for name in names)
    pages = pages.replace("sentence-transformers/all-MiniLM-L6-v2", str(twin(head="")))
    commands = re.findall(
        r"^(?:echo (.*) \| )?nimbert ((?!serve)\w+ (?:examples/|tickets-model).*)", pages, re.M
    )
    assert len(commands) >= 7
    for piped, line in commands:
        assert CliRunner().invoke(app, shlex.split(line), piped, catch_exceptions=False).exit_code == 0
    shutil.rmtree("tickets-model")
    exec("".join(re.findall(r"^```python\n(.*?)```", pages, re.DOTALL | re.MULTILINE)), {})
    assert "sacrebleu" in capsys.readouterr().out


def test_the_examples_of_pretraining(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    lines = re.findall(
        r"^nimbert (.* examples/.*)", (ROOT / "docs/pretraining.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    results = [
        CliRunner().invoke(app, shlex.split(line.replace("20", "2")), catch_exceptions=False)
        for line in lines
    ]
    assert [result.exit_code for result in results] == [0, 0, 0]
    assert "unigram perplexity" in results[1].stdout


@pytest.fixture
def extended():
    """With the family and the task that the architecture page adds."""
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    names = {
        **vars(families),
        **vars(regress),
        **vars(classify),
        "TASKS": TASKS,
        "__name__": classify.__name__,
    }
    with patch.dict(families.FAMILIES), patch.dict(TASKS):
        for code in re.findall(r"```python\n(.*?) *```", page, re.DOTALL):
            exec(textwrap.dedent(code), names)
        yield


def test_the_new_family_equals_transformers(extended, twin, tmp_path):
    folder = shutil.copytree(twin("roberta"), tmp_path / "model")
    edit_json(
        folder / "config.json", model_type="camembert", architectures=["CamembertForSequenceClassification"]
    )
    assert_same(scores(nimbert.load(folder, precision="fp32"), TEXTS), reference_scores(folder, TEXTS))


def test_the_new_task_predicts(extended, twin):
    rows = nimbert.predict(twin(), TEXTS[:2], task="doubt", precision="fp32")
    best = nimbert.load(twin(), precision="fp32").predict(TEXTS[:2])
    assert [row["value"] for row in rows] == [1 - one.score for one in best]
