"""Lends the options of `sup run` and `sup merge` to the window's `/agent` and `/merge`."""

from typing import Any, cast

import typer
from typer.core import TyperGroup, TyperOption

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import RunOptions
from sup.supervisor.cli.app import build_app
from sup.supervisor.cli.commands.run import options_of, prompt_of

# These are for a shell task or a batch, or say what the command prints.
_NOT_FOR_A_TAB = ("follow", "json", "shell", "pty", "stdin", "each", "parallel")


class AgentOptions:
    """Parses words with the very commands that `sup run` and `sup merge` are, and runs nothing."""

    def __init__(self) -> None:
        group = cast(
            TyperGroup, typer.main.get_command(build_app({"run": "run.run", "merge": "merge.merge"}, ()))
        )
        self._command = command = group.commands["run"]
        command.params = [parameter for parameter in command.params if parameter.name not in _NOT_FOR_A_TAB]
        command.add_help_option = False
        self.flags = [
            (option.opts[0], option.metavar or "", option.help or "")
            for option in command.params
            if isinstance(option, TyperOption) and option.name not in ("agent", "keep", "no_parent")
        ]
        self._merge = merge = group.commands["merge"]
        options = [option for option in merge.params if isinstance(option, TyperOption)]
        merge.params, merge.add_help_option = [*options], False
        self.merge_flags = [(option.opts[0], option.metavar or "", option.help or "") for option in options]

    def parse_merge(self, words: list[str]) -> Any:
        """Gives the keywords for `Client.merge`."""
        try:
            return self._merge.make_context("/merge", words).params
        except typer.TyperException as error:
            raise SupError(Code.INVALID, error.format_message()) from None

    def parse(self, words: list[str]) -> tuple[str | None, RunOptions]:
        try:
            context = cast(typer.Context, self._command.make_context("/agent", words))
        except typer.TyperException as error:
            raise SupError(Code.INVALID, error.format_message()) from None
        return prompt_of(context), options_of(context)
