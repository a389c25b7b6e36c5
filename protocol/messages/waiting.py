"""Declares the requests that are answered once something has happened."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from sup.protocol.events import Event
from sup.protocol.messages import Request, Sending, TaskRequest
from sup.protocol.task import Task


class SelectAwaited(Request[list[str]], op="awaited", reads_only=True):
    """Asks which tasks a wait for a group counts. Without a group, it counts the ended ones in these directories."""

    group: str | None
    project: list[str]
    until: Literal["all", "any", "ready"]


class Wait(Request[list[Task]], op="wait", reads_only=True):
    """Waits for the tasks to end, or with `any` for the first. With `fail_fast`, a failure ends the wait too."""

    ids: list[str]
    any: bool = False
    fail_fast: bool = False


class WaitUntilReady(Request[list[Task]], op="ready", reads_only=True):
    """Waits until the tasks are ready, or one has ended. In a set, those without a ready test only must not fail."""

    ids: list[str]
    is_set: bool = False


class NoteReported(Request[None], op="reported", reads_only=True):
    """Notes that a wait has returned the end of these attempts, by the ids of their tasks."""

    attempts: dict[str, int]
    is_one_of_many: bool = False  # A loop over `--any` must get each end once, wherever it runs.


class WaitUntilIdle(TaskRequest[Task], op="idle", reads_only=True):
    """Waits until an agent is idle, needs input or has ended."""

    sending = Sending.WAIT


class WaitForPermissionRequest(Request[list[Task]], op="asking", reads_only=True):
    """Waits until an agent that holds these tasks up has a permission request that is not `known`.

    A known one is written as the task's id, a space, and the permission request's id.
    """

    ids: list[str] | None
    known: list[str]


class Sighting(NamedTuple):
    """Holds what a follower last saw of a task. A position of None means that its log is not followed."""

    status: str
    attempt: int
    leftovers: int
    position: int | None


@dataclass
class Changes:
    """Holds the next events, the number after which to ask for more, and the records that may have changed."""

    events: list[Event]
    seq: int
    tasks: list[Task]
    removed: list[str]  # These are among the watched tasks.
    has_more: bool = False  # Further events were stored already.


class Follow(Request[Changes], op="follow", reads_only=True):
    """Asks for what has changed: the events after number `since`, and the `watched` tasks.

    With `wait`, the reply comes once there may be an event, or a watched task may differ from its sighting. Without
    `since`, events neither come nor end the wait, and the reply has the number of the latest.
    """

    since: int | None
    watched: dict[str, Sighting]
    wait: bool
    types: list[str] | None = None  # Only events of these types come.
    with_records: bool = False  # The record of each task that an event names comes too.
