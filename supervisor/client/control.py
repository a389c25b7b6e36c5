"""Holds the part of `Client` that kills, restarts, signals, pauses and removes tasks."""

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence

from sup.protocol import replies, requests
from sup.protocol.errors import Code, SupError, check_started
from sup.protocol.lifecycle import Status
from sup.protocol.task import Ref, Task, references, task_number
from sup.protocol.units import parse_age, parse_signal
from sup.supervisor.client.base import ClientBase, Duration, as_list, optional_duration
from sup.supervisor.client.connection import StartPolicy
from sup.supervisor.client.consequence import after_taking_effect
from sup.supervisor.client.results import KillResult, Removal, RestartResult
from sup.supervisor.client.submit import own_environment
from sup.supervisor.client.ui_file import UiFile


def _judge_worktrees(reply: replies.Removed, judge: Callable[[str], str | None]) -> dict[str, str | None]:
    """Gives for each worktree that is still there the reason why it stays, or None."""
    return {
        path: f"{user} uses it" if user else judge(path)
        for path, user in reply.worktrees.items()
        if os.path.exists(path)
    }


def _may_be_ours(worktree: str) -> bool:
    from sup.supervisor.git.marker import is_ours  # Few commands need it.

    try:
        return is_ours(worktree)
    except SupError:
        return True


class Control(ClientBase):
    """Changes whether tasks run, and deletes those that have ended."""

    def kill(self, id: Ref, *, grace: Duration | None = None) -> Task:
        """Ends the task's whole tree and its child tasks, and returns when they are gone."""
        result = self.kill_many([id], grace)
        if result.errors:
            raise result.errors[0]
        return result.stopped[0].task

    def kill_all(
        self,
        *,
        grace: Duration | None = None,
        group: str | None = None,
        status: str | Sequence[str] | None = None,
    ) -> list[Task]:
        """Ends every live task and every leftover, but not the caller and its ancestors."""
        result = self.kill_many(None, grace, group, as_list(status))
        if result.errors:
            raise result.errors[0]
        return [stopped.task for stopped in result.stopped]

    def kill_many(
        self,
        ids: Iterable[Ref] | None,
        grace: Duration | None = None,
        group: str | None = None,
        status: list[str] | None = None,
        is_local: bool = False,
    ) -> KillResult:
        """Kills what it can, and returns the errors instead of raising them. No ids means what `kill_all` ends."""
        seconds = optional_duration(grace)
        if ids is None:
            wanted, errors = self._call(requests.SelectAll(group, "kill", is_local or None)), list[SupError]()
            if status:
                matching = set(self.select(group=group, status=status))
                wanted = [id for id in wanted if id in matching]
        else:
            wanted, errors = self._ids_of(ids)
        reply = self._call(requests.Kill(wanted, seconds))
        # A task that was only selected, and has been removed since, is as dead as the caller wished.
        errors += [
            fault.as_error() for fault in reply.errors if ids is not None or fault.code != Code.NOT_FOUND
        ]
        for killed in reply.stopped:
            if killed.survivors:
                where = f" on {killed.task.node or killed.task.host}" if killed.task.host else ""
                message = f"{killed.task.id}: could not kill {', '.join(killed.survivors)}{where}"
                errors.append(SupError(Code.SURVIVORS, message, killed.task))
        return KillResult(reply.stopped, errors)

    def restart(self, id: Ref, *, update_env: bool = False) -> Task:
        """Gives the task its next attempt, and returns once that runs or is queued. A live task is stopped first."""
        return self.restart_all([id], update_env=update_env)[0]

    def restart_all(self, ids: Iterable[Ref], *, update_env: bool = False) -> list[Task]:
        """Restarts a set in the order of `--after`. The result ends with the tasks that had failed for want of it."""
        result = self.restart_many(ids, update_env)
        if result.errors:
            raise result.errors[0]
        return result.left_alone + result.restarted

    def restart_many(self, ids: Iterable[Ref], update_env: bool) -> RestartResult:
        """Restarts what it can, and returns the errors instead of raising them."""
        wanted, errors = self._ids_of(ids)
        reply = self._call(requests.Restart(wanted, own_environment() if update_env else None))
        errors += [fault.as_error() for fault in reply.errors]
        restarted = []
        for task in reply.restarted:
            try:
                restarted.append(check_started(task))
            except SupError as error:
                errors.append(error)
        return RestartResult(restarted, reply.left_alone, errors)

    def signal(self, id: Ref, signal: str | int) -> Task:
        """Sends one signal to the main process, and nothing more."""
        number = parse_signal(signal)
        return self._call(requests.Signal(self.id_of(id), number)).task

    def interrupt(self, id: Ref) -> Task:
        return self._call(requests.Interrupt(self.id_of(id))).task

    def pause(self, id: Ref) -> Task:
        return self._call(requests.Pause(self.id_of(id))).task

    def resume(self, id: Ref) -> Task:
        return self._call(requests.Resume(self.id_of(id))).task

    def pause_all(self, group: str) -> list[Task]:
        """Freezes the group's running tasks. Its queue goes on as slots come free."""
        return self._act_on_each(map(requests.Pause, self.select(group=group, status=Status.RUNNING)))

    def resume_all(self, group: str) -> list[Task]:
        """Thaws the group's paused tasks, and starts none."""
        paused = self.select(group=group, status=Status.PAUSED)
        return self._act_on_each(requests.Resume(id, only_thaws=True) for id in paused)

    def _act_on_each(self, actions: Iterable[requests.Pause | requests.Resume]) -> list[Task]:
        tasks, errors = [], []
        for action in actions:
            try:
                tasks.append(self._call(action).task)
            except SupError as error:
                # The task was only selected, and may have ended since.
                if error.code not in (Code.WRONG_STATE, Code.NOT_FOUND):
                    errors.append(error)
        if errors:
            raise errors[0]
        return tasks

    def remove(self, id: Ref, *, force: bool = False, discard: bool = False) -> None:
        """Deletes the row and its output. `force` kills a live task first, and `discard` gives up its worktree."""
        if errors := self.remove_many([id], force, discard).errors:
            raise errors[0]

    def remove_many(self, ids: Iterable[Ref], force: bool, discard: bool = False) -> Removal:
        """Deletes what it can, and returns the errors instead of raising them."""
        wanted: list[str] = []
        errors: list[SupError] = []
        for word in references(ids):
            found, missing = self._ids_of([word])
            # The name of a task that has been removed may still stand for the worktree that it left.
            wanted += [word] if missing and discard else found
            errors += [] if discard else missing
        if not force:
            return self._finish_removal(self._call(requests.Remove(wanted, discard)), errors, discard)
        # An error that names no task, such as for an unknown id, comes again from the removal.
        failures = [error for error in self.kill_many(wanted).errors if error.task]
        unreached = {
            task_number(each.task.id) for each in failures if each.task and each.code != Code.SURVIVORS
        }
        wanted = [id for id in wanted if task_number(id) not in unreached]
        with after_taking_effect("The kill before it has taken effect"):
            return self._finish_removal(
                self._call(requests.Remove(wanted, discard)), errors + failures, discard
            )

    def clean(
        self,
        *,
        all: bool = False,
        older_than: Duration | None = None,
        group: str | None = None,
        status: str | Sequence[str] | None = None,
        dry_run: bool = False,
    ) -> list[str]:
        """Deletes ended tasks, and returns their ids. Unseen failures and agents stay unless `all`."""
        return self.clean_up(all, older_than, group, as_list(status), dry_run).removed

    def clean_up(
        self,
        all: bool,
        older_than: Duration | None,
        group: str | None = None,
        status: list[str] | None = None,
        dry_run: bool = False,
    ) -> Removal:
        """Does what `clean` does, and also says what it kept and why."""
        age = None if older_than is None else parse_age(older_than)
        reply = self._call(requests.Clean(all, age, group, status, dry_run))
        if dry_run:
            from sup.supervisor.git.removal import reason_to_stay  # Few commands need it.

            return Removal(reply.removed, [], reply.kept, _judge_worktrees(reply, reason_to_stay))
        return self._finish_removal(reply, [])

    def _finish_removal(
        self, reply: replies.Removed, errors: list[SupError], discard: bool = False
    ) -> Removal:
        """Deletes what `sup ui` kept of the deleted tasks, and their worktrees where nothing needs them."""
        from sup.supervisor.git.removal import remove_if_spare  # Few commands need it.

        errors = errors + [fault.as_error() for fault in reply.errors]
        removed = set(reply.removed)
        try:
            UiFile(self.home).forget(lambda id: id in removed or self._was_removed_earlier(id))
        except SupError as error:
            errors.append(error)
        worktrees = _judge_worktrees(reply, lambda path: remove_if_spare(path, "all" if discard else None))
        if settled := [path for path in reply.worktrees if not worktrees.get(path) or not _may_be_ours(path)]:
            with contextlib.suppress(SupError):  # The next clean-up finds out again.
                self._call(requests.ForgetWorktrees(settled))
        return Removal(reply.removed, errors, reply.kept, worktrees | reply.judged)

    def _was_removed_earlier(self, id: str) -> bool:
        """Finds the tasks whose removal a crash has kept out of every reply."""
        has_files = os.path.exists(self._home.task_directory(task_number(id) or 0))
        return not has_files and not self._exists(id, StartPolicy.ALWAYS)
