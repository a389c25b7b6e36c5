"""Runs `sup.worktreeSetup` in a worktree, until it has succeeded there once.

As a program, it takes a shell and the line, and is started at the top of the worktree.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
from typing import NoReturn

from sup.protocol.errors import SupError
from sup.protocol.files import take_lock
from sup.protocol.git import git_environment
from sup.supervisor.git.git import Git

# This file lies beside the marker for as long as the setup has yet to succeed. It is also the setup's lock.
_PENDING = "sup-setup-pending"


def require_setup(path: str) -> None:
    open(_pending_file(path), "w").close()


def needs_setup(path: str) -> bool:
    return os.path.exists(_pending_file(path))


def run_setup(path: str, shell: str, line: str) -> int:
    """Runs the line unless the setup is done, and returns its exit code, or minus the signal that ended it."""
    name = _pending_file(path)
    with contextlib.ExitStack() as held:
        try:
            pending = held.enter_context(open(name, "r+"))
        except FileNotFoundError:
            return 0
        if not take_lock(pending.fileno()):
            print("sup: waiting for another task, which is setting up this worktree", file=sys.stderr)
            fcntl.flock(pending, fcntl.LOCK_EX)
        if not os.path.exists(name):
            return 0
        code = _run_to_its_end([shell, "-c", line], path)
        if code == 0:
            os.unlink(name)
        return code


def _run_to_its_end(command: list[str], path: str) -> int:
    """Outlasts a signal to the task, so that the lock is held for as long as the line cleans up."""
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, _: received.append(number))
    code = subprocess.run(command, cwd=path, env=git_environment(os.environ)).returncode
    # A line that exits 0 on being told to stop has not done its work.
    return code or -next(iter(received), 0)


def _pending_file(path: str) -> str:
    return os.path.join(Git(path).own_directory(), _PENDING)


def exit_as_setup(path: str, shell: str, line: str) -> NoReturn:
    try:
        code = run_setup(path, shell, line)
    except (SupError, OSError) as error:
        sys.exit(f"sup: cannot set up the worktree: {error}")
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code)


if __name__ == "__main__":
    exit_as_setup(os.getcwd(), *sys.argv[1:])
