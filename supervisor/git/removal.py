"""Removes a worktree. It errs on the side of keeping."""

import contextlib
import itertools
import os
from typing import Literal

from sup.protocol.errors import SupError, tell_user
from sup.protocol.git import LEFT_DETACHED
from sup.protocol.messages.removal import Kept
from sup.protocol.sandbox import sandboxed_worktree
from sup.protocol.text import sample
from sup.supervisor.git.bases import hand_down, history_of
from sup.supervisor.git.changes import edited_files, new_files, uncommitted_work
from sup.supervisor.git.folders import Trash, remove_empty_parents, unhide
from sup.supervisor.git.generated import SPARE, Untracked, unchanged_among
from sup.supervisor.git.git import SUBMODULE_MODE, Git, folder_lock, folders_above, is_within, shielded
from sup.supervisor.git.marker import Marker, markers_of, read_marker
from sup.supervisor.git.results import is_snapshot, not_taken

# This says what a removal may lose: nothing, the files that are not work, or all work too.
Discard = Literal["ignored", "all"] | None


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
        if folders := _unreadable(path):
            return Kept(
                f"{sample(folders, 'folder')} in it cannot be read; `chmod -R u+rX` or its owner can mend that"
            )
        work = reason_to_keep(path, marker, discard)
        return Kept(work, holds_work=True) if work else None
    except (SupError, OSError) as error:
        return Kept(str(error))


def holds_work(path: str) -> bool:
    """Says whether a worktree has edits, new files or unmerged commits. One that cannot be judged may have."""
    try:
        return os.path.isdir(path) and bool(reason_to_keep(path, read_marker(path), "ignored"))
    except (SupError, OSError):
        return True


def _remove(path: str) -> Trash:
    marker = read_marker(path)
    assert marker
    git, common = Git(path).without_hooks(), Git(path).common_directory()
    # Git may be set to use a bare repository only when it is named.
    repository = Git(common, ("--git-dir=.",)).without_hooks()
    trash, reference, kept = Trash(common, path, marker.branch), git.reference(), _kept_for_sandbox(git)
    tip = git.tip(marker.branch)
    if not (hand_down(git, marker, tip) and marker.made_branch):
        tip = None
    is_branch_left = False
    with contextlib.ExitStack() as undoing:
        if tip:
            # The branch goes first, since after a kill only the worktree's marker would know that sup made it.
            if reference == f"refs/heads/{marker.branch}":
                git.run("update-ref", "--no-deref", "HEAD", tip)
                undoing.callback(git.attempt, "symbolic-ref", "HEAD", reference)
            # Git refuses if it is checked out elsewhere.
            is_branch_left = repository.attempt("branch", "-D", marker.branch).code != 0
            undoing.callback(repository.attempt, "branch", marker.branch, tip)
        trash.move_in()
        undoing.callback(trash.move_back)
        repository.run("worktree", "remove", path)
        undoing.pop_all()
    if is_branch_left and repository.tip(marker.branch) == tip:
        repository.attempt("branch", "-D", marker.branch)  # A rebase in the worktree may have held it.
    if kept:
        repository.attempt("update-ref", "--stdin", input="".join(f"delete {name}\n" for name in kept))
    unhide(path)
    remove_empty_parents(path, marker.branch)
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


def _unreadable(path: str) -> list[str]:
    """Lists the folders whose content nobody here can see. Git only warns of them, or ignores them."""
    errors: list[OSError] = []
    found = [
        folder for folder, _, _ in os.walk(path, onerror=errors.append) if not os.access(folder, os.X_OK)
    ]
    return sorted(os.path.relpath(folder, path) for folder in [*found, *(error.filename for error in errors)])


def reason_to_keep(path: str, marker: Marker | None, discard: Discard) -> str | None:
    """Says what a removal would lose beyond what may be discarded, or gives None if that is nothing."""
    if discard == "all":
        return None
    git = Git(path)
    if operation := git.operation():
        return f"{operation} is under way in it; finish that, or give it up with `sup rm --discard`"
    if marker and is_snapshot(marker.base_branch):
        untaken = not_taken(path, marker, unmerged_commits(git, marker))
        lost = [sample(names, noun) for noun, names in untaken.items() if names]
        return f"it has {' and '.join(lost)}, which `sup rm --discard` gives up" if lost else None
    new = new_files(git)
    work = {
        "edited or untracked file": sorted(uncommitted_work(git, new) | _unwatched_files(path)),
        "unmerged commit": unmerged_commits(git, marker) + unpushed_in_submodules(git.own_directory()),
    }
    # Ignored files count: git would delete a .env without a word.
    losses = (
        work
        if discard
        else work | {"left-out file": sorted(new.left_out), "ignored file": ignored_files(path)}
    )
    if not any(losses.values()):
        return None
    found = " and ".join(sample(names, noun) for noun, names in losses.items() if names)
    return f"it has {found}, which {'`sup rm --discard`' if any(work.values()) else '--discard'} gives up"


def ignored_files(path: str) -> list[str]:
    """Lists the ignored files that a removal would lose. A whole folder is named once, with a slash."""
    git = Git(path).without_hooks()
    if ignored := Untracked(git, with_ignored=True).names:
        ignored -= Untracked(git).names
    if (spare := unchanged_among(git, ignored, *SPARE)) == ignored:
        return []
    whole = set(git.names("ls-files", "--others", "--ignored", "--exclude-standard", "--directory"))
    mixed = {folder for name in spare for folder in folders_above(name)}

    def outermost(name: str) -> str:
        folders = itertools.dropwhile(lambda folder: f"{folder}/" not in whole, folders_above(name))
        return next((f"{folder}/" for folder in folders if folder not in mixed), name)

    return sorted(set(map(outermost, ignored - spare)))


def _unwatched_files(path: str) -> set[str]:
    """Finds the files that `git status` never mentions, and `git worktree remove` would delete all the same."""
    found, folders = set(), set()
    for entry in Git(path).names("ls-files", "--stage"):
        facts, _, name = entry.partition("\t")
        if facts.startswith(SUBMODULE_MODE) and _has_own_files(os.path.join(path, name)):
            found.add(name + "/")
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    repositories = (os.path.join(folder, ".git") for folder in folders)
    return found | {name for name in repositories if os.path.lexists(os.path.join(path, name))}


def _has_own_files(submodule: str) -> bool:
    """Says whether a submodule's folder holds anything but what `git submodule update` put there."""
    if not os.path.isfile(os.path.join(submodule, ".git")):
        return os.path.isdir(submodule) and bool(os.listdir(submodule))
    git = Git(submodule)
    return bool(edited_files(git) or Untracked(git, with_ignored=True).names or _unwatched_files(submodule))


def unpushed_in_submodules(directory: str) -> list[str]:
    """Lists what only the worktree's own clones of its submodules have. They lie in its git directory."""
    commits = []
    for clone, folders, files in os.walk(os.path.join(directory, "modules")):
        if "HEAD" in files and "objects" in folders:
            folders[:] = ["modules"]
            tips = ("HEAD", "--branches", "--glob=refs/stash*")
            commits += (
                Git(clone, ("--git-dir=.", "--work-tree=."))
                .without_hooks()
                .log("--format=%h %s", *tips, "--not", "--remotes")
            )
    return commits


def _kept_for_sandbox(git: Git) -> list[str]:
    """Lists the references that hold the other branches and the stashes of the worktree's sandbox."""
    if not sandboxed_worktree(git.directory):
        return []
    from sup.supervisor.sandbox.programs import kept_references  # Few commands need it.

    return git.lines("for-each-ref", "--format=%(refname)", kept_references(git.directory))


def unmerged_commits(git: Git, marker: Marker | None) -> list[str]:
    """Lists the commits that nothing else holds, and the task's own that only wait, as on a remote, to be merged."""
    branch = marker.branch if marker else git.branch_name()
    # The branch may have been renamed, and the worktree's own refs and reflog go when it does.
    listing = ("--ignore-missing", "--format=%h %s", "HEAD", f"refs/heads/{branch}")
    moves = "\n".join(git.log("--walk-reflogs", "--format=%gs", "HEAD"))
    aside = ("--glob=refs/worktree", *_kept_for_sandbox(git), *set(LEFT_DETACHED.findall(moves)))
    history = history_of(git)
    # The base nearly always has them all, and what follows takes the longer the more worktrees there are.
    if history and history.head == history.fork and not git.log(*listing, *aside, "--not", history.tip):
        return []
    # A branch that is another name for this one holds nothing, and another worktree's may only be stacked on it.
    references = git.lines("for-each-ref", "--format=%(symref) %(refname:lstrip=2)", "refs/heads")
    names = [name for target, _, name in (line.partition(" ") for line in references) if target]
    names += [branch, *(its.branch for its in markers_of(git.common_directory()).values())]
    merged = [*(f"--exclude={name}" for name in names if name), "--branches"]
    if history:
        dropped = [commit for commit in history.bounds if commit in history.dropped]
        merged += [history.tip, *history.squashed, *dropped, *history.of_upstream[:1]]
        merged += [history.head] if history.commits and history.is_in_base else []
    waiting = git.log(*listing, "--not", *merged, *([marker.first_commit] if marker else ["--remotes"]))
    staying = [] if marker and marker.made_branch else [f"refs/heads/{branch}"]
    unheld = git.log(*listing, *aside, "--not", *merged, *staying, "--remotes", "--tags")
    return list(dict.fromkeys(waiting + unheld))


# After a merge


def remove_merged(path: str, discard: bool) -> str | None:
    """Removes the worktree, with the files that are not work if `discard`, or returns why it is kept."""
    with shielded():
        kept = remove_if_spare(path, "ignored" if discard else None)
    return kept.reason if kept else None


def files_that_keep(path: str) -> list[str]:
    """Lists the worktree's files that are not work, if nothing else keeps it from being removed."""
    if not os.path.isdir(path) or reason_to_stay(path, "ignored"):
        return []
    return sorted(new_files(Git(path)).left_out) + ignored_files(path)
