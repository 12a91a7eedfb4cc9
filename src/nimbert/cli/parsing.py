"""What we ask of click beyond its defaults, such as a section of help for each kind of option."""

import signal
from collections import defaultdict
from collections.abc import Callable
from typing import Any, override

import click


class Option(click.Option):
    """`name` may go on with the parameter's. `kind` is a type, or the choices; a `bool` is a flag."""

    def __init__(
        self, name: str, text: str, kind: Any = str, *, section: str = "Options", **more: Any
    ) -> None:
        kind = click.Choice(kind) if isinstance(kind, list) else kind
        more = {"is_flag": True} | more if kind is bool else {"type": kind, "show_default": True} | more
        super().__init__(name.split(), help=text, **more)
        self.section = section


def argument(name: str, text: str, **more: Any) -> click.Argument:
    return click.Argument([name], help=text, **more)


class _Command(click.Command):
    @override
    def invoke(self, ctx: click.Context) -> Any:
        """What may repeat is passed as a list, or as None."""
        ctx.params |= {name: list(x) or None for name, x in ctx.params.items() if isinstance(x, tuple)}
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)  # as shells expect; click would give 1

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                sections[getattr(option, "section", "Options")].append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)


class InOrder(click.Group):
    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def command(*parameters: click.Parameter) -> Callable[[Callable[..., None]], click.Command]:
    return lambda run: _Command(
        run.__name__, callback=run, params=list(parameters), help=run.__doc__, short_help=run.__doc__
    )
