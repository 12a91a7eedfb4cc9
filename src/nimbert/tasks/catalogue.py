"""Every task by name, and how a model's folder says which is its own."""

from dataclasses import replace
from pathlib import Path

from nimbert.backends.ops import Weights
from nimbert.checkpoints.checkpoint import GENERATION_FILE, Checkpoint
from nimbert.checkpoints.folders import write_json
from nimbert.checkpoints.sentences import write_sentence_settings
from nimbert.checkpoints.writing import write_checkpoint
from nimbert.errors import NimbertError, check_choice
from nimbert.tasks.answer import Extract
from nimbert.tasks.classify import Classify
from nimbert.tasks.correct import Correct
from nimbert.tasks.embed import Embed
from nimbert.tasks.fill import Fill
from nimbert.tasks.multilabel import Multilabel
from nimbert.tasks.next_sentence import NextSentence
from nimbert.tasks.regress import Regress
from nimbert.tasks.relate import Relate
from nimbert.tasks.tag import Tag
from nimbert.tasks.task import Task, Trainable
from nimbert.tasks.write import Continue, Rewrite, Writing

_TRAINABLE: tuple[type[Trainable], ...] = (
    Classify,
    Multilabel,
    Regress,
    Tag,
    Extract,
    Relate,
    Correct,
    Embed,
    Continue,
    Rewrite,
)
_ALL: tuple[type[Task], ...] = (*_TRAINABLE, Fill, NextSentence)
TRAINABLE = {task.name: task for task in _TRAINABLE}
TASKS = {task.name: task for task in _ALL}


def own_task(checkpoint: Checkpoint) -> str:
    if (saved := checkpoint.settings.get("task")) in TASKS:
        return str(saved)
    problem = checkpoint.hub_config.get("problem_type")
    likely: list[type[Task]] = [Multilabel] if problem == Multilabel.problem_type else [Regress]
    likely += [Tag, Extract] if problem == Regress.problem_type else [Classify, Tag, Extract]
    likely += [] if checkpoint.sentences.declared else [Fill, NextSentence, Continue, Rewrite]
    return next((task.name for task in likely if task.of(checkpoint)), Embed.name)


def task_of(checkpoint: Checkpoint, name: str) -> Task:
    check_choice("task", name, list(TASKS))
    task = TASKS[name].of(checkpoint)
    if task is None:
        can_learn = "; finetune can give it one" if name in TRAINABLE and not checkpoint.config.writes else ""
        raise NimbertError(f"{checkpoint.name} has no head for the task {name}{can_learn}")
    if isinstance(task, Trainable) and checkpoint.settings.get("task") == name:
        return task.with_saved(checkpoint.settings.get("decoding", {}))
    return task


def write_model(folder: Path, base: Checkpoint, task: Trainable, weights: Weights) -> None:
    """The files by which transformers, or sentence-transformers, knows the task."""
    write_checkpoint(folder, base, task.weights_to_save(weights, base), task.hub_config(base))
    if isinstance(task, Writing):
        write_json(folder / GENERATION_FILE, task.generation(base))
    if isinstance(task, Embed):
        pooling = "mean" if task.pooling == "tokens" else task.pooling
        own = replace(
            base.sentences,
            pooling=pooling,
            dense=task.dense,
            normalize=task.normalize,
            max_tokens=task.limit(base),
        )
        write_sentence_settings(folder, own, base.config.width, weights)
