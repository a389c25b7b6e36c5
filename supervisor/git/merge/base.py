"""Moves the base to a merge's result. This is the only part of a merge that touches the user's checkout."""

import glob
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from sup.supervisor.git.git import find_checkout, refusal
from sup.supervisor.git.merge.checkout import (
    Journal,
    MergeGit,
    is_file,
    put_back,
    snapshot,
    untracked_in_the_way,
)

# While git rebases or bisects a branch it is checked out nowhere, and only these files name it.
_CLAIMS = {
    "rebase-merge/head-name": "a rebase",
    "rebase-merge/update-refs": "a rebase",
    "rebase-apply/head-name": "a rebase",
    "BISECT_START": "a bisection",
}


@dataclass(frozen=True)
class _Move:
    """Describes a fast-forward in a checkout."""

    checkout: str
    reference: str
    old: str
    new: str


class BaseBranch:
    """Stands for the branch that a worktree is merged into."""

    def __init__(self, worktree: MergeGit, name: str, caller_directory: str) -> None:
        self.name = name
        self._git = worktree
        self._caller_directory = caller_directory
        self._common = worktree.common_directory()
        self._journal = Journal(os.path.join(self._common, "sup-moving"), _Move)
        # The branch may be another name for the one that is checked out.
        target = worktree.ask("symbolic-ref", "--quiet", f"refs/heads/{name}")
        self._reference = target or f"refs/heads/{name}"

    def tip(self) -> str:
        if (commit := self._git.tip(self._reference.removeprefix("refs/heads/"))) is None:
            raise refusal(f"the base {self.name} no longer exists; make that branch again")
        return commit

    def checkout(self) -> MergeGit | None:
        """Finds where the base is checked out, and raises if it cannot be moved now."""
        self._check_unclaimed()
        entries = self._git.worktrees()
        places = [entry["worktree"] for entry in entries if entry.get("branch") == self._reference]
        if not places:
            return None
        if self._git.branch() == self._reference:
            raise refusal(f"the worktree has its base {self.name} checked out; switch it to its own branch")
        if len(places) > 1:
            raise refusal(f"{self.name} is checked out more than once; switch all but one of these", places)
        checkout = self._open(places[0], is_main=places[0] == entries[0]["worktree"])
        if operation := checkout.operation():
            raise refusal(f"{operation} is under way in {checkout.directory}; finish or abort it first")
        return checkout

    def _check_unclaimed(self) -> None:
        linked = glob.glob(os.path.join(glob.escape(self._common), "worktrees", "*"), include_hidden=True)
        names = {self._reference, self._reference.removeprefix("refs/heads/")}
        for directory in (self._common, *linked):
            for file, operation in _CLAIMS.items():
                path = Path(directory, file)
                if path.is_file() and names & set(os.fsdecode(path.read_bytes()).split("\n")):
                    raise refusal(f"{operation} of {self.name} is under way; finish or abort it first")

    def _open(self, listed: str, is_main: bool) -> MergeGit:
        others = (self._caller_directory, os.path.dirname(self._git.directory)) if is_main else ()
        if top := find_checkout(listed, *others):
            return MergeGit(top)
        remedy = "merge from that checkout, or if it is gone, run `git worktree prune`"
        raise refusal(f"{self.name} is checked out in {listed}, which cannot be found; {remedy}")

    def check_way(self, changing: Collection[str]) -> MergeGit | None:
        """Raises if the base's checkout has anything of the user's where these files are. Returns that checkout."""
        if (checkout := self.checkout()) is None:
            return None
        edited = {entry[3:] for entry in checkout.status("--untracked-files=no", "--ignore-submodules=all")}
        if files := edited.intersection(changing):
            cause = f"edits in {checkout.directory} are in the way"
            raise refusal(f"{cause}; commit or undo them, and merge again", files)
        if files := untracked_in_the_way(checkout, changing):
            cause = f"untracked or ignored files in {checkout.directory} are in the way"
            raise refusal(f"{cause}; move them, and merge again", files)
        return checkout

    def move(self, old: str, new: str) -> bool:
        """Moves the base forward, or returns False if it is no longer at `old`."""
        checkout = self.check_way(self._git.changed(old, new))
        if self.tip() != old or (checkout and checkout.branch() != self._reference):
            return False
        if checkout is None:
            done = self._git.attempt("update-ref", "-m", "sup merge: Fast-forward", self._reference, new, old)
        else:
            self._journal.write(move := _Move(checkout.directory, self._reference, old, new))
            done = checkout.merge("--ff-only", new)
            if done.code:
                _take_back(move)
            self._journal.clear()
        if self._git.contains(tip := self.tip(), new):
            return True
        if tip == old and done.code:
            raise refusal(f"git refused to move {self.name}: {done.complaint}")
        return False

    def recover(self) -> str | None:
        """Takes back a fast-forward that was killed half way, and returns the checkout in which that was."""
        if (move := self._journal.read()) is None:
            return None
        is_changed = False
        if os.path.isdir(move.checkout):
            MergeGit(move.checkout).clear_locks(move.reference)
            is_changed = _take_back(move)
        self._journal.clear()
        return move.checkout if is_changed else None


def _take_back(move: _Move) -> bool:
    """Undoes what git wrote before it failed to move the branch, and says whether there was any.

    The user had no edits in these files just before. One that is like neither commit is theirs, and stays.
    """
    git = MergeGit(move.checkout).without_hooks()
    if git.branch() != move.reference or git.head() != move.old:
        return False
    changing = git.changed(move.old, move.new)
    unlike_new = git.changed(snapshot(git, changing, over=move.old), move.new)
    written = {name for name in changing if name not in unlike_new or not is_file(git, name)}
    seen = snapshot(git, written, over=move.old)
    put_back(git, seen, move.old)
    staged_old, staged_new = (
        set(git.names("diff-index", "--cached", "--name-only", commit, "--"))
        for commit in (move.old, move.new)
    )
    if staged := staged_old - staged_new:
        names = "".join(f":(literal){name}\0" for name in staged)
        git.run("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", move.old, input=names)
    return bool(staged or git.changed(seen, move.old))
