"""Starts the `sup` command. Only the subcommand that was called is imported and built."""

import contextlib
import os
import signal
import sys

from sup.protocol import VERSION
from sup.protocol.errors import Code, SupError
from sup.supervisor.cli.terminal import complain

# Each command has its module and its function here, in the order of `sup --help`.
COMMANDS = {
    "run": "run.run",
    "rerun": "run.rerun",
    "tasks": "tasks.tasks",
    "ui": "ui.ui",
    "show": "show.show",
    "output": "output.output",
    "wait": "wait.wait",
    "kill": "control.kill",
    "interrupt": "control.interrupt",
    "pause": "control.pause",
    "resume": "control.resume",
    "send": "send.send",
    "attach": "attach.attach",
    "group": "group.group",
    "approve": "agents.approve",
    "deny": "agents.deny",
    "presets": "agents.presets",
    "rm": "remove.rm",
    "clean": "remove.clean",
    "events": "events.events",
    "mcp": "mcp.mcp",
    "daemon": "daemon.app",
}
ALIASES = {"ps": "tasks", "ls": "tasks", "logs": "output", "stop": "kill"}


def main() -> None:
    _undo_locale_coercion()
    for stream in (sys.stdout, sys.stderr):
        if stream:
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            _dispatch(sys.argv[1:])
        finally:
            if sys.stdout:
                sys.stdout.flush()
        code = 0
    except SystemExit as leaving:
        code = int(leaving.code or 0)
    except SupError as error:
        complain(error.message)
        code = 2 if error.code == Code.INVALID else 1
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except BrokenPipeError:
        code = 128 + signal.SIGPIPE
    except OSError as error:
        complain(str(error))
        code = 1
    with contextlib.suppress(OSError, AttributeError):
        sys.stderr.flush()
    os._exit(code)  # The interpreter's own shutdown would take a tenth of the command's time.


def _dispatch(arguments: list[str]) -> None:
    """Runs the command. Where there is nothing to parse it does without typer, which doubles start-up time."""
    match arguments:
        case ["--version"]:
            print(f"sup {VERSION}")
        case ["mcp"]:
            from sup.supervisor.cli.mcp import mcp

            mcp()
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
    if "LC_CTYPE" in os.environ and os.path.exists("/proc/self/environ"):
        with open("/proc/self/environ", "rb") as file:
            original = dict(entry.partition(b"=")[::2] for entry in file.read().split(b"\0"))
        del os.environ["LC_CTYPE"]
        if b"LC_CTYPE" in original:
            os.environb[b"LC_CTYPE"] = original[b"LC_CTYPE"]
