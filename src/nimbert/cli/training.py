"""The commands that learn from labelled text."""

from typing import Any

import nimbert
from nimbert.cli import options, reports
from nimbert.cli.parsing import Option, argument, command
from nimbert.training.launch import Launch


@command(
    argument("train", "Labelled texts: a table, a CoNLL or SQuAD file, or a folder per class."),
    options.MODEL_OUTPUT,
    Option("--dev", "Rows to choose the best epoch on. By default, a tenth of TRAIN."),
    *(options.TARGETS, options.DEV_TARGETS),
    Option("--task", "By default, what the data shows.", options.TRAINABLE),
    Option("--model", "The model to start from, or scratch. By default, one for the language."),
    *(options.TEXT, options.PAIR, options.LABEL),
    options.column("--group", "Rows that share this stay on one side of the dev split."),
    options.SHEET,
    Option("--epochs", "By default 2 or 3, and more for few rows or many labels.", int),
    Option("--batch-size", "By default 32; 16 for few rows, 8 for questions.", int),
    options.LR,
    Option("--dropout", "By default, the model's own.", float),
    Option("--patience", "Stop after this many epochs with no better dev score. By default half, or 3.", int),
    Option("--balance", "Weigh rare labels as much as common ones.", bool),
    Option("--freeze", "Train only the head.", bool),
    *(options.MIN_PRECISION, options.long(default="window"), *options.TRAINING_RUN),
)
def finetune(**given: Any) -> None:
    """Train a model on labelled data. Run it again to resume."""
    tuned = nimbert.finetune(**given)
    if Launch.current().leads:
        reports.print_precision(tuned.info())


@command(
    options.MODEL,
    argument("train", "The labelled texts that it was fine-tuned on."),
    Option("--out", "The folder to save the faster model in.", required=True),
    Option("--max-drop", "How many points of the main score you can spare.", float, default=1.0),
    Option("--dev", "Rows to measure the drop on. By default, those that MODEL held out."),
    Option("--unlabelled", "More texts of the same kind, without labels."),
    Option("--student", "A smaller model to teach. By default, it searches."),
    Option("--minutes", "How long to search. By default, about three times the fine-tuning.", float),
    *(options.TARGETS, options.DEV_TARGETS, options.TEXT, options.PAIR, options.LABEL, options.SHEET),
    *options.TRAINING_RUN,
)
def compress(**given: Any) -> None:
    """Find the fastest model that keeps the accuracy you need. Run it again to resume."""
    reports.print_precision(nimbert.compress(**given).info())
