"""Gives typer's commands sup's own hints and completion scripts, and headings in their help.

The contexts and formatters are typed as Any, because typer does not export their base classes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption

from sup.protocol.errors import Code, SupError
from sup.supervisor.cli.hints import kill_hint, unknown_command, unknown_option

_COMPLETION_FLAGS = (["--install-completion"], ["--show-completion"])


class Command(TyperCommand):
    """Stands for one command, such as `sup run`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _check_options(ctx, args)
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


class Group(TyperGroup):
    """Stands for a command that has commands below it: `sup` and `sup daemon`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _check_options(ctx, args)
        # typer declares these two flags, but its scripts miss zsh's first Tab and restyle all completion.
        if ctx.parent is None and not ctx.resilient_parsing and args[:1] in _COMPLETION_FLAGS:
            from sup.supervisor.cli.completion import set_up_completion

            set_up_completion(install=args[0] == "--install-completion", named=args[1:])
            ctx.exit()
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not ctx.resilient_parsing:
            ctx.fail(unknown_command(args[0], self.commands, is_top_level=ctx.parent is None))
        return super().resolve_command(ctx, args)


def _check_options(context: Any, words: list[str]) -> None:
    """Refuses the first unknown option before typer can, since its guesses are often wrong."""
    if context.resilient_parsing:
        return
    takes_value = {
        flag: not option.is_flag
        for option in context.command.get_params(context)
        if isinstance(option, TyperOption)
        for flag in option.opts + option.secondary_opts
    }
    for word, flag in _flags(words, takes_value, context.allow_interspersed_args):
        if "--signal" in takes_value and (hint := kill_hint(word)):
            raise SupError(Code.INVALID, hint)
        if flag not in takes_value:
            context.fail(unknown_option(word.partition("=")[0], takes_value))


def _flags(
    words: list[str], takes_value: Mapping[str, bool], interspersed: bool
) -> Iterator[tuple[str, str]]:
    """Yields each flag with the word that holds it, and passes over values and arguments as typer does."""
    rest = iter(words)
    for word in rest:
        is_argument = word == "-" or not word.startswith("-")
        if word == "--" or (is_argument and not interspersed):
            return
        if word.startswith("--"):
            flag, equals, _ = word.partition("=")
            yield word, flag
            if takes_value.get(flag) and not equals:
                next(rest, None)
        elif not is_argument:
            for position, letter in enumerate(word[1:], 2):
                yield word, f"-{letter}"
                if takes_value.get(f"-{letter}"):
                    if position == len(word):
                        next(rest, None)
                    break
