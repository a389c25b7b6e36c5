"""Lends the options of `sup run` and `sup merge` to the window's `/agent` and `/merge`."""

from collections.abc import Iterable
from typing import Any, cast

import typer
from typer.core import TyperGroup, TyperOption

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import RunOptions
from sup.supervisor.cli.app import build_app
from sup.supervisor.cli.commands.run import options_of, prompt_of

# These are for a shell task or a batch, or say what the command prints.
_NOT_FOR_A_TAB = ("follow", "json", "shell", "pty", "stdin", "each", "grid", "parallel")


def _flags(options: Iterable[object], but: tuple[str, ...] = ()) -> list[tuple[str, str, str]]:
    listed = [option for option in options if isinstance(option, TyperOption) and option.name not in but]
    return [(option.opts[0], option.metavar or "", option.help or "") for option in listed]


class AgentOptions:
    """Parses words with the very commands that `sup run` and `sup merge` are, and runs nothing.

    So an option, its help and the words for a mistake in it are declared once.
    """

    def __init__(self) -> None:
        app = build_app({"run": "run.run", "merge": "merge.merge"}, ())
        self._commands = cast(TyperGroup, typer.main.get_command(app)).commands
        run, merge = self._commands["run"], self._commands["merge"]
        run.params = [parameter for parameter in run.params if parameter.name not in _NOT_FOR_A_TAB]
        merge.params = [option for option in merge.params if isinstance(option, TyperOption)]
        run.add_help_option = merge.add_help_option = False
        self.flags = {
            "/agent": _flags(run.params, but=("agent", "keep", "no_parent")),
            "/merge": _flags(merge.params),
        }

    def parse(self, words: list[str]) -> tuple[str | None, RunOptions]:
        context = self._context("run", words)
        return prompt_of(context), options_of(context)

    def parse_merge(self, words: list[str]) -> Any:
        """Gives the keywords for `Client.merge`."""
        return self._context("merge", words).params

    def _context(self, name: str, words: list[str]) -> typer.Context:
        try:
            return cast(typer.Context, self._commands[name].make_context(name, words))
        except typer.TyperException as error:
            raise SupError(Code.INVALID, error.format_message()) from None
