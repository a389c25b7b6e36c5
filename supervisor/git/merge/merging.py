"""Merges a worktree into its base: commit, bring the base in, check, and only then move the base."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from sup.protocol.files import take_lock
from sup.protocol.text import counted
from sup.supervisor.git.bases import pass_over
from sup.supervisor.git.commits import git_command, subject_for
from sup.supervisor.git.conflict_markers import markers_from_merges
from sup.supervisor.git.git import refusal, shielded, with_files
from sup.supervisor.git.history import Base, History, Landing, has_landed, note_landing
from sup.supervisor.git.marker import read_marker
from sup.supervisor.git.merge.base import BaseBranch
from sup.supervisor.git.merge.needed import NeededFiles
from sup.supervisor.git.merge.steps import Steps
from sup.supervisor.git.removal import unmerged_commits
from sup.supervisor.sandbox import delivery, programs

# A hook or a check that commits to the base, or writes each time, would otherwise keep the merge going for ever.
_MOST_ROUNDS = 20


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Says what to merge or push, and how."""

    path: str
    base: Base
    caller_directory: str
    message: str | None = None
    takes_new_files: bool = True
    squash: bool = False
    has_agent: bool = False
    tries: int = 0  # The agent is asked to mend a conflict or a failed check this many times at most.


class Participants(Protocol):
    """Does the parts of a merge or a push that are not git's."""

    def tell(self, news: str) -> None: ...

    def disturbance(self) -> str | None:
        """Says who works in the worktree, or has done since the merge last looked, without being asked to."""

    def check_line(self) -> str | None: ...

    def check(self) -> str | None:
        """Runs the check, if there is one, and says how it failed."""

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


class Delivery:
    """Holds what a merge and a push share. The caller must have the repository's turn."""

    def __init__(self, plan: Plan, participants: Participants) -> None:
        self._plan = plan
        self._others = participants
        self._tell = participants.tell
        self._steps = Steps(plan.path, participants.tell)
        self._git = self._steps.git

    def _check_undisturbed(self) -> None:
        if cause := self._others.disturbance():
            raise refusal(cause)

    def _check(self) -> str | None:
        """Checks the files of HEAD, and says how that failed."""
        head = self._git.head()
        self._check_undisturbed()
        if not (line := self._others.check_line()):
            return self._run_check(head, None)
        self._steps.check_submodules()
        with contextlib.closing(NeededFiles(self._git, line)) as needed:
            return self._run_check(head, needed)

    def _run_check(self, head: str, needed: NeededFiles | None) -> str | None:
        git = self._git
        failure = self._others.check()
        self._check_undisturbed()
        if git.head() != head:
            raise refusal("the worktree went to another commit while it was being checked; try again")
        if not failure and (files := self._steps.uncommitted()):
            cause = (
                "files changed while the worktree was being checked, and stay as work that is not checked yet"
            )
            raise refusal(f"{cause}; look at them, and try again", files)
        if not failure and needed and (files := needed.found()):
            cause = "the check may have passed thanks to ignored or left-out files, which are not part of the work"
            remedy = (
                "delete those that the check makes itself or does not need, "
                f"and take the others with {git_command(git, 'add', '-f', 'FILE')}, "
                f"or copy them to {needed.main} if they must stay out of git"
            )
            raise refusal(f"{cause}; {remedy}", files)
        return failure

    def _unpublished(self, history: History) -> set[str]:
        """Picks the task's commits that no remote has, and that may therefore be replaced by signed ones."""
        return set(history.commits).intersection(
            self._git.lines("rev-list", history.head, "--not", history.tip, "--remotes", "--")
        )

    def _tell_of_settings(self, old: str, new: str) -> None:
        if self._steps.is_sandboxed and (
            files := delivery.configuring(self._git, self._git.changed(old, new))
        ):
            self._tell(with_files("These changed files configure an agent or a hook", files))

    def _listed(self, commits: list[str]) -> list[str]:
        return self._git.log(
            "--no-walk=unsorted", "--format=%h %s", "--stdin", input="\n".join(commits) + "\n"
        )

    def _taking_out(self, history: History, last: str, onto: str) -> str:
        """Words the command that puts the work after a commit on another. A rebase drops what merge commits hold."""
        git, last = self._git, last[:12]
        steps = [git_command(git, "rebase", "--onto", onto, last)]
        if git.log(
            "--merges", "-c", "--name-only", "--format=", f"{last}..{history.head}", f"^{history.tip}"
        ):
            message = self._plan.message or subject_for(git, git.changed(last, history.head))
            steps[:0] = [git_command(git, "reset", "--soft", last), git_command(git, "commit", "-m", message)]
        return " && ".join(steps).replace("` && `", " && ")

    def _check_is_own(self, history: History) -> None:
        """Raises if the worktree's history has commits that are not the task's, and that the base does not want."""
        if not (foreign := list(history.foreign)):
            return
        name = history.base.branch
        command = self._taking_out(history, foreign[0], name)
        if history.dropped:
            cause = f"the worktree has commits that {name} has since dropped"
            raise refusal(f"{cause}; take them out with {command}", self._listed(foreign))
        cause = f"the worktree began on commits that are neither the task's nor {name}'s"
        raise refusal(
            f"{cause}; merge those into {name}, or take them out with {command}", self._listed(foreign)
        )


class Merge(Delivery):
    """Merges in rounds. Each begins from whatever the worktree holds, and so does a merge after a failed one."""

    def __init__(self, plan: Plan, participants: Participants) -> None:
        super().__init__(plan, participants)
        self._name = plan.base.branch
        self._base = BaseBranch(self._git, self._name, plan.caller_directory)
        self._tries_used = 0
        self._message = plan.message  # This is for whatever is uncommitted as the next round begins.

    @property
    def _merge_message(self) -> str:
        return (
            f"Merge branch '{self._name}' into {self._git.branch_name() or os.path.basename(self._plan.path)}"
        )

    def run(self) -> None:
        """Returns once the base has all of the worktree's work."""
        self._check_undisturbed()
        self._steps.recover()
        if checkout := self._base.recover():
            self._tell(f"Took back what a merge that was cut short had written in {checkout}.")
        self._base.checkout()
        if passed := self._plan.base.passed:
            # Once this work has changed theirs, it could no longer be seen that they were merged.
            pass_over(self._git, passed, self._name)
        for _ in range(_MOST_ROUNDS + 2 * self._plan.tries):
            if self._round():
                self._steps.tell_what_is_left_out()
                return
        raise refusal(
            f"{self._name} or the worktree keeps changing; look for a hook or a check that does that"
        )

    def _round(self) -> bool:
        """Says whether the base has the work now."""
        git = self._git
        if conflicts := self._commit():
            self._resolve(conflicts)
            return False
        history = History(git, self._plan.base)
        if self._steps.uncommitted():
            return False  # A hook has written.
        if (commits := history.left_behind) and (marker := read_marker(git.directory)):
            going, taking = (git_command(git, verb, marker.branch) for verb in ("switch", "merge"))
            remedy = f"go back with {going}, or take them in with {taking}"
            raise refusal(
                f"the worktree has left these commits behind on its branch; {remedy}", self._listed(commits)
            )
        if history.is_in_base:
            return self._finish_with_nothing(history)
        self._check_is_own(history)
        self._base.check_is_in_use()
        is_squash = self._is_squash(history)
        if files := markers_from_merges(git, history.tip):
            self._use_a_try("a merge in the worktree was committed with its markers; remove them", files)
            self._ask(lambda: self._others.resolve(sorted(files)))
            return False
        if history.fork != history.tip:
            self._bring(history)
            return False
        if is_squash and git.have_same_files(history.head, history.tip):
            return self._finish_with_nothing(history)
        if (
            self._steps.is_sandboxed
            and not is_squash
            and delivery.sign_branch(git, self._unpublished(history))
        ):
            return False
        return self._land(history, is_squash)

    def _commit(self) -> set[str]:
        """Commits what is uncommitted, or returns the conflicts that keep it from that."""
        git, takes_new_files = self._git, self._plan.takes_new_files or self._tries_used > 0
        if git.operation() == "a merge" and self._is_bringing_base():
            return self._steps.conclude(self._merge_message, takes_new_files)
        git.check_no_operation()
        self._steps.commit(self._message, takes_new_files)
        return set()

    def _is_bringing_base(self) -> bool:
        """Also knows the commit that joins squashed work to the base, which has the files of its first parent."""
        git, tip = self._git, self._base.tip()
        return git.contains(tip, "MERGE_HEAD") or (
            git.contains(tip, "MERGE_HEAD^") and git.have_same_files("MERGE_HEAD", "MERGE_HEAD^")
        )

    def _is_squash(self, history: History) -> bool:
        # Commits that were squashed once must not reach the base after all.
        is_squash = self._plan.squash or bool(history.squashed)
        if is_squash and history.of_upstream:
            cause = f"{self._name} is behind its upstream, whose commits a squash would take for the task's"
            raise refusal(
                f"{cause}; run {self._base.catching_up(history)}, and merge again",
                self._listed(history.of_upstream),
            )
        return is_squash

    def _bring(self, history: History) -> None:
        if self._plan.tries:
            # The agent's work would be for nothing if the result could not be taken in the end.
            self._base.check_way(self._git.changed(history.fork, history.head), history.head)
        self._tell(f"Bringing {self._name} into the worktree.")
        has_tries = self._tries_used < self._plan.tries
        if (conflicts := self._steps.bring(history, self._merge_message, has_tries)) and not has_tries:
            by_hand = git_command(self._git, "merge", self._name)
            remedy = (
                f"merge it there with {by_hand}" + ", or ask the agent with --resolve" * self._plan.has_agent
            )
            self._use_a_try(f"the worktree conflicts with {self._name}; {remedy}", conflicts)
        self._message = f"Take what a hook wrote as {self._name} was merged"

    def _resolve(self, conflicts: set[str]) -> None:
        abort = git_command(self._git, "merge", "--abort")
        asking = ", or use --resolve" * self._plan.has_agent
        remedy = f"resolve the files and merge again{asking}, or give it up with {abort}"
        self._use_a_try(f"the merge of {self._name} into the worktree has conflicts; {remedy}", conflicts)
        self._ask(lambda: self._others.resolve(sorted(conflicts)))

    def _ask(self, request: Callable[[], None]) -> None:
        """Has the agent take a turn, in which it must not throw the work away."""
        before = self._git.head()
        if self._steps.is_sandboxed:
            programs.exchange_commits(self._plan.path)  # The agent's worker would give up on a slow exchange.
        request()
        if not self._git.contains("HEAD", before):
            remedy = f"bring them back with {git_command(self._git, 'reset', '--hard', before[:12])}"
            raise refusal(f"the agent has taken the task's commits off the branch; {remedy}")

    def _use_a_try(self, cause: str, files: set[str] | None = None) -> None:
        if self._tries_used == self._plan.tries:
            asked = f"the agent was asked {counted(self._tries_used, 'time')}, and still "
            raise refusal((asked if self._tries_used else "") + cause, files or ())
        self._tries_used += 1

    def _land(self, history: History, is_squash: bool) -> bool:
        git, old = self._git, history.tip
        changing = git.changed(old, history.head)
        if is_squash or self._others.check_line():
            # Hooks and the check may take long, and would be for nothing.
            self._base.check_way(changing, history.head)
        result = self._steps.squash(old, self._squash_message(history)) if is_squash else history.head
        if is_squash and self._steps.uncommitted():
            return False  # A hook has written.
        if changed := git.changed(history.head, result):
            cause = "a hook changed files in the squashed commit"
            raise refusal(f"{cause}; make those changes in the worktree, and merge again", changed)
        if failure := self._check():
            self._use_a_try(failure)
            self._ask(self._others.mend)
            self._message = f"Make the check pass with {self._name}"
            return False
        if self._steps.is_sandboxed and is_squash:
            result = delivery.signed(git, result, [result])
        count = counted(int(git.run("rev-list", "--count", f"{old}..{result}", "--")), "commit")
        with shielded():
            checkout = self._base.check_way(changing, result)
            note_landing(git, Landing(history.head, result, old))
            if not self._base.move(checkout, old, result):
                self._tell(f"{self._name} has moved meanwhile, so the merge starts again.")
                return False
            if is_squash and not self._plan.squash:
                self._tell("Squashed the work, since it builds on commits that were squashed.")
            self._tell(f"Merged {count} into {self._name}, which is now at {result[:10]}.")
            self._tell_of_settings(old, result)
            if history.of_upstream:
                self._tell(
                    with_files("These came along from its upstream", self._listed(history.of_upstream))
                )
        return True

    def _squash_message(self, history: History) -> str:
        if self._plan.message:
            return self._plan.message
        listing = ("--no-walk=unsorted", "--no-merges", "--stdin")
        commits = "\n".join(reversed(history.commits)) + "\n"
        if len(subjects := self._git.log(*listing, "--format=- %s", input=commits)) == 1:
            return self._git.run("log", "--no-show-signature", *listing, "--format=%B", input=commits)
        return "\n".join(
            [subject_for(self._git, self._git.changed(history.tip, history.head)), "", *subjects]
        )

    def _finish_with_nothing(self, history: History) -> bool:
        if history.commits:
            note_landing(self._git, Landing(history.head, history.tip, history.tip))
        if not has_landed(self._git) and (
            commits := unmerged_commits(self._git, read_marker(self._git.directory))
        ):
            remedy = f"take one in with {git_command(self._git, 'merge', commits[0].partition(' ')[0])}"
            cause = "the worktree's branch has no work, but the task has put these commits or stashes aside"
            raise refusal(f"{cause}; {remedy}, or give them up with `sup rm --discard`", commits)
        self._tell(f"Nothing to merge: {self._name} has all of this work.")
        return True
