"""Holds what every part of `Client` needs: the connection, records, logs, and the ids that references mean."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from sup.protocol import host_requests, replies, requests
from sup.protocol.codec import ShapeError, decode
from sup.protocol.errors import Code, SupError
from sup.protocol.home import Home
from sup.protocol.notices import tell_user
from sup.protocol.task import Ref, Task, reference, references, task_number
from sup.protocol.units import parse_duration
from sup.supervisor.client.connection import Connection, StartPolicy

if TYPE_CHECKING:
    from sup.supervisor.client.log.set_follower import Newcomers, SetFollower
    from sup.supervisor.client.log.task_log import TaskLog

Duration = str | float
_Value = TypeVar("_Value")


def optional_duration(duration: Duration | None) -> float | None:
    return None if duration is None else parse_duration(duration)


def deadline_after(timeout: Duration | None) -> float | None:
    return None if timeout is None else time.monotonic() + parse_duration(timeout)


def as_list(words: str | Sequence[str] | None) -> list[str] | None:
    return None if words is None else [words] if isinstance(words, str) else list(words)


def checked_from_host(kind: type[_Value], value: object) -> _Value:
    try:
        return decode(kind, value)
    except ShapeError as error:
        raise SupError(Code.HOST, f"the host's answer makes no sense: {error}") from error


class ClientBase:
    """Opens and closes the way to one home, and finds its tasks."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home = Home(home)
        self._connection = Connection(self._home)
        self._call = self._connection.call

    @property
    def home(self) -> str:
        return self._home.path

    @property
    def connection(self) -> Connection:
        """Gives the way to send any request, which a relay needs."""
        return self._connection

    def close(self) -> None:
        """Ends this client's waits, in any thread, and refuses further calls. No task is affected."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def be_patient(self) -> None:
        """Makes every further call tell of a silent supervisor and go on, for a command that is one long wait."""
        self._connection.is_patient = True

    def get(self, id: Ref) -> Task:
        return self._call(requests.Get(reference(id)))

    def id_of(
        self, task: Ref, policy: StartPolicy = StartPolicy.ALWAYS, deadline: float | None = None
    ) -> str:
        """Gives the id that a name or `last` means now.

        Requests carry ids, because one that is sent again after a crash must mean the same task.
        """
        word = reference(task)
        return word if task_number(word) is not None else self._call(requests.Get(word), policy, deadline).id

    def _ids_of(self, tasks: Iterable[Ref]) -> tuple[list[str], list[SupError]]:
        """Gives the ids of the references that mean a task, and an error for each of the others."""
        ids, errors = [], []
        for task in references(tasks):
            try:
                ids.append(self.id_of(task))
            except SupError as error:
                if error.code != Code.NOT_FOUND:
                    raise
                errors.append(error)
        return ids, errors

    def _exists(self, id: str, policy: StartPolicy, deadline: float | None = None) -> bool:
        try:
            self._call(requests.Get(id), policy, deadline)
        except SupError as error:
            if error.code != Code.NOT_FOUND or self._home.owner() is None:
                raise
            return False
        return True

    def select_all(self, group: str | None) -> list[str]:
        """Gives the ids of the live tasks that `--all` or `--group` means."""
        return self._call(requests.SelectAll(group))

    def select(self, *, group: str | None = None, status: str | Sequence[str] | None = None) -> list[str]:
        """Gives the ids of the tasks that match both filters, oldest first, as `--group` and `--status` do."""
        return self._call(requests.Select(group, as_list(status)))

    def _errand(self, task: Task, method: Any, **options: object) -> replies.ErrandDone:
        """Has a far task's host call one of this class's methods, where the task's files are."""
        done = self._call(host_requests.Errand(task.id, method, options))
        for notice in done.notices:
            tell_user(notice)
        return done

    def details(self, id: Ref) -> replies.TaskDetails:
        """Gives a task's slot, limits and restart policy."""
        return self._call(requests.GetDetails(reference(id)))

    def note_read(self, task: Task) -> Task:
        """Notes that the calling agent has read how its child ended, so that it is not told again."""
        if not task.live and task.parent and task.parent == os.environ.get("SUP_TASK"):
            self._call(requests.NoteRead(task.id), StartPolicy.AFTER_CRASH)
        return task

    def log(self, id: Ref, attempt: int | None = None) -> "TaskLog":
        """Opens a task's log, or the part of it that one attempt wrote."""
        # The record is read first: if the task has ended by now, the log read after it is whole.
        return self.log_of(self.get(id), attempt)

    def log_of(self, task: Task, attempt: int | None = None) -> "TaskLog":
        """Opens the log without asking the supervisor, for a viewer that keeps its own records up to date."""
        # Most commands read no log, and the readers take a tenth of a command's time to import.
        from sup.supervisor.client.log.task_log import TaskLog

        return TaskLog(self._connection, task, attempt)

    def set_follower(
        self, stream: str | None, tail: int | None, newcomers: "Newcomers | None"
    ) -> "SetFollower":
        from sup.supervisor.client.log.set_follower import SetFollower

        return SetFollower(self._connection, stream, tail, newcomers)
