"""Runs the `sup` command in this process. Only the subcommand that was called is imported and built."""

import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from sup.protocol import VERSION
from sup.protocol.environment import undo_locale_coercion
from sup.protocol.errors import Code, SupError
from sup.supervisor.cli.names import ALIASES, COMMANDS
from sup.supervisor.cli.terminal.streams import (
    error_of_unknown_effect,
    exit_code_of_fault,
    note_exit_as_task,
    report,
    report_fault,
)

# This is shown the parser's context before a command acts, and may raise to keep it from acting.
Gate = Callable[[Any], None]


def run_command(gate: Gate | None = None) -> int:
    """Runs the command of `sys.argv`, and gives its exit code. The command server gives a gate."""
    threading.excepthook = lambda failure: report_fault(failure.exc_value)
    try:
        code = _run(gate)
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.flush()
    return code


def _run(gate: Gate | None) -> int:
    """Runs the command, and turns whatever ends it into an exit code."""
    # sup may fail even before the command's code is loaded, as in a reinstall.
    note_exit_as_task(_may_exit_as_task(sys.argv[1:]))
    try:
        try:
            _prepare_streams()
            if gate is None:  # The command server has the environment as the caller was given it.
                undo_locale_coercion()
            _dispatch(sys.argv[1:], gate)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except SupError as error:
        report(error)
        return 2 if error.code == Code.INVALID else 1
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as error:
        # This may be a failure to print what has been done.
        report(error_of_unknown_effect(Code.STORAGE, str(error)))
        return exit_code_of_fault()
    except Exception as fault:
        report_fault(fault)
        return exit_code_of_fault()
    return 0


def _may_exit_as_task(arguments: list[str]) -> bool:
    """Judges without the parser. `sup run` corrects this if the `-f` turns out to be its command's."""
    match arguments:
        case ["run", first, *_] if first == "--" or not first.startswith("-"):
            return False
        case ["run" | "rerun", *rest]:
            return "-f" in rest or "--follow" in rest
    return arguments[:1] == ["wait"]


def _prepare_streams() -> None:
    """Puts the null device in the place of a closed stream, whose number a socket or a log would take."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def _dispatch(arguments: list[str], gate: Gate | None) -> None:
    """Runs the command. Where there is nothing to parse it does without typer, which doubles start-up time."""
    match arguments:
        case ["--version"]:
            print(f"sup {VERSION}")
        case ["mcp"]:
            from sup.supervisor.tools.server import serve

            serve()
        case ["run", first, *rest] if not first.startswith("-") or (first == "--" and rest):
            from sup.supervisor.cli.submit import run_without_options

            run_without_options(rest if first == "--" else [first, *rest])
        case [first, *_] if first in COMMANDS or first in ALIASES:
            parser_for(first)(arguments, prog_name="sup", obj=gate)
        case _:
            parser_for(None)(arguments, prog_name="sup", obj=gate)


@functools.cache
def parser_for(called: str | None) -> Callable[..., object]:
    """Builds the parser of one command, or with None that of all."""
    from typer.main import get_command

    from sup.supervisor.cli.app import build_app

    every = COMMANDS | {alias: COMMANDS[name] for alias, name in ALIASES.items()}
    return get_command(build_app({called: every[called]} if called else every, ALIASES))
