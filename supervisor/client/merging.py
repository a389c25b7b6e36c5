"""Holds the part of `Client` that merges a task's worktree."""

import os
import sys
from dataclasses import replace

from sup.protocol import requests
from sup.protocol.codec import as_dict
from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import check_max_checks, check_range
from sup.protocol.lifecycle import Role
from sup.protocol.notices import tell_user
from sup.protocol.task import Ref, Task
from sup.protocol.text import one_line, shortened
from sup.supervisor.client.base import ClientBase, checked_from_host
from sup.supervisor.client.paths import absolute, as_local
from sup.supervisor.client.submit import job_spec, submit
from sup.supervisor.display.wording import command_line, is_working, state_of, state_word

# A merge that is killed gets this long to finish moving the base, or to put the worktree back.
_GRACE = 30
_LONGEST_SUBJECT = 72


def worktree_of(task: Task) -> str:
    if task.worktree_path is None:
        raise SupError(
            Code.UNSUPPORTED, f"{task.id} has no worktree to merge; `sup run --worktree` gives one", task
        )
    if os.path.isdir(path := as_local(task.worktree_path)):
        return path
    # A batch's worktree is made only when its task's turn comes.
    if task.started_at is None and task.attempt <= 1:
        raise SupError(Code.WORKTREE, f"{task.id} has not started, and its worktree is not there", task)
    raise SupError(Code.WORKTREE, f"the worktree of {task.id} is gone: it was merged or removed", task)


def _default_message(task: Task) -> str:
    purpose = task.description or ("" if task.type == "agent" else command_line(task))
    subject = next(
        (line.strip() for line in purpose.splitlines() if line.strip()), f"Work of {task.worktree}"
    )
    return shortened(one_line(subject), _LONGEST_SUBJECT)


def _is_at_work(task: Task) -> bool:
    # An idle agent that waits for its child tasks begins another turn when they end.
    return is_working(task) or (task.live and (task.detail or "").startswith("waiting for "))


class Merging(ClientBase):
    """Starts merges, and takes the last step of one that had to keep its worktree."""

    def merge(
        self,
        id: Ref,
        *,
        squash: bool = False,
        message: str | None = None,
        resolve: bool = False,
        max_checks: int | None = None,
        keep: bool = False,
        discard: bool = False,
    ) -> Task:
        """Starts a task that merges this task's worktree into its base, and returns that new task."""
        # Few commands need git, and each would pay for the imports.
        from sup.supervisor.git.git import git_directory, list_worktrees
        from sup.supervisor.git.marker import base_of

        _check_options(message, resolve, max_checks, keep, discard)
        task = self.get(id)
        if task.is_far:
            options = {"squash": squash, "resolve": resolve, "keep": keep, "discard": discard}
            started = self._errand(task, "merge", message=message, max_checks=max_checks, **options).task
            return checked_from_host(Task, started and as_dict(started))
        path = worktree_of(task)
        if resolve and task.type != "agent":
            raise SupError(Code.UNSUPPORTED, f"{task.id} is a shell task; --resolve needs an agent", task)
        if cause := self.work_in_worktree(task):
            raise SupError(Code.WRONG_STATE, cause, task)
        try:
            git_directory(path)
        except SupError as error:
            raise SupError(Code.WORKTREE, f"cannot merge {path}: {error}", task) from error
        main = list_worktrees(path)[0]["worktree"]
        base = base_of(path, here := _current_directory())
        if not base.is_recorded:
            tell_user(f"no base is recorded for {task.id}, so it is your current branch, {base.branch}")
        flags = {"--squash": squash, "--keep": keep, "--discard": discard}
        command = [
            *(sys.executable, "-P", "-m", "sup.supervisor.merge", task.id),
            f"--base={base.branch}",
            f"--caller-directory={here}",
            f"--message={message or _default_message(task)}",
            f"--tries={(max_checks or self.details(task).max_checks) if resolve else 0}",
            *(flag for flag, is_given in flags.items() if is_given),
        ]
        description = f"merge {task.name or task.worktree} into {base.branch}"
        # It runs outside the worktree, which could not be removed with a process in it.
        spec = job_spec(command, {"cwd": main, "description": description, "grace": _GRACE})
        return submit(self._connection, replace(spec, role=Role.MERGE))

    def live_in_worktree(self, task: Task) -> list[Task]:
        """Lists the live tasks that were started in this task's worktree, and so perhaps the task itself."""
        return self._call(requests.ListTasks(under=task.worktree_path, ended_limit=0)).live

    def work_in_worktree(self, task: Task) -> str | None:
        """Says who is still at work in this task's worktree, so that it cannot be merged."""
        for each in self.live_in_worktree(task):
            if (each.id == task.id or each.type == "agent") and _is_at_work(each):
                state = "waiting for its child tasks" if state_of(each) == "idle" else state_word(each)
                where = "" if each.id == task.id else " in the same worktree"
                return f"{each.id} is still at work{where} ({state}); wait for it, or stop it"
        return None

    def files_that_keep_worktree(self, id: Ref) -> list[str]:
        """Lists the ignored files in a merged task's worktree, if they are all that keeps it from being removed."""
        from sup.supervisor.git.merge_cleanup import files_that_keep  # Few commands need it.

        task = self.get(id)
        if task.is_far:
            return checked_from_host(list[str], self._errand(task, "files_that_keep_worktree").value)
        if task.worktree_path is None or self.live_in_worktree(task):
            return []
        return files_that_keep(as_local(task.worktree_path))

    def discard_ignored_files(self, id: Ref) -> str | None:
        """Removes a merged task's worktree in spite of its ignored files, or returns why it is still kept."""
        from sup.supervisor.git.merge_cleanup import remove_merged  # Few commands need it.

        task = self.get(id)
        if task.is_far:
            reason = self._errand(task, "discard_ignored_files").value
            return None if reason is None else str(reason)
        if users := self.live_in_worktree(task):
            return f"{users[0].id} uses it"
        return remove_merged(worktree_of(task), discard=True)


def _current_directory() -> str:
    try:
        return absolute(None)
    except SupError:
        return "/"  # It was deleted, which matters only if no base is recorded.


def _check_options(
    message: str | None, resolve: bool, max_checks: int | None, keep: bool, discard: bool
) -> None:
    if message is not None and not message.strip():
        raise SupError(Code.INVALID, "the message is empty; give some text, or leave -m out")
    if keep and discard:
        raise SupError(Code.INVALID, "--keep and --discard cannot be used together")
    if max_checks is not None:
        check_range("max_checks", max_checks)
        check_max_checks(max_checks)
        if not resolve:
            raise SupError(
                Code.INVALID, "--max-checks says how often --resolve asks the agent; add --resolve"
            )
