"""The commands that give each row a result, and those that score results."""

from typing import Any

import nimbert
from nimbert.cli import options, reports
from nimbert.cli.options import choosing
from nimbert.cli.parsing import Option, argument, command


@command(
    options.MODEL,
    argument("data", "Labelled texts or, for a pretrained model, raw ones.", metavar="FILE"),
    options.TARGETS,
    Option("--task", "By default, the model's own.", options.TRAINABLE),
    *(*options.ZERO_SHOT, options.JSON, options.TEXT, options.PAIR, options.LABEL, options.SHEET),
    *(options.MIN_PRECISION, options.BEAMS, options.MAX_NEW_TOKENS, options.PREFIX),
    *(options.long(), *options.HARDWARE),
)
def evaluate(json: bool, **given: Any) -> None:
    """Score a model on labelled rows."""
    reports.print_evaluation(nimbert.evaluate(**given), as_json=json)


@command(
    *(options.MODEL, options.INPUT, options.OUTPUT, options.TASK, *options.ZERO_SHOT),
    Option("--top-k", "How many candidates to give for an answer or a mask.", int),
    Option("--all-scores", "Also give the score of every label.", bool),
    *(options.TEXT, options.PAIR, options.SHEET),
    *(options.long(), *options.HARDWARE, options.RAY, options.OVERWRITE),
)
def predict(**given: Any) -> None:
    """Give each row its result, keeping its columns."""
    nimbert.predict(**given)


@command(
    *(options.MODEL, options.INPUT, options.OUTPUT),
    Option("--stream", "Print only the texts, as they are written.", bool),
    options.MAX_NEW_TOKENS,
    choosing("--min-new-tokens", "The fewest tokens to write.", int),
    options.BEAMS,
    choosing("--length-penalty", "Higher makes beams favour long texts.", float),
    choosing("--temperature", "Draw tokens at random; 0 takes the likeliest.", float),
    choosing("--top-k", "Draw from this many of the likeliest; 0 for all.", int),
    choosing("--top-p", "Draw from the likeliest that add up to this.", float),
    choosing("--repetition-penalty", "Above 1, used tokens are less likely.", float),
    choosing("--no-repeat-ngram", "No run of this many tokens comes twice.", int),
    choosing("--stop", "End before this string; it may repeat.", multiple=True),
    choosing("--seed", "Another seed draws other texts.", int, default=0),
    *(options.PREFIX, options.TEXT, options.SHEET),
    Option("--long", "Cut a prompt that does not fit, instead of refusing it.", ["truncate"]),
    *(options.PRECISION, options.THREADS, options.OVERWRITE),
)
def generate(**given: Any) -> None:
    """Continue, translate or summarise each row, keeping its columns."""
    nimbert.generate(**given)


@command(
    options.MODEL,
    argument("data", "A table, or a text per line; - for standard input.", metavar="FILE"),
    Option("--out", "The .npy file to write, with a row for each row of FILE.", required=True),
    Option("--pooling", "By default, the model's own.", ["mean", "cls", "max"]),
    Option(
        "--normalize/--no-normalize",
        "Give vectors unit length. By default, as the model says.",
        bool,
        default=None,
    ),
    Option("--prompt", "Put before each text: query or document for the model's own, or any text."),
    *(options.DIMENSIONS, options.TEXT, options.SHEET),
    *(options.long(), *options.HARDWARE, options.RAY, options.OVERWRITE),
)
def embed(**given: Any) -> None:
    """Turn each row into a vector."""
    rows, width = nimbert.embed(**given).shape
    print(f"Wrote {rows:,} vectors of width {width} to {given['out']}")


@command(
    argument("candidates", "A text per line, or a table; - for standard input."),
    argument("references", "One or more files with a row for each candidate.", nargs=-1, required=True),
    Option(
        "--metric", "bleu, rouge, meteor or cider; it may repeat. By default the first two.", multiple=True
    ),
    Option("--stem", "Stem words for ROUGE.", bool),
    Option("--text", "The candidates' column."),
    Option("--label", "The references' column."),
    options.JSON,
)
def score(candidates: str, references: list[str], json: bool, **given: Any) -> None:
    """Compare generated texts with references."""
    reports.print_text_scores(nimbert.score(candidates, *references, **given), as_json=json)
