"""Finds or makes the git worktree of a task."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.supervisor.git import unfinished
from sup.supervisor.git.branches import BranchPlan, Start, plan_branch, resolve_start
from sup.supervisor.git.copies import copy_included, sample
from sup.supervisor.git.git import SUBMODULE_MODE, Git, folder_lock
from sup.supervisor.git.hiding import hide
from sup.supervisor.git.marker import Marker, markers_of, read_marker, write_marker
from sup.supervisor.git.places import Places, main_checkout
from sup.supervisor.git.settings import setup_line
from sup.supervisor.git.setup import needs_setup, require_setup


class Worktree(NamedTuple):
    """Says where a task is to run in a worktree, and whether the worktree was made for it."""

    path: str
    cwd: str  # This matches the caller's place in the repository.
    is_new: bool
    setup: str | None  # This shell line has yet to succeed in the worktree.
    notices: list[str]  # These are sentences for the user.


class Planned(NamedTuple):
    """Holds what was settled for a worktree when its batch was submitted."""

    path: str
    commit: str
    base_branch: str | None


@contextlib.contextmanager
def open_worktree(cwd: str, name: str, base: str | None = None) -> Iterator[Worktree]:
    """Finds or makes a worktree. A new branch starts at `base`, or else at the HEAD of `cwd`.

    The task must be started inside the block, because until it runs only the lock keeps a removal away.
    """
    with contextlib.ExitStack() as held:
        try:
            _check(cwd, name)
            start = None if base is None else resolve_start(cwd, base)
            held.enter_context(folder_lock(Git(cwd).common_directory()))
            worktree = _Opening(cwd, name, start).open()
        except (SupError, OSError) as error:
            raise SupError(Code.WORKTREE, f"cannot use the worktree {name!r}: {error}") from error
        yield worktree


def make_planned(cwd: str, name: str, path: str, commit: str, base_branch: str | None) -> list[str]:
    """Makes a worktree that a batch has planned, unless it is there by now, and returns the notices."""
    with folder_lock(Git(cwd).common_directory()):
        worktree = _Opening(cwd, name, None, Planned(path, commit, base_branch)).open()
    if worktree.path != path:
        raise SupError(Code.WORKTREE, f"the branch {name} has been checked out at {worktree.path} meanwhile")
    return worktree.notices


def _check(cwd: str, name: str) -> None:
    try:
        Git(cwd).run("rev-parse", "--verify", "HEAD")
        if name.startswith("-") or name == "@" or Git(cwd).run("check-ref-format", "--branch", name) != name:
            raise SupError(Code.WORKTREE, "that is not a valid name for a branch")
    except SupError as error:
        remedy = "it needs a git repository with a commit, and a name that a branch can have"
        raise SupError(Code.WORKTREE, f"{remedy} ({error})") from error
    if "\n" in Git(cwd).common_directory():
        raise SupError(Code.WORKTREE, "the repository's path has a line break; rename that directory")


class _Opening:
    """Opens one worktree, while the repository is locked."""

    def __init__(self, cwd: str, name: str, start: Start | None, planned: Planned | None = None) -> None:
        self._cwd = cwd
        self._name = name
        self._start = start
        self._planned = planned
        self._common = Git(cwd).common_directory()
        self._notices: list[str] = []

    def open(self) -> Worktree:
        self._mend()
        main, *others = Git(self._cwd).worktrees()
        if main.get("branch") == f"refs/heads/{self._name}":
            raise SupError(
                Code.WORKTREE, f"{main['worktree']} has that branch checked out; choose another name"
            )
        places = Places(self._cwd, main_checkout(self._cwd, main["worktree"]), self._name)
        found = self._find(others, places)
        is_there = found is not None and os.path.isdir(found["worktree"])
        path = self._reuse(found["worktree"]) if found and is_there else self._add(places, found)
        inside = os.path.join(path, Git(self._cwd).run("rev-parse", "--show-prefix"))
        cwd = os.path.realpath(inside) if os.path.isdir(inside) else path
        setup = setup_line(self._cwd) if needs_setup(path) else None
        return Worktree(path, cwd, not is_there, setup, self._notices)

    def _mend(self) -> None:
        """Deals with the worktree that a killed command was making, whatever its name."""
        if (making := unfinished.cut_short(self._common)) is None:
            return
        if not unfinished.has_been_used(self._common, making):
            unfinished.take_back(self._common, making)
            return
        self._notices.append(f"the making of {making.path} was cut short, and is now being finished")
        try:
            # This changes no file, but runs the post-checkout hook again.
            Git(making.path).run("checkout", "--quiet", dies_with_caller=True)
        except SupError as error:
            self._notices.append(f"its post-checkout hook has not run to its end: {error}")
        try:
            self._finish(making)
        except (SupError, OSError) as error:  # That one worktree must not bar all the others.
            self._notices.append(f"it could not be finished: {error}")
            unfinished.note_over(self._common)

    def _find(self, worktrees: list[dict[str, str]], places: Places) -> dict[str, str] | None:
        """Finds the worktree that has the branch, or else the one of that name, which has left its branch."""
        on_branch = (entry for entry in worktrees if entry.get("branch") == f"refs/heads/{self._name}")
        in_place = (entry for entry in worktrees if places.includes(entry["worktree"]))
        return next(on_branch, None) or next(in_place, None)

    def _reuse(self, listed: str) -> str:
        Git(path := os.path.realpath(listed)).own_directory()
        if Git(path).common_directory() != self._common:
            raise SupError(
                Code.WORKTREE,
                f"{path} now belongs to another repository; choose another name, or move that away",
            )
        marker = read_marker(path)
        if marker:
            self._notices += hide(path)
        if self._start and not (marker and marker.was_started_at(self._start.branch, self._start.commit)):
            self._notices.append(
                f"the worktree {self._name} exists, so --base {self._start.given} is ignored"
            )
        return path

    def _add(self, places: Places, missing: dict[str, str] | None) -> str:
        if planned := self._planned:
            tip = Git(self._cwd).tip(self._name)
            plan = BranchPlan(tip or planned.commit, tip is None, None, planned.base_branch, [])
        else:
            plan = plan_branch(self._cwd, self._name, self._start)
        earlier = self._forget(missing, places) if missing else None
        marker = earlier or Marker(
            first_commit=plan.commit,
            branch=self._name,
            made_branch=plan.is_new_branch,
            base_branch=plan.base_branch,
        )
        making = unfinished.Making(places.claim(planned and planned.path), marker, plan.is_new_branch)
        try:
            unfinished.note_begun(self._common, making)
            self._notices += plan.notices
            self._check_out(making.path, plan)
            self._finish(making)
        except BaseException:
            # If this fails, the note is still there, so the next use tries again.
            with contextlib.suppress(SupError, OSError):
                unfinished.take_back(self._common, making)
            raise
        return making.path

    def _forget(self, missing: dict[str, str], places: Places) -> Marker | None:
        """Drops git's record of a worktree whose directory was deleted, and gives the marker that was in it."""
        place = missing["worktree"]
        # Git's record may be all that holds a detached commit, or belong to a worktree on an absent disk.
        if missing.get("branch") != f"refs/heads/{self._name}" or not places.includes(place):
            remedy = "bring it back, or have git forget it with `git worktree prune`"
            raise SupError(Code.WORKTREE, f"its directory {place} is missing; {remedy}")
        marker = markers_of(self._common).get(place)
        Git(self._cwd).run("worktree", "remove", place)
        return marker if marker and marker.branch == self._name and not self._start else None

    def _check_out(self, path: str, plan: BranchPlan) -> None:
        if plan.upstream:
            arguments = ["--track", "-b", self._name, path, plan.upstream]
        else:
            arguments = ["-b", self._name, path, plan.commit] if plan.is_new_branch else [path, self._name]
        # This comes first, so that not even a crash leaves the worktree in sight.
        self._notices += hide(path)
        try:
            Git(self._cwd).run("worktree", "add", "--quiet", *arguments, dies_with_caller=True)
        except SupError as error:
            cause = "git, or a hook or filter that it ran, failed, so nothing was made"
            raise SupError(Code.WORKTREE, f"{cause}: {error}") from error

    def _finish(self, making: unfinished.Making) -> None:
        """Does all that follows git's checkout."""
        path = making.path
        if setup := setup_line(self._cwd):
            require_setup(path)
        write_marker(path, making.marker)
        self._notices += copy_included(checkouts_around(self._cwd), path)
        entries = Git(path).names("ls-files", "--stage")
        names = [entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE_MODE)]
        folders = {name: os.path.join(path, name) for name in names}
        empty = [name for name, folder in folders.items() if os.path.isdir(folder) and not os.listdir(folder)]
        self._notices += submodule_notices(empty, setup, "the worktree")
        unfinished.note_over(self._common)


def submodule_notices(empty: list[str], setup: str | None, subject: str) -> list[str]:
    if not empty or "submodule" in (setup or ""):
        return []
    remedy = "run `git submodule update --init` in it, or put that in sup.worktreeSetup"
    return [f"{subject} has {sample(empty, 'empty submodule')}; {remedy}"]


def checkouts_around(cwd: str) -> list[str]:
    """Lists the caller's checkout and then the main one. A bare repository has neither."""
    tops = []
    for place in (cwd, Git(cwd).worktrees()[0]["worktree"]):
        with contextlib.suppress(SupError):
            tops.append(Git(place).run("rev-parse", "--show-toplevel"))
    return list(dict.fromkeys(tops))
