"""Is the program of a setup task, which runs `sup.worktreeSetup` in a worktree until it has succeeded there once.

It takes a shell and the line, and is started at the top of the worktree. For a worktree that is to be made only now,
it is started in the caller's checkout, with four more words: commit, base branch, name and path.
"""

import argparse
import contextlib
import fcntl
import os
import sys
from typing import NoReturn

from sup.protocol.errors import SupError
from sup.protocol.files import take_lock
from sup.protocol.git import git_environment
from sup.protocol.text import one_line
from sup.supervisor.git.bases import branch_with_work_of
from sup.supervisor.git.commits import commit_to_build_on
from sup.supervisor.git.generated import Source, Watch
from sup.supervisor.git.git import Git, refusal
from sup.supervisor.git.making import open_worktree
from sup.supervisor.git.marker import pending_setup
from sup.supervisor.git.planning import BranchStart, resolve_start
from sup.supervisor.git.running import exit_as, run_to_its_end, sandbox_for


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
        watch = Watch(Git(path), Source.SETUP)
        code = run_to_its_end(
            [*sandbox_for(path, line.split()), shell, "-c", line], path, git_environment(os.environ)
        ).code
        watch.note_new_files()
        if code == 0:
            os.unlink(name)
        return code


def _tell(notices: list[str]) -> None:
    for notice in notices:
        print(f"sup: {one_line(notice)}", file=sys.stderr, flush=True)


def _start_from(branch: str, message: str | None) -> BranchStart:
    """Finds the commit with all the work that an earlier task has done on the branch."""
    git = Git(os.getcwd())
    _, *linked = git.worktrees()
    for path in (entry["worktree"] for entry in linked if entry.get("branch") == f"refs/heads/{branch}"):
        if commit_to_build_on(path, message):
            _tell([f"committed the work in {path}"])
    if (name := branch_with_work_of(git, branch)) is None:
        raise refusal(f"its base {branch} was removed meanwhile; run the task again with another --base")
    return resolve_start(git, name)


def _make(message: str | None, commit: str, base_branch: str, name: str, path: str) -> str:
    start = BranchStart(commit, base_branch) if commit else _start_from(base_branch, message)
    with open_worktree(os.getcwd(), name, start, path) as worktree:
        _tell(worktree.notices)
    return path


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m sup.supervisor.git.setup", description=__doc__)
    parser.add_argument("--message", help="for the base's uncommitted work, which an empty commit stands for")
    parser.add_argument("shell")
    parser.add_argument("line")
    parser.add_argument("planned", nargs="*")
    return parser.parse_args()


def main() -> NoReturn:
    options = _parse()
    shell, line = options.shell, options.line
    try:
        path = _make(options.message, *options.planned) if options.planned else os.getcwd()
    except (SupError, OSError) as error:
        sys.exit(f"sup: {error}")
    try:
        code = _run_setup(path, shell, line) if line else 0
    except (SupError, OSError) as error:
        sys.exit(f"sup: cannot set up the worktree: {error}")
    exit_as(code)


if __name__ == "__main__":
    main()
