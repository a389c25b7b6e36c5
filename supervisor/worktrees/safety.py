"""Finds out whether removing a worktree would disturb somebody or lose work."""

import contextlib
import glob
import os
import re
from typing import Literal

from sup.protocol.units import counted
from sup.supervisor.worktrees.git import git_directory, git_lines, run_git, status_lines

# This says what a removal may lose: nothing, ignored files, or all work.
Discard = Literal["ignored", "all"] | None

# Git keeps these files during an operation. They may be the only way back to stashed edits.
_UNFINISHED = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisection",
}
_SUBMODULE_MODE = "160000"


def ignored_files(path: str) -> list[str]:
    """Lists the ignored files and directories that a removal would lose."""
    entries = run_git(path, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return [entry for entry in entries.split("\0") if entry]


def reason_to_keep(path: str, branch: str, discard: Discard = None) -> str | None:
    """Says why the worktree must stay, or gives None if it may go."""
    # Its users are looked for first: one that has ended by then can write nothing after the search for work.
    return _use_of(path) or (None if discard == "all" else _work_in(path, branch, discard))


def _use_of(path: str) -> str | None:
    """Looks for a process or a git operation at work in the worktree.

    The supervisor knows only where its own tasks began, and nothing of a shell or another home's task.
    """
    import psutil  # Few commands need it, and it is slow to import.

    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if f"{psutil.Process(pid).cwd()}/".startswith(path + "/"):
                return f"process {pid} works in it"
    directory = git_directory(path)
    for name, operation in _UNFINISHED.items():
        if os.path.exists(os.path.join(directory, name)):
            return f"{operation} is under way in it"
    return None


def _work_in(path: str, branch: str, discard: Discard) -> str | None:
    # Ignored files count: git would delete a .env without a word.
    files = [line[3:] for line in status_lines(path, *([] if discard else ["--ignored"]))] + sorted(
        _unwatched_files(path)
    )
    losses = [
        _sample(found, noun)
        for noun, found in (("edited or untracked file", files), ("unmerged commit", _unmerged(path, branch)))
        if found
    ]
    return f"it has {' and '.join(losses)}" if losses else None


def _sample(found: list[str], noun: str) -> str:
    shown = found if len(found) <= 3 else [*found[:3], "…"]
    return f"{counted(len(found), noun)} ({', '.join(shown)})"


def _unwatched_files(path: str) -> set[str]:
    """Finds the files that `git status` never mentions, and `git worktree remove` would delete all the same."""
    found, folders = set(), set()
    for entry in filter(None, run_git(path, "ls-files", "-z", "-v", "--stage").split("\0")):
        facts, _, name = entry.partition("\t")
        tag, mode, *_ = facts.split()
        if (tag.islower() or tag == "S") and os.path.lexists(os.path.join(path, name)):
            found.add(name)  # Git was told to assume it unchanged.
        if mode == _SUBMODULE_MODE and glob.glob("*", root_dir=os.path.join(path, name), include_hidden=True):
            found.add(name + "/")
        while (name := os.path.dirname(name)) and name not in folders:
            folders.add(name)
    repositories = (os.path.join(folder, ".git") for folder in folders)
    return found | {name for name in repositories if os.path.lexists(os.path.join(path, name))}


def _unmerged(path: str, branch: str) -> list[str]:
    """Lists the commits that no other branch has. The worktree's own refs and reflog go when it does."""
    moves = run_git(path, "log", "--walk-reflogs", "--format=%gs", "HEAD", "--")
    left_detached = set(re.findall(r"^checkout: moving from ([0-9a-f]{40,}) to ", moves, re.MULTILINE))
    tips = ["HEAD", f"refs/heads/{branch}", "--glob=refs/worktree", *left_detached]
    # A branch that is another name for this one holds nothing.
    references = git_lines(path, "for-each-ref", "--format=%(symref) %(refname:lstrip=2)", "refs/heads")
    aliases = [name for target, _, name in (line.partition(" ") for line in references) if target]
    others = [*(f"--exclude={name}" for name in (branch, *aliases)), "--branches"]
    return git_lines(path, "log", "--format=%h %s", *tips, "--not", *others, "--")
