"""Gives typer's commands sup's own hints and completion scripts, and headings in their help.

The contexts and formatters are typed as Any, because typer does not export their base classes.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from typer import TyperException
from typer.core import TyperCommand, TyperGroup, TyperOption

from sup.protocol.errors import Code, SupError
from sup.supervisor.cli.hints import kill_hint, unknown_command, unknown_option

_COMPLETION_FLAGS = (["--install-completion"], ["--show-completion"])


class SupCommand(TyperCommand):
    """Stands for one command, such as `sup run`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        with _with_hints(ctx, args):
            return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Lists each option under its `rich_help_panel`, which typer itself does only when it draws boxes."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                is_option = isinstance(parameter, TyperOption)
                heading = getattr(parameter, "rich_help_panel", None) or (
                    "Options" if is_option else "Arguments"
                )
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


class SupGroup(TyperGroup):
    """Stands for a command that has commands below it: `sup` and `sup daemon`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # typer declares these two flags, but its scripts miss zsh's first Tab and restyle all completion.
        if ctx.parent is None and not ctx.resilient_parsing and args[:1] in _COMPLETION_FLAGS:
            from sup.supervisor.cli.completion import set_up_completion

            set_up_completion(install=args[0] == "--install-completion", named=args[1:])
            ctx.exit()
        with _with_hints(ctx, args):
            return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            ctx.fail(unknown_command(args[0], self.commands, is_top_level=ctx.parent is None))
        return super().resolve_command(ctx, args)


@contextlib.contextmanager
def _with_hints(context: Any, unread: list[str]) -> Iterator[None]:
    """Words typer's refusal of an unknown option anew, since its guesses are often wrong."""
    words = list(unread)
    try:
        yield
    except TyperException as error:
        if not hasattr(error, "possibilities"):  # typer does not export the class of this refusal.
            raise
        # The error names only the H of -HUP. The whole word is the last that typer took off the list.
        word = words[-len(unread) - 1]
        options = context.command.get_params(context)
        flags = [flag for option in options for flag in option.opts + option.secondary_opts]
        if "--signal" in flags:
            _refuse_signal(word)
        context.fail(unknown_option(word.partition("=")[0], flags))
    # typer reads -stop and -sighup as -s with a value.
    if (word := f"-s{context.params.get('signal')}") in words and not context.resilient_parsing:
        _refuse_signal(word)


def _refuse_signal(word: str) -> None:
    if hint := kill_hint(word):
        raise SupError(Code.INVALID, hint)
