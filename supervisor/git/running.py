"""Runs a user's line under one of sup's programs, so that the task ends as the line does."""

import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple, NoReturn

from sup.protocol.sandbox import sandboxed_worktree


class LineEnd(NamedTuple):
    code: int  # A negative one is a signal.
    was_stopped: bool


def sandbox_for(worktree: str, command: list[str]) -> list[str]:
    """Gives the words that put a command in the worktree's sandbox, if it has one."""
    if not (sandboxed := sandboxed_worktree(worktree)):
        return []
    from sup.supervisor.sandbox.programs import before_line  # Few tasks need it.

    return before_line(sandboxed, command)


def run_to_its_end(command: list[str], path: str | None, environment: Mapping[str, str]) -> LineEnd:
    """Outlasts a signal to the task, for as long as the line cleans up."""
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, _: received.append(number))
    code = subprocess.run(command, cwd=path, env=environment).returncode
    # A line that exits 0 on being told to stop has not done its work.
    return LineEnd(code or -next(iter(received), 0), bool(received))


def exit_as(code: int) -> NoReturn:
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code)
