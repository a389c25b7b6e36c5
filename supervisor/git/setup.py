"""Is the program of a setup task, which runs `sup.worktreeSetup` in a worktree until it has succeeded there once.

It takes a shell and the line, and is started at the top of the worktree. For a batch it is started in the
caller's checkout, and first makes the worktree from four more words: commit, base branch, name and path.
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
from sup.protocol.text import one_line
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.marker import pending_setup
from sup.supervisor.git.planning import BranchStart


def _run_setup(path: str, shell: str, line: str) -> int:
    """Runs the line unless the setup is done, and returns its exit code, or minus the signal that ended it."""
    name = pending_setup(path)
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


def _make(commit: str, base_branch: str, name: str, path: str) -> str:
    with open_worktree(os.getcwd(), name, BranchStart(commit, base_branch), path) as worktree:
        for notice in worktree.notices:
            print(f"sup: {one_line(notice)}", file=sys.stderr, flush=True)
    return path


def main(shell: str, line: str, *planned: str) -> NoReturn:
    try:
        path = _make(*planned) if planned else os.getcwd()
    except SupError as error:
        sys.exit(f"sup: {error}")
    try:
        code = _run_setup(path, shell, line) if line else 0
    except (SupError, OSError) as error:
        sys.exit(f"sup: cannot set up the worktree: {error}")
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
