"""The commands that put a model to work."""

from typing import Any

from click import IntRange

import nimbert
from nimbert.cli import options, reports
from nimbert.cli.parsing import Option, argument, command


@command(
    argument("models", "Models' folders or hub names.", metavar="MODEL...", nargs=-1, required=True),
    Option("--host", "The address to listen on; 0.0.0.0 for all.", default="127.0.0.1"),
    Option("--port", "The port to listen on.", int, default=8000),
    Option("--api-key", "The key that clients must send. By default, the variable NIMBERT_API_KEY."),
    Option("--no-auth", "Let in anyone who can reach the address.", bool),
    *(options.TASK, *options.HARDWARE),
)
def serve(**given: Any) -> None:
    """Answer HTTP requests, with a playground and the routes of OpenAI and text-embeddings-inference."""
    nimbert.serve(**given)


@command(
    options.MODEL,
    argument("text", "The text itself."),
    Option("--pair", "The second text of a pair, or a question's context."),
    Option("--label", "The label to explain. By default, the one predicted."),
    Option("--layer", "Also draw this layer's attention, from 1.", IntRange(1)),
    Option("--head", "Of that layer, one head. By default, their mean.", IntRange(1)),
    Option("--out", "An .html file to write, with every head's map."),
    *(*options.HARDWARE, options.OVERWRITE),
)
def explain(layer: int | None, head: int | None, **given: Any) -> None:
    """Show which words drove a result, and what the attention heads look at."""
    from nimbert.cli.explanations import print_explanation

    print_explanation(nimbert.explain(**given), layer, head)


@command(
    options.MODEL,
    Option("--onnx", "The file to write.", required=True),
    options.TASK,
    Option("--overwrite", "Replace the file if it exists.", bool),
)
def export(**given: Any) -> None:
    """Write an encoder, with its head and pooling, as an ONNX file."""
    nimbert.export(**given)


@command(
    options.MODEL,
    Option("--out", "The folder to save the bundle in.", required=True),
    *(options.THREADS, options.OVERWRITE),
)
def prepare(**given: Any) -> None:
    """Bundle a model with its calibration and compiled kernels, to start fast in a container."""
    nimbert.prepare(**given)


@command(argument("model", "A model's folder or hub name.", required=False), options.JSON, *options.HARDWARE)
def info(json: bool, **given: Any) -> None:
    """Describe this installation, and a model with the figures of its int8 check."""
    reports.print_info(nimbert.info(**given), as_json=json)
