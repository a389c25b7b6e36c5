"""Builds the typer application, with sup's own hints and completion scripts, and headings in its help.

The contexts and formatters are typed as Any, because typer does not export their base classes.
"""

import contextlib
import functools
import importlib
import signal
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Annotated, Any

import typer
from typer import TyperException
from typer.core import TyperCommand, TyperGroup, TyperOption

from sup.protocol import VERSION
from sup.protocol.errors import Code, SupError
from sup.protocol.text import likely, one_line, shortened
from sup.protocol.units import parse_signal, signal_name

_COMPLETION_FLAGS = (["--install-completion"], ["--show-completion"])
_LONGEST_WORD = 60


class SupCommand(TyperCommand):
    """Stands for one command, such as `sup run`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = list(args)
        with _with_hints(ctx, args):
            rest = super().parse_args(ctx, args)
        if ctx.params.get("on") and not ctx.resilient_parsing:
            *_, given = self.make_parser(ctx).parse_args(words)
            if sum(parameter.name == "on" for parameter in given) > 1:
                ctx.fail("--on takes one host; run the command once for each")
        return rest

    def invoke(self, ctx: Any) -> Any:
        if gate := ctx.obj:
            gate(ctx)
        return super().invoke(ctx)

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
        command = getattr(importlib.import_module(f"sup.supervisor.cli.commands.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            # The options of `run` end at the first word of the command.
            settings = {"allow_interspersed_args": name != "run"}
            app.command(name, cls=SupCommand, hidden=name in hidden, context_settings=settings)(
                _as_filter(command)
            )
    return app


def _by_word(table: Mapping[str, str]) -> dict[str, str]:
    return {word: meaning for words, meaning in table.items() for word in words.split()}


# These are the words of other tools.
_COMMAND_HINTS = _by_word(
    {
        "status": "`sup tasks` lists the tasks, `sup show ID` describes one, "
        "and `sup daemon status` describes the supervisor",
        "list jobs": "`sup tasks` lists the tasks",
        "top watch monitor monit": "`sup tasks --watch` and `sup ui` keep the table up to date",
        "add submit enqueue exec spawn launch create new": "`sup run CMD` starts a task",
        "start": "`sup run CMD` starts a task, and `sup resume ID` starts a queued or paused one",
        "tail follow": "`sup output ID --tail N` prints the last lines, and `-f` follows them",
        "log cat": "`sup output ID` prints a task's output",
        "info inspect describe get": "`sup show ID` describes a task",
        "retry reload": "`sup restart ID` runs a task again under the same id, and `sup rerun ID` as a new one",
        "cancel abort terminate": "`sup kill ID` ends a task",
        "signal": "`sup kill ID -s SIGNAL` sends a signal",
        "suspend freeze": "`sup pause ID` freezes a task",
        "continue unpause": "`sup resume ID` thaws a task",
        "remove delete del": "`sup rm ID` deletes a task",
        "prune purge clear gc": "`sup clean` deletes the ended tasks",
        "parallel queue groups": "`sup group` lists the queues, and `sup group NAME --parallel N` limits one",
        "fg": "`sup attach ID` connects to a task's terminal, and `sup output ID -f` follows its output",
        "agent agents": "`sup run --agent NAME PROMPT` starts an agent, and `sup presets` lists them",
        "rename renice": "`sup set ID name=NAME priority=N` changes a task",
        "shutdown": "`sup daemon stop` stops the supervisor",
        "completion completions": "`sup --install-completion` sets up completion",
        "help": "`sup --help` lists the commands, and `sup COMMAND --help` describes one",
        "version": "`sup --version` prints the version",
    }
)
# Each of these holds only for a command that has the option with which the meaning begins.
_OPTION_HINTS = _by_word(
    {
        "--retries --retry": "--restart on-failure --max-restarts N",
        "--timeout --time": "--time-limit",
        "--time-limit": "--timeout",
        "--dir --directory --chdir --workdir --working-directory": "--cwd",
        "--label": "--name",
        "--queue": "--group",
        "--depends-on --dependency": "--after",
        "--tty": "--pty",
        "--lines": "--tail",
        "--jobs --concurrency": "--parallel",
        "--follow": "--watch",
        "--watch": "--follow",
    }
)


def unknown_command(word: str, commands: Collection[str], is_top_level: bool) -> str:
    """Words the error. Here and for an option, a hint is given only where it is likely."""
    problem = f"No such command {shortened(word, _LONGEST_WORD)!r}."
    hints = _COMMAND_HINTS if is_top_level else {}
    guesses = [] if word.lower() in hints else _guesses(word, commands)
    if guesses:
        return f"{problem} Did you mean {' or '.join(guesses)}?"
    hint = hints.get(word.lower()) or hints.get(likely(word, hints) or "")
    return f"{problem} {hint}." if hint else problem


def unknown_option(flag: str, flags: Collection[str]) -> str:
    problem = f"No such option: {one_line(shortened(flag, _LONGEST_WORD))}"
    meaning = _OPTION_HINTS.get(flag)
    if meaning and meaning.split()[0] in flags:
        return f"{problem}. Did you mean {meaning}?"
    names = [each.removeprefix("--") for each in flags if each.startswith("--")]
    name = flag.lstrip("-")
    guesses = [name] if name in names else _guesses(name, names)
    return f"{problem}. Did you mean {' or '.join('--' + each for each in guesses)}?" if guesses else problem


def _guesses(word: str, choices: Collection[str]) -> list[str]:
    """Gives the likely choice, and every other that the word is the start of."""
    guess = likely(word, choices)
    if guess is None:
        return []
    return [choice for choice in choices if choice == guess or choice.startswith(word.lower())]


def kill_hint(word: str) -> str | None:
    """Gives the advice for a word that kill(1) would take for a signal, such as `-9` or `-HUP`."""
    name = "KILL" if word in ("-f", "--force") else None
    with contextlib.suppress(SupError):
        name = signal_name(parse_signal(word.removeprefix("-").removeprefix("-"))).removeprefix("SIG")
    if name == "KILL":
        return "to kill at once, use --grace 0; to send one signal, use -s NAME"
    if name == "TERM":
        return f"leave {word} out to end the task, as a kill begins with TERM; to send only that, use -s TERM"
    if name:
        # A real-time signal has no name that -s takes.
        spelled = word.lstrip("-") if "+" in name else name
        return f"to send this signal, use -s {spelled}; to end the task, leave {word} out"
    return None
