"""Removes a worktree. It errs on the side of keeping."""

import contextlib
import os
import re
from pathlib import Path
from typing import Literal

from sup.protocol.errors import SupError, tell_user
from sup.protocol.messages.removal import Kept
from sup.supervisor.git.copies import sample, without_copies
from sup.supervisor.git.folders import Trash, remove_empty_parents, unhide
from sup.supervisor.git.git import SUBMODULE_MODE, Git, folder_lock, is_within, shielded
from sup.supervisor.git.marker import Marker, markers_of, read_marker

# This says what a removal may lose: nothing, ignored files, or all work.
Discard = Literal["ignored", "all"] | None

_IGNORED = "!!"
_REMOVING = "sup-removing"


def remove_if_spare(path: str, discard: Discard = None) -> Kept | None:
    """Removes the worktree, or returns why it is kept. One that is gone already counts as removed."""
    try:
        with folder_lock(Git(path).common_directory()):
            if reason := reason_to_stay(path, discard):
                return reason
            trash = _remove(path)
    except (SupError, OSError) as error:
        return Kept(str(error)) if os.path.lexists(path) else None
    if failure := trash.empty():
        tell_user(failure)
    return None


def reason_to_stay(path: str, discard: Discard = None) -> Kept | None:
    """Says why `remove_if_spare` would keep the worktree, and changes nothing."""
    try:
        if (marker := read_marker(path)) is None:
            return Kept("sup did not make it")
        # Its users are looked for first: one that has ended by then can write nothing after the search for work.
        if claim := _claim_on(path, Git(path).worktrees()) or user_of(path):
            return Kept(claim)
        work = reason_to_keep(path, marker, discard)
        return Kept(work, holds_work=True) if work else None
    except (SupError, OSError) as error:
        return Kept(str(error))


def holds_work(path: str) -> bool:
    """Says whether a worktree has edits, new files or unmerged commits. One that cannot be judged may have."""
    try:
        marker = read_marker(path) if os.path.isdir(path) else None
        return bool(reason_to_keep(path, marker, "ignored")) if marker else os.path.isdir(path)
    except (SupError, OSError):
        return True


def _remove(path: str) -> Trash:
    marker = read_marker(path)
    assert marker
    main, common = Git(path).worktrees()[0]["worktree"], Git(path).common_directory()
    is_branch_spare = _is_branch_spare(path, common, marker)
    trash = Trash(common, path, marker.branch)
    trash.move_in()
    try:
        Git(main).run("worktree", "remove", path)
    except SupError:
        trash.move_back()
        raise
    unhide(path)
    remove_empty_parents(path, marker.branch)
    if is_branch_spare:
        Git(main).attempt("branch", "-D", marker.branch)  # Git refuses if it is checked out elsewhere.
    return trash


def _claim_on(path: str, worktrees: list[dict[str, str]]) -> str | None:
    """Looks for what not even `--discard` overrides."""
    for entry in worktrees:
        place = entry["worktree"]
        if place == path and "locked" in entry:
            return "it is locked; `git worktree unlock` lifts that"
        if place != path and is_within(place, path) and os.path.isdir(place):
            return f"the worktree {place} lies inside it"
    return None


def _is_branch_spare(path: str, common: str, marker: Marker) -> bool:
    if any(other.base_branch == marker.branch for other in markers_of(common).values()):
        return False
    return marker.made_branch or (marker.merged is not None and marker.merged == Git(path).tip(marker.branch))


# Whom a removal would disturb, and what it would lose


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
        "unmerged commit": _unmerged(git, marker) + _unpushed_in_submodules(git.own_directory()),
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


def _unmerged(git: Git, marker: Marker) -> list[str]:
    """Lists the commits that nothing else holds. The worktree's own refs and reflog go when it does."""
    moves = git.run("log", "--walk-reflogs", "--format=%gs", "HEAD", "--")
    left_detached = set(re.findall(r"^checkout: moving from ([0-9a-f]{40,}) to ", moves, re.MULTILINE))
    own = f"refs/heads/{marker.branch}"
    tips = ["HEAD", own, "--glob=refs/worktree", *left_detached]
    # A branch that is another name for this one holds nothing.
    references = git.lines("for-each-ref", "--format=%(symref) %(refname:lstrip=2)", "refs/heads")
    aliases = [name for target, _, name in (line.partition(" ") for line in references) if target]
    others = [*(f"--exclude={name}" for name in (marker.branch, *aliases)), "--branches"]
    upstreams = git.lines("for-each-ref", "--format=%(upstream)", own)
    others += [upstream for upstream in upstreams if upstream.startswith("refs/remotes/")]
    others += [marker.merged] if marker.merged else []
    # The branch may have been renamed, and its upstream pruned.
    return git.lines("log", "--ignore-missing", "--format=%h %s", *tips, "--not", *others, "--")


# After a merge


def remove_merged(path: str, discard: bool) -> str | None:
    """Removes the worktree, with its ignored files if `discard`, or returns why it is kept."""
    note = Path(Git(path).own_directory(), _REMOVING)
    with shielded():
        note.touch()
        kept = remove_if_spare(path, "ignored" if discard else None)
        reason = kept.reason if kept else None
        note.unlink(missing_ok=True)
    return reason


def undo_removal(git: Git) -> None:
    """Brings back what a removal that was killed has deleted, or a merge would take that for the agent's work."""
    note = Path(git.own_directory(), _REMOVING)
    if note.exists():
        git.run("checkout-index", "-z", "--stdin", input=git.run("ls-files", "-z", "--deleted"))
        note.unlink()


def files_that_keep(path: str) -> list[str]:
    """Lists the worktree's ignored files, if nothing else keeps it from being removed."""
    marker = read_marker(path) if os.path.isdir(path) else None
    if marker is None or user_of(path) or reason_to_keep(path, marker, "ignored"):
        return []
    return ignored_files(path)


def ignored_files(path: str) -> list[str]:
    """Lists the ignored files, and directories with a slash, that a removal would lose. Unchanged copies are not."""
    if not os.path.lexists(path):
        return []
    Git(path).own_directory()  # This raises if git no longer knows the worktree.
    return _ignored_among(path, Git(path).status("--ignored"))
