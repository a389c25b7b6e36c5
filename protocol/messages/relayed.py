"""Declares the requests that a relay makes of the supervisor on its own host."""

from dataclasses import dataclass

from sup.protocol.errors import Fault
from sup.protocol.jobspec import JobSpec
from sup.protocol.jsonvalues import Json
from sup.protocol.messages import Request
from sup.protocol.messages.queries import TaskDetails
from sup.protocol.task import Task


@dataclass
class HandedJob:
    """Holds a job with the number and the token of its row in the mirror."""

    number: int
    token: str
    spec: JobSpec
    is_killed: bool


class HandOver(Request[dict[str, Fault]], op="hand_over"):
    """Stores each job that is not stored yet. The reply says, by their ids, why some were refused."""

    jobs: list[HandedJob]
    environment: dict[str, str]


@dataclass
class HomeFacts:
    """Describes a mirrored home to its relay."""

    id: str
    seq: int
    numbers: list[int]
    with_processes: list[int]


class DescribeHome(Request[HomeFacts], op="describe_home", reads_only=True):
    """Asks for the home's id, and for what is in it."""


@dataclass
class TaskNews:
    """Holds all that a mirror keeps of a task. The spec comes only with the first news."""

    task: Task
    details: TaskDetails
    token: str
    spec: JobSpec | None = None


@dataclass
class NewsBatch:
    """Holds the events up to the number `seq`, and the tasks that they are about."""

    events: list[Json]
    seq: int
    has_more: bool
    tasks: list[TaskNews]
    # This says that later changes could not be stored, as on a full disk, and so have no events yet.
    is_behind: bool = False


class ReadNews(Request[NewsBatch], op="news", reads_only=True):
    """Asks for the events after number `since` with their tasks, and for the tasks with these numbers."""

    since: int | None
    numbers: list[int]
