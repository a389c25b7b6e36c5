"""Finds out whether removing a worktree would disturb somebody or lose work."""

import contextlib
import os
import re
from typing import Literal

from sup.supervisor.git.copies import sample, without_copies
from sup.supervisor.git.git import SUBMODULE_MODE, Git, is_within
from sup.supervisor.git.marker import Marker

# This says what a removal may lose: nothing, ignored files, or all work.
Discard = Literal["ignored", "all"] | None

_IGNORED = "!!"


def user_of(path: str) -> str | None:
    """Looks for a process at work in the worktree.

    The supervisor knows only where its own tasks began, and nothing of a shell or another home's task.
    """
    import psutil  # Few commands need it, and it is slow to import.

    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            if is_within(psutil.Process(pid).cwd(), path):
                return f"process {pid} works in it"
    return None


def ignored_files(path: str) -> list[str]:
    """Lists the ignored files, and directories with a slash, that a removal would lose. Unchanged copies are not."""
    if not os.path.lexists(path):
        return []
    Git(path).own_directory()
    return _ignored_among(path, Git(path).status("--ignored"))


def reason_to_keep(path: str, marker: Marker, discard: Discard) -> str | None:
    """Says what a removal would lose beyond what may be discarded, or gives None if that is nothing."""
    if discard == "all":
        return None
    git = Git(path)
    if operation := git.operation():
        return f"{operation} is under way in it; finish that, or give it up with `sup rm --discard`"
    status = git.status(*([] if discard else ["--ignored"]))
    work = {
        "edited or untracked file": sorted(
            {entry[3:] for entry in status if not entry.startswith(_IGNORED)} | _unwatched_files(path)
        ),
        "unmerged commit": _unmerged(path, marker) + _unpushed_in_submodules(git.own_directory()),
    }
    # Ignored files count: git would delete a .env without a word.
    losses = work | {"ignored file": _ignored_among(path, status)}
    if not any(losses.values()):
        return None
    found = " and ".join(sample(names, noun) for noun, names in losses.items() if names)
    return f"it has {found}, which {'`sup rm --discard`' if any(work.values()) else '--discard'} gives up"


def _ignored_among(path: str, status: list[str]) -> list[str]:
    return without_copies(path, [entry[3:] for entry in status if entry.startswith(_IGNORED)])


def _unwatched_files(path: str) -> set[str]:
    """Finds the files that `git status` never mentions, and `git worktree remove` would delete all the same."""
    found, folders = set(), set()
    for entry in Git(path).names("ls-files", "-v", "--stage"):
        facts, _, name = entry.partition("\t")
        tag, mode, *_ = facts.split()
        if (tag.islower() or tag == "S") and os.path.lexists(os.path.join(path, name)):
            found.add(name)  # Git was told to assume it unchanged.
        if mode == SUBMODULE_MODE and _has_own_files(os.path.join(path, name)):
            found.add(name + "/")
        while (name := os.path.dirname(name)) and name not in folders:
            folders.add(name)
    repositories = (os.path.join(folder, ".git") for folder in folders)
    return found | {name for name in repositories if os.path.lexists(os.path.join(path, name))}


def _has_own_files(submodule: str) -> bool:
    """Says whether a submodule's folder holds anything but what `git submodule update` put there."""
    if not os.path.isfile(os.path.join(submodule, ".git")):
        return os.path.isdir(submodule) and bool(os.listdir(submodule))
    return bool(Git(submodule).status("--ignored") or _unwatched_files(submodule))


def _unpushed_in_submodules(directory: str) -> list[str]:
    """Lists what only the worktree's own clones of its submodules have. They lie in its git directory."""
    commits = []
    for clone, folders, files in os.walk(os.path.join(directory, "modules")):
        if "HEAD" in files and "objects" in folders:
            folders[:] = ["modules"]
            tips = ("HEAD", "--branches", "--glob=refs/stash*")
            log = ("log", "--format=%h %s", *tips, "--not", "--remotes", "--")
            commits += Git(clone, ("--git-dir=.", "--work-tree=.")).lines(*log)
    return commits


def _unmerged(path: str, marker: Marker) -> list[str]:
    """Lists the commits that nothing else holds. The worktree's own refs and reflog go when it does."""
    moves = Git(path).run("log", "--walk-reflogs", "--format=%gs", "HEAD", "--")
    left_detached = set(re.findall(r"^checkout: moving from ([0-9a-f]{40,}) to ", moves, re.MULTILINE))
    own = f"refs/heads/{marker.branch}"
    tips = ["HEAD", own, "--glob=refs/worktree", *left_detached]
    # A branch that is another name for this one holds nothing.
    references = Git(path).lines("for-each-ref", "--format=%(symref) %(refname:lstrip=2)", "refs/heads")
    aliases = [name for target, _, name in (line.partition(" ") for line in references) if target]
    others = [*(f"--exclude={name}" for name in (marker.branch, *aliases)), "--branches"]
    upstreams = Git(path).lines("for-each-ref", "--format=%(upstream)", own)
    others += [upstream for upstream in upstreams if upstream.startswith("refs/remotes/")]
    others += [marker.merged] if marker.merged else []
    # The branch may have been renamed, and its upstream pruned.
    return Git(path).lines("log", "--ignore-missing", "--format=%h %s", *tips, "--not", *others, "--")
