"""Checks what the command line says to a command or an option that it does not have."""

import pytest
import typer
import typer.main

from sup.supervisor import SupError
from sup.supervisor.cli.app import build_app
from sup.supervisor.cli.names import ALIASES, COMMANDS

SUP = typer.main.get_command(
    build_app(COMMANDS | {alias: COMMANDS[name] for alias, name in ALIASES.items()}, ALIASES)
)


def parse(line):
    """Gives the parameters that the line sets, without running its command."""
    command, context, words = SUP, None, line.split()
    while hasattr(command, "commands"):
        context = command.make_context("sup", list(words), parent=context)
        _, command, words = command.resolve_command(context, words)
    return command.make_context(command.name, words, parent=context).params


def refusal(line):
    with pytest.raises((SupError, typer.TyperException)) as raised:
        parse(line)
    return raised.value.message


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        *[(f"kill {word} 1", "--grace 0") for word in ("-9", "-KILL", "-SIGKILL", "-kill", "-f", "--force")],
        *[
            (f"kill {word} 1", "use -s HUP;")
            for word in ("-HUP", "-1", "-hup", "-SIGHUP", "-sighup", "--HUP")
        ],
        ("kill -15 1", "leave -15 out"),
        ("stop 1 -TERM", "-s TERM"),
        ("kill --all -stop", "-s STOP"),
        ("status", "`sup tasks`"),
        ("Status 3", "`sup show ID`"),
        ("stauts", "`sup tasks`"),
        ("add make", "`sup run CMD`"),
        ("tail -f 1", "`sup output ID"),
        ("log 1", "`sup output ID"),
        ("kil 1", "Did you mean kill?"),
        ("pre", "Did you mean presets?"),
        ("re", "Did you mean rerun or restart or resume?"),
        ("daemon stat", "Did you mean start or status?"),
        ("daemon stop --kil", "Did you mean --kill?"),
        ("run --retries 3 true", "Did you mean --restart on-failure --max-restarts N?"),
        ("run --timeout=3 true", "--timeout. Did you mean --time-limit?"),
        ("run --time_limit 3 true", "Did you mean --time-limit?"),
        ("run --max 3 true", "Did you mean --max-output or --max-restarts or --max-checks or"),
        ("run -n x --wroktree w true", "Did you mean --worktree?"),
        ("run --name --wroktree -fz true", "No such option: -fz"),
        ("tasks -json", "-json. Did you mean --json?"),
        ("--verison", "Did you mean --version?"),
    ],
)
def test_a_likely_meaning_is_named(line, advice):
    assert advice in refusal(line)


@pytest.mark.parametrize(
    "line",
    ["run --nice 3 x", "run --detach x", "run --user me x", "tasks --sort", "tasks --retries", "wait -9"]
    + ["kill -x", "kill -999", "output 1 --since 5m", "daemon status --all", "daemon stop -9"],
)
def test_an_option_without_a_likely_meaning_gets_no_guess(line):
    flag = next(word for word in line.split() if word.startswith("-"))
    assert refusal(line) == f"No such option: {flag}"


@pytest.mark.parametrize("line", ["deploy", "test", "daemon add"])
def test_a_command_without_a_likely_meaning_gets_no_guess(line):
    assert refusal(line) == f"No such command {line.split()[-1]!r}."


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("run --priority -9 true", "priority", -9),
        ("run -fn --odd true", "name", "--odd"),
        ("run -n-x true", "name", "-x"),
        ("run --pty ls --retries -9", "words", ("ls", "--retries", "-9")),
        ("kill -sHUP 1", "signal", "HUP"),
        ("kill -g -9", "group", "-9"),
        ("send 1 -- --odd", "words", ("--odd",)),
        ("send 1 - --eof", "eof", True),
    ],
)
def test_a_value_is_not_taken_for_an_option(line, name, value):
    assert parse(line)[name] == value


def test_an_unknown_word_cannot_act_on_the_terminal():
    assert "\x1b" not in refusal("tasks --\x1b[2J") + refusal("\x1b[2J")
