"""Builds the typer application from some or all of the commands."""

import functools
import importlib
import signal
from collections.abc import Callable, Collection
from typing import Annotated

import typer

from sup.protocol import VERSION
from sup.supervisor.cli.commands import SupCommand, SupGroup


def new_app(add_completion: bool = False, help: str | None = None) -> typer.Typer:
    return typer.Typer(
        cls=SupGroup,
        help=help,
        add_completion=add_completion,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def _show_version(asked: bool) -> None:
    if asked:
        print(f"sup {VERSION}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Run shell commands and AI agents as tasks that outlive your terminal.

    \b
    Example:
      sup run make test
      sup tasks
      sup output last -f
    """


def _as_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Makes a closed pipe end the command as SIGPIPE would. typer's exit code 1 would read as a failed task."""

    @functools.wraps(command)
    def run(**arguments: object) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:
            raise typer.Exit(128 + signal.SIGPIPE) from None

    return run


def build_app(commands: dict[str, str], hidden: Collection[str]) -> typer.Typer:
    app = new_app(add_completion=len(commands) > 1, help=_root.__doc__)
    app.callback()(_root)
    for name, place in commands.items():
        module, _, attribute = place.partition(".")
        command = getattr(importlib.import_module(f"sup.supervisor.cli.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            # The options of `run` end at the first word of the command.
            settings = {"allow_interspersed_args": name != "run"}
            app.command(name, cls=SupCommand, hidden=name in hidden, context_settings=settings)(
                _as_filter(command)
            )
    return app
