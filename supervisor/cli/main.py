"""Starts the `sup` command. Only the subcommand that was called is imported and built."""

import contextlib
import os
import signal
import sys
import threading

from sup.protocol import USES_LINUX, VERSION
from sup.protocol.errors import Code, SupError
from sup.supervisor.cli.terminal.streams import (
    error_of_unknown_effect,
    exit_code_of_fault,
    note_exit_as_task,
    report,
    report_fault,
)

# Each command has its module of `commands/` and its function here, in the order of `sup --help`.
COMMANDS = {
    "run": "run.run",
    "rerun": "run.rerun",
    "restart": "restart.restart",
    "tasks": "tasks.tasks",
    "ui": "ui.ui",
    "show": "show.show",
    "output": "output.output",
    "wait": "wait.wait",
    "diff": "diff.diff",
    "kill": "control.kill",
    "interrupt": "agents.interrupt",
    "pause": "control.pause",
    "resume": "control.resume",
    "send": "agents.send",
    "attach": "attach.attach",
    "group": "group.group",
    "approve": "agents.approve",
    "deny": "agents.deny",
    "answer": "agents.answer",
    "set": "agents.set_values",
    "presets": "agents.presets",
    "get": "get.get",
    "merge": "merge.merge",
    "push": "merge.push",
    "rm": "remove.rm",
    "clean": "remove.clean",
    "events": "wait.events",
    "mcp": "agents.mcp",
    "host": "host.app",
    "daemon": "daemon.app",
}
ALIASES = {"ps": "tasks", "ls": "tasks", "logs": "output", "stop": "kill"}


def main() -> None:
    threading.excepthook = lambda failure: report_fault(failure.exc_value)
    try:
        code = _run()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.flush()
    os._exit(code)  # The interpreter's own shutdown would take a tenth of the command's time.


def _run() -> int:
    """Runs the command, and turns whatever ends it into an exit code."""
    # sup may fail even before the command's code is loaded, as in a reinstall.
    note_exit_as_task(sys.argv[1:2] == ["wait"])
    try:
        try:
            _prepare_streams()
            _undo_locale_coercion()
            _dispatch(sys.argv[1:])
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


def _prepare_streams() -> None:
    """Puts the null device in the place of a closed stream, whose number a socket or a log would take."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def _dispatch(arguments: list[str]) -> None:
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
        case _:
            _parse(arguments)


def _parse(arguments: list[str]) -> None:
    from sup.supervisor.cli.app import build_app

    called = arguments[0] if arguments else ""
    every = COMMANDS | {alias: COMMANDS[name] for alias, name in ALIASES.items()}
    build_app({called: every[called]} if called in every else every, ALIASES)(arguments, prog_name="sup")


def _undo_locale_coercion() -> None:
    """Takes back the LC_CTYPE that Python sets in the C locale, so that a task gets the caller's environment."""
    if "LC_CTYPE" in os.environ and USES_LINUX:
        with open("/proc/self/environ", "rb") as file:
            original = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
        del os.environ["LC_CTYPE"]
        if b"LC_CTYPE" in original:
            os.environb[b"LC_CTYPE"] = original[b"LC_CTYPE"]
