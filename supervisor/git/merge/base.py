"""Moves the base to a merge's result. This is the only part of a merge that touches the user's checkout."""

import contextlib
import glob
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from sup.protocol.errors import SupError
from sup.protocol.sandbox import sandboxed_worktree
from sup.supervisor.git.changes import edited_files
from sup.supervisor.git.commits import UnattendedGit, git_command
from sup.supervisor.git.git import find_checkout, refusal
from sup.supervisor.git.history import History
from sup.supervisor.git.marker import read_marker
from sup.supervisor.git.merge.half_written import (
    Move,
    already_as_in,
    check_unlocked,
    take_back,
    unstage,
    untracked_in_the_way,
)
from sup.supervisor.git.notes import Note

# While git rebases or bisects a branch it is checked out nowhere, and only these files name it.
_CLAIMS = {
    "rebase-merge/head-name": "a rebase",
    "rebase-merge/update-refs": "a rebase",
    "rebase-apply/head-name": "a rebase",
    "BISECT_START": "a bisection",
}


class BaseBranch:
    """Stands for the branch that a worktree is merged into."""

    def __init__(self, worktree: UnattendedGit, name: str, caller_directory: str) -> None:
        self.name = name
        self._git = worktree
        self._caller_directory = caller_directory
        self._arrived: set[str] = set()  # The last look at the way found these files in their places already.
        self._common = worktree.common_directory()
        self._moving = Note(self._common, "sup-moving", Move)
        # The branch may be another name for the one that is checked out.
        target = worktree.ask("symbolic-ref", "--quiet", f"refs/heads/{name}")
        self._reference = target or f"refs/heads/{name}"

    def tip(self) -> str:
        if (commit := self._git.tip(self._reference.removeprefix("refs/heads/"))) is None:
            raise refusal(f"the base {self.name} is gone; make that branch again")
        return commit

    def checkout(self) -> UnattendedGit | None:
        """Finds where the base is checked out, and raises if it cannot be moved now."""
        self._check_unclaimed()
        entries = self._git.worktrees()
        places = [entry["worktree"] for entry in entries if entry.get("branch") == self._reference]
        if not places:
            return None
        if os.path.realpath(self._git.directory) in map(os.path.realpath, places):
            raise refusal(f"the worktree has its base {self.name} checked out; switch it to its own branch")
        if len(places) > 1:
            raise refusal(f"{self.name} is checked out more than once; switch all but one of these", places)
        checkout = self._open(places[0], is_main=places[0] == entries[0]["worktree"])
        checkout.check_no_operation()
        return checkout

    def check_is_in_use(self) -> None:
        """Raises if the user has merged the base into the default branch since, and left it.

        That may have been the end of a feature's branch, or only a release of one that goes on.
        """
        git, marker = self._git, read_marker(self._git.directory)
        if not (marker and marker.base_branch == self.name and (trunk := marker.trunk)) or self.checkout():
            return
        if (top := git.tip(trunk)) is None:
            return
        with git.with_scratch_objects() as scratch:
            if git.contains(top, self.tip()) or scratch.merged_tree(top, self.tip()) == git.tree_of(top):
                deleting = git_command(git, "branch", "-D", self.name)
                remedy = f"to merge into {trunk}, run {deleting} and merge from there; or else check {self.name} out"
                raise refusal(f"its base {self.name} has itself been merged into {trunk}; {remedy}")

    def _check_unclaimed(self) -> None:
        linked = glob.glob(os.path.join(glob.escape(self._common), "worktrees", "*"), include_hidden=True)
        names = {self._reference, self._reference.removeprefix("refs/heads/")}
        for directory in (self._common, *linked):
            for file, operation in _CLAIMS.items():
                path = Path(directory, file)
                if path.is_file() and names & set(os.fsdecode(path.read_bytes()).split("\n")):
                    raise refusal(f"{operation} of {self.name} is under way; finish or abort it first")

    def _open(self, listed: str, is_main: bool) -> UnattendedGit:
        others = (self._caller_directory, os.path.dirname(self._git.directory)) if is_main else ()
        if top := find_checkout(listed, *others):
            return UnattendedGit(top)
        remedy = "merge from that checkout, or if it is gone, run `git worktree prune`"
        raise refusal(f"{self.name} is checked out in {listed}, which cannot be found; {remedy}")

    def check_way(self, changing: Collection[str], new: str) -> UnattendedGit | None:
        """Raises if the base's checkout has anything of the user's where these files are. Returns that checkout."""
        if (checkout := self.checkout()) is None:
            return None
        edited = edited_files(checkout, "--ignore-submodules=all").intersection(changing)
        untracked = untracked_in_the_way(checkout, changing)
        self._arrived = already_as_in(checkout, new, edited | untracked)
        if files := edited - self._arrived:
            cause = f"edits in {checkout.directory} are in the way"
            raise refusal(f"{cause}; commit or undo them, and merge again", files)
        if files := untracked - self._arrived:
            cause = f"untracked or ignored files in {checkout.directory} are in the way"
            raise refusal(f"{cause}; move them, and merge again", files)
        return checkout

    def catching_up(self, history: History) -> str:
        """Words the command that gives the base those commits of its upstream that the worktree has."""
        git, commit = self._git, history.of_upstream[0]
        name = next(each for each in history.upstreams if git.contains(each, commit)).removeprefix(
            "refs/remotes/"
        )
        if checkout := self.checkout():
            return git_command(checkout, "merge", name)
        return git_command(git, "fetch", ".", f"{name}:{self.name}")

    def move(self, checkout: UnattendedGit | None, old: str, new: str) -> bool:
        """Moves the base forward, or returns False if it is no longer at `old`. The way has just been checked."""
        if self.tip() != old or (checkout and checkout.reference() != self._reference):
            return False
        check_unlocked(checkout or self._git, self._reference)
        if checkout is None:
            done = self._git.attempt("update-ref", "-m", "sup merge: Fast-forward", self._reference, new, old)
        else:
            earlier = len(_former_tips(checkout, self._reference))
            arrived = sorted(self._arrived)
            self._moving.write(
                Move(checkout.directory, self._reference, old, new, earlier_tips=earlier, arrived=arrived)
            )
            unstage(
                checkout, arrived, new
            )  # git passes over a file only if the index has the new version too.
            # The hooks and filters that git runs there may be the task's files by then.
            taking = replace(checkout, taking_from=sandboxed_worktree(self._git.directory))
            done = taking.merge("--ff-only", new)
            # If this fails too, as on a full disk, the note stays for the next merge.
            with contextlib.suppress(SupError, OSError):
                self.recover()
        if self._git.contains(tip := self.tip(), new):
            return True
        if tip == old and done.code:
            is_whole = self._moving.read() is None
            rest = "" if is_whole else "; some files there are half written, which the next merge mends"
            raise refusal(f"git could not move {self.name}: {done.complaint}{rest}")
        return False

    def recover(self) -> str | None:
        """Takes back a fast-forward that was cut short, and returns the checkout in which that was."""
        if (move := self._moving.read()) is None:
            return None
        git = UnattendedGit(move.checkout)
        is_cut_short = git.top() == move.checkout and not _has_arrived(git, move)
        if is_cut_short:
            check_unlocked(git, move.reference)
            # The user may have committed since, or switched to another branch.
            changing = git.changed(move.old, move.new) - git.changed(move.old, "HEAD")
            take_back(git, git.head(), move.new, changing.difference(move.arrived))
            unstage(git, changing.intersection(move.arrived))
        self._moving.clear()
        return move.checkout if is_cut_short else None


def _former_tips(git: UnattendedGit, reference: str | None) -> list[str]:
    return git.log("--ignore-missing", "--walk-reflogs", "--format=%H", reference or "HEAD")


def _has_arrived(git: UnattendedGit, move: Move) -> bool:
    """Says whether the branch has reached the commit, even if the user has taken it back since."""
    if git.contains(move.reference or "HEAD", move.new):
        return True
    tips = _former_tips(git, move.reference)
    return move.new in tips[: len(tips) - move.earlier_tips]
