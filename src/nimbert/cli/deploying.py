"""The commands that put a model to work."""

from typing import Annotated

from typer import Argument, Option

import nimbert
from nimbert.cli import options


def serve(
    models: Annotated[list[str], Argument(metavar="MODEL...", help="Models' folders or hub names.")],
    host: Annotated[str, Option(help="The address to listen on; 0.0.0.0 for all.")] = "127.0.0.1",
    port: int = 8000,
    api_key: Annotated[
        str | None, Option(help="The key that clients must send. By default, the variable NIMBERT_API_KEY.")
    ] = None,
    no_auth: Annotated[bool, Option("--no-auth", help="Let in anyone who can reach the address.")] = False,
    task: options.Task = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Answer HTTP requests, with a playground and the routes of OpenAI and text-embeddings-inference."""
    nimbert.serve(**locals())


def explain(
    model: options.Model,
    text: str,
    pair: Annotated[str | None, Option(help="The second text of a pair, or a question's context.")] = None,
    label: Annotated[str | None, Option(help="The label to explain. By default, the one predicted.")] = None,
    layer: Annotated[int | None, Option(min=1, help="Also draw this layer's attention, from 1.")] = None,
    head: Annotated[
        int | None, Option(min=1, help="Of that layer, one head. By default, their mean.")
    ] = None,
    out: Annotated[str | None, Option(help="An .html file to write, with every head's map.")] = None,
    precision: options.Precision = "auto",
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Show which words drove a result, and what the attention heads look at."""
    found = nimbert.explain(**{name: x for name, x in locals().items() if name not in ("layer", "head")})
    from nimbert.cli.explanations import print_explanation

    print_explanation(found, layer, head)


def export(
    model: options.Model,
    onnx: Annotated[str, Option(help="The file to write.")],
    task: options.Task = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
) -> None:
    """Write an encoder, with its head and pooling, as an ONNX file."""
    nimbert.export(**locals())


def prepare(
    model: options.Model,
    out: Annotated[str, Option(help="The folder to save the bundle in.")],
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Bundle a model with its calibration and compiled kernels, to start fast in a container."""
    nimbert.prepare(**locals())
