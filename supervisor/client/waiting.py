"""Holds the part of `Client` that waits for tasks and follows events."""

import contextlib
from collections.abc import Iterable, Iterator

from sup.protocol import replies, requests
from sup.protocol.errors import Code, SupError, Unanswered
from sup.protocol.job_checks import check_range
from sup.protocol.task import Ref, Task, reference, references
from sup.supervisor.client.base import ClientBase, Duration, deadline_after
from sup.supervisor.client.connection import StartPolicy
from sup.supervisor.display.wording import ending_of


@contextlib.contextmanager
def _timing_out(waited_for: str) -> Iterator[None]:
    """Makes a timeout say what was waited for."""
    try:
        yield
    except SupError as error:
        if error.code != Code.TIMEOUT:
            raise
        message = f"timed out waiting for {waited_for}; nothing was stopped"
        if isinstance(error, Unanswered):
            message += f". Besides, {error.message}"
        raise SupError(Code.TIMEOUT, message) from None


def _check_selection(ids: object, group: str | None) -> None:
    if ids is not None and group is not None:
        raise SupError(Code.INVALID, "give either ids or a group")


class Waiting(ClientBase):
    """Waits without affecting any task, through a supervisor's crash, stop or silence."""

    def wait(self, id: Ref, timeout: Duration | None = None) -> Task:
        """Returns the record once the task has ended. A timeout raises, and leaves the task running."""
        return self.wait_all([id], timeout)[0]

    def wait_all(
        self,
        ids: Iterable[Ref] | None = None,
        timeout: Duration | None = None,
        *,
        group: str | None = None,
        ended: bool = False,
    ) -> list[Task]:
        """Waits for all of the tasks. No ids means every live task, and with `ended` the others too."""
        return self._wait(ids, False, timeout, group, ended)

    def wait_any(
        self, ids: Iterable[Ref] | None = None, timeout: Duration | None = None, *, group: str | None = None
    ) -> Task | None:
        """Returns the first task to end, or None if there is none to wait for."""
        return next(iter(self._wait(ids, True, timeout, group)), None)

    def _wait(
        self,
        ids: Iterable[Ref] | None,
        first: bool,
        timeout: Duration | None,
        group: str | None,
        ended: bool = False,
    ) -> list[Task]:
        _check_selection(ids, group)
        words, deadline = None if ids is None else references(ids), deadline_after(timeout)
        with _timing_out("tasks" if words is None else ", ".join(words)):
            if words is None:
                tasks = self._wait_for_selection(first, group, ended, deadline)
            else:
                request = requests.Wait(
                    [self.id_of(word, StartPolicy.AT_FIRST, deadline) for word in words], first
                )
                tasks = self._call(request, StartPolicy.AT_FIRST, deadline)
        return [self.note_read(task) for task in tasks]

    def _wait_for_selection(
        self, first: bool, group: str | None, ended: bool, deadline: float | None
    ) -> list[Task]:
        selection = requests.Select(group, None) if ended else requests.SelectAll(group, purpose="wait")
        ids = self._call(selection, StartPolicy.AT_FIRST, deadline)
        while True:
            try:
                return self._call(requests.Wait(ids, first), StartPolicy.AFTER_CRASH, deadline)
            except SupError as error:
                if error.code != Code.NOT_FOUND:
                    raise
                # The caller did not name the task that has been removed since, so the wait goes on without it.
                left = [id for id in ids if self._exists(id, StartPolicy.AFTER_CRASH, deadline)]
                if left == ids:
                    raise
                ids = left

    def id_to_wait_for(self, task: Ref, timeout: Duration | None) -> str:
        """Gives the id that a reference means now, as the first step of a wait with this timeout."""
        with _timing_out(reference(task)):
            return self.id_of(task, StartPolicy.AT_FIRST, deadline_after(timeout))

    def wait_match(self, id: Ref, pattern: str, timeout: Duration | None = None) -> str:
        """Returns the first line of output that matches, whenever it was printed.

        Raises if the task ends without one.
        """
        from sup.supervisor.client.log.matching import await_line, compile_pattern

        compiled, deadline = compile_pattern(pattern), deadline_after(timeout)
        with _timing_out(reference(id)):
            log = self.log_of(self._call(requests.Get(reference(id)), StartPolicy.AT_FIRST, deadline))
        log.deadline = deadline
        with _timing_out(f"{log.task.id} to print {pattern[:80]!r}"):
            return await_line(log, compiled)

    def wait_ready(
        self,
        ids: Ref | Iterable[Ref] | None = None,
        timeout: Duration | None = None,
        *,
        group: str | None = None,
    ) -> list[Task]:
        """Returns the records once all of the tasks are ready. Raises if one of them ends first."""
        _check_selection(ids, group)
        words, deadline = None if ids is None else references(ids), deadline_after(timeout)
        with _timing_out(f"{'tasks' if words is None else ', '.join(words)} to be ready"):
            wanted = (
                None
                if words is None
                else [self.id_of(word, StartPolicy.AT_FIRST, deadline) for word in words]
            )
            tasks = self._call(requests.WaitUntilReady(wanted, group), StartPolicy.AT_FIRST, deadline)
        if ended := next((task for task in tasks if not task.live), None):
            raise SupError(Code.WRONG_STATE, f"{ending_of(ended)}, so it will not be ready", ended)
        return tasks

    def wait_idle(self, id: Ref, timeout: Duration | None = None) -> Task:
        """Returns the record once the agent is idle, needs input or has ended."""
        deadline = deadline_after(timeout)
        with _timing_out(reference(id)):
            request = requests.WaitUntilIdle(self.id_of(id, StartPolicy.AT_FIRST, deadline))
            return self._call(request, StartPolicy.AT_FIRST, deadline)

    def pending_permissions(self, ids: Iterable[Ref] | None) -> Iterator[Task]:
        """Yields each agent that holds these tasks up, whenever it has a new permission request."""
        roots = None if ids is None else [self.id_of(id, StartPolicy.AFTER_CRASH) for id in references(ids)]
        request = requests.WaitForPermissionRequest(roots, known=[])
        while True:
            tasks = self._call(request, StartPolicy.AFTER_CRASH)
            pending = {f"{task.id} {task.request}": task for task in tasks}
            yield from (task for key, task in pending.items() if key not in request.known)
            request.known = list(pending)

    def events(self, since: int | None = None, *, follow: bool = True) -> Iterator[replies.Event]:
        """Yields every change after sequence number `since`, or from this call on."""
        check_range("since", since)
        policy = StartPolicy.AT_FIRST if follow else StartPolicy.ALWAYS
        batch = self._call(requests.ReadEvents(since, wait=False), policy)
        return self._events_from(batch, follow)

    def _events_from(self, batch: replies.EventBatch, follow: bool) -> Iterator[replies.Event]:
        while follow or batch.events:
            yield from batch.events
            batch = self._call(requests.ReadEvents(batch.seq, wait=follow), StartPolicy.AFTER_CRASH)
