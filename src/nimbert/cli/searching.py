"""The commands that find texts by their meaning."""

from typing import Annotated, Literal

from typer import Argument, Option

import nimbert
from nimbert.cli import options


def index(
    model: options.Model,
    data: Annotated[
        str, Argument(metavar="FILE", help="A table, a text per line, or a folder of documents.")
    ],
    out: Annotated[str, Option(help="The folder to save the index in.")],
    kind: Annotated[
        Literal["exact", "lsh", "hnsw"] | None,
        Option(help="exact by default. The others are faster on large sets, and miss a few hits."),
    ] = None,
    add: Annotated[bool, Option("--add", help="Add the rows to the index that is there.")] = False,
    query_prompt: Annotated[
        str | None, Option(help="Put before each query. By default, the model's own.")
    ] = None,
    document_prompt: Annotated[str | None, Option(help="The same for each passage.")] = None,
    dimensions: options.Dimensions = None,
    text: options.Text = None,
    sheet: options.Sheet = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Make rows searchable by their meaning."""
    print(f"{out} holds {len(nimbert.index(**locals())):,} rows")


def search(
    index: Annotated[str, Argument(metavar="DIR", help="An index's folder.")],
    query: str,
    out: options.Output = "-",
    top_k: Annotated[int, Option(help="How many rows to give.")] = 10,
    rerank: Annotated[str | None, Option(help="A cross-encoder to put the best rows in order.")] = None,
    model: Annotated[str | None, Option(help="Where the index's model is, if it has moved.")] = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Give the rows that best match a query, each with its best passage."""
    nimbert.search(**locals())


def dedupe(
    model: options.Model,
    data: options.Input = "-",
    out: options.Output = "-",
    threshold: Annotated[
        float | None, Option(help="The least cosine of a duplicate. By default about 0.9, to suit the model.")
    ] = None,
    drop: Annotated[bool, Option("--drop", help="Give only the first row of each group.")] = False,
    text: options.Text = None,
    sheet: options.Sheet = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Group the rows that say nearly the same."""
    nimbert.dedupe(**locals())
