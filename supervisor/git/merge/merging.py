"""Merges a worktree into its base: commit, bring the base in, check, and only then move the base."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from sup.protocol.errors import SupError
from sup.protocol.files import take_lock
from sup.protocol.text import counted
from sup.supervisor.git.git import refusal, shielded
from sup.supervisor.git.marker import note_merged, read_marker
from sup.supervisor.git.merge.base import BaseBranch
from sup.supervisor.git.merge.checkout import MergeGit
from sup.supervisor.git.merge.commits import commit_work, join, markers_from_merges
from sup.supervisor.git.merge.trial import Trial
from sup.supervisor.git.removal import undo_removal

# A hook or a check that itself commits to the base would otherwise keep the merge going for ever.
_MOST_STARTS = 10


@dataclass(frozen=True, kw_only=True)
class MergePlan:
    """Says what to merge, and how."""

    path: str
    base: str
    caller_directory: str
    message: str
    squash: bool = False
    tries: int = 0  # The agent is asked to mend a conflict or a failed check this many times at most.


class Participants(Protocol):
    """Does the parts of a merge that are not git's."""

    def tell(self, news: str) -> None: ...

    def disturbance(self) -> str | None:
        """Says who works in the worktree, or has done since the merge last looked, without being asked to."""

    def check(self) -> str | None:
        """Runs the check, if there is one, and says how it failed."""

    def end_of_last_check(self) -> float:
        """Gives the time at which the check of an earlier merge of this worktree ended, or 0 if there was none."""

    def resolve(self, conflicts: list[str]) -> None:
        """Has the agent resolve the conflicts, and returns or raises only when it has stopped writing."""

    def mend(self) -> None:
        """Does the same for the check that has just failed."""


@contextlib.contextmanager
def turn_to_merge(common_directory: str, on_wait: Callable[[], None]) -> Iterator[None]:
    """Makes the merges of one repository take turns. No hook inherits the lock, and a kill frees it."""
    with open(os.path.join(common_directory, "sup-merge-turn"), "ab") as file:
        if not take_lock(file.fileno()):
            on_wait()
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


class Merge:
    """Carries out one plan. The caller must have the repository's turn."""

    def __init__(self, plan: MergePlan, participants: Participants) -> None:
        self._plan = plan
        self._others = participants
        self._tell = participants.tell
        self._git = MergeGit(plan.path)
        self._git.own_directory()  # This raises if git no longer knows the worktree.
        self._base = BaseBranch(self._git, plan.base, plan.caller_directory)
        self._trial = Trial(self._git, participants.tell)
        self._tries_used = 0
        self._is_disturbed = False
        name = (self._git.branch() or os.path.basename(plan.path)).removeprefix("refs/heads/")
        self._merge_message = f"Merge branch '{plan.base}' into {name}"

    def run(self) -> None:
        """Returns once the base has all of the worktree's work. Whatever it raises, it has undone the trial."""
        self._prepare()
        try:
            self._trial.open()
            if commit_work(self._git, self._plan.message):
                self._tell("Committed what was uncommitted.")
            self._trial.begin()
            if files := markers_from_merges(self._git, self._base.tip()):
                raise refusal("a merge in the worktree was committed with its markers; remove them", files)
            for _ in range(_MOST_STARTS):
                if self._try_on(self._base.tip()):
                    return
                self._tell(f"{self._plan.base} has moved meanwhile, so the merge starts again.")
            raise refusal(f"{self._plan.base} moved {_MOST_STARTS} times during the merge; try again later")
        except BaseException:
            with shielded():
                self._roll_back()
            raise

    def _prepare(self) -> None:
        self._check_undisturbed()
        undo_removal(self._git)
        if checkout := self._base.recover():
            self._tell(f"Took back what a merge that was cut short had written in {checkout}.")
        if self._trial.recover(self._base.tip(), self._merge_message, self._others.end_of_last_check):
            self._tell("Recovered from a merge of this worktree that was cut short.")
        if operation := self._git.operation():
            raise refusal(f"{operation} is under way in {self._plan.path}; finish or abort it first")
        self._base.checkout()

    def _roll_back(self) -> None:
        try:
            self._trial.roll_back(spare_other_files=self._is_disturbed)
        except (SupError, OSError) as error:
            self._tell(f"The worktree could not be put back, which the next merge will try again: {error}")

    def _check_undisturbed(self) -> None:
        if cause := self._others.disturbance():
            self._is_disturbed = True
            raise refusal(cause)

    def _try_on(self, base: str) -> bool:
        """Merges onto this commit of the base, or returns False if the base has left it."""
        git, marker = self._git, read_marker(self._plan.path)
        if git.contains(base, "HEAD"):
            return self._finish_with_nothing()
        # The commits of a branch that was squashed before are no news, as long as the base has their changes.
        counts_files_only = self._plan.squash or (marker is not None and marker.merged == git.head())
        if not git.contains("HEAD", base):
            self._tell(f"Bringing {self._plan.base} into the worktree.")
        self._resolve(self._trial.bring(base, self._merge_message), base, self._merge_message)
        while True:
            if counts_files_only and git.tree_of("HEAD") == git.tree_of(base):
                return self._finish_with_nothing()
            if self._base.tip() != base:
                return False
            self._base.check_way(git.changed(base, "HEAD"))
            result = self._trial.squash(self._plan.message) if self._plan.squash else git.head()
            if (failure := self._check()) is None:
                return self._land(base, result)
            self._use_a_try(failure)
            self._trial.tidy()
            self._trial.hand_over()
            self._others.mend()
            message = f"Make the check pass with {self._plan.base}"
            self._resolve(self._trial.conclude(message), base, message)

    def _resolve(self, conflicts: set[str], base: str, message: str) -> None:
        while conflicts:
            remedy = "" if self._plan.tries else "; merge it there by hand, or ask the agent with --resolve"
            self._use_a_try(f"the worktree conflicts with {self._plan.base}{remedy}", conflicts)
            # The agent's work would be for nothing if the result could not be taken in the end.
            self._base.check_way(self._git.changed(self._git.run("merge-base", "HEAD", base), "HEAD"))
            self._trial.hand_over()
            self._others.resolve(sorted(conflicts))
            conflicts = self._trial.conclude(message)

    def _use_a_try(self, cause: str, files: set[str] | None = None) -> None:
        if self._tries_used == self._plan.tries:
            asked = f"the agent was asked {counted(self._tries_used, 'time')}, and still "
            raise refusal((asked if self._tries_used else "") + cause, files or ())
        self._tries_used += 1

    def _check(self) -> str | None:
        self._check_undisturbed()
        self._trial.prepare_check()
        failure = self._others.check()
        self._check_undisturbed()
        if not self._trial.is_untouched():
            raise refusal("the worktree went to another commit while it was being checked; merge again")
        return failure

    def _land(self, base: str, result: str) -> bool:
        head = join(self._git, result, self._merge_message) if self._plan.squash else result
        count = counted(int(self._git.run("rev-list", "--count", f"{base}..{result}", "--")), "commit")
        with shielded():
            self._trial.note_result(result)
            if not self._base.move(base, result):
                return False
            self._tell(f"Merged {count} into {self._plan.base}, which is now at {result[:10]}.")
            # If this fails, the next merge finds nothing to do, and notes that.
            with contextlib.suppress(SupError, OSError):
                self._trial.finish(head)
                note_merged(self._plan.path, head)
        return True

    def _finish_with_nothing(self) -> bool:
        self._trial.close()
        note_merged(self._plan.path, self._git.head())
        self._tell(f"Nothing to merge: {self._plan.base} has all of this work.")
        return True
