"""The commands that find texts by their meaning."""

from typing import Any

import nimbert
from nimbert.cli import options
from nimbert.cli.parsing import Option, argument, command


@command(
    options.MODEL,
    argument("data", "A table, a text per line, or a folder of documents.", metavar="FILE"),
    Option("--out", "The folder to save the index in.", required=True),
    Option(
        "--kind",
        "exact by default. The others are faster on large sets, and miss a few hits.",
        ["exact", "lsh", "hnsw"],
    ),
    Option("--add", "Add the rows to the index that is there.", bool),
    Option("--query-prompt", "Put before each query. By default, the model's own."),
    Option("--document-prompt", "The same for each passage."),
    *(options.DIMENSIONS, options.TEXT, options.SHEET, *options.HARDWARE, options.OVERWRITE),
)
def index(**given: Any) -> None:
    """Make rows searchable by their meaning."""
    print(f"{given['out']} holds {len(nimbert.index(**given)):,} rows")


@command(
    argument("index", "An index's folder.", metavar="DIR"),
    argument("query", "What to look for."),
    options.OUTPUT,
    Option("--top-k", "How many rows to give.", int, default=10),
    Option("--rerank", "A cross-encoder to put the best rows in order."),
    Option("--model", "Where the index's model is, if it has moved."),
    *(*options.HARDWARE, options.OVERWRITE),
)
def search(**given: Any) -> None:
    """Give the rows that best match a query, each with its best passage."""
    nimbert.search(**given)


@command(
    *(options.MODEL, options.INPUT, options.OUTPUT),
    Option("--threshold", "The least cosine of a duplicate. By default about 0.9, to suit the model.", float),
    Option("--drop", "Give only the first row of each group.", bool),
    *(options.TEXT, options.SHEET, *options.HARDWARE, options.OVERWRITE),
)
def dedupe(**given: Any) -> None:
    """Group the rows that say nearly the same."""
    nimbert.dedupe(**given)
