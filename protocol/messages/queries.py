"""Declares the requests that look at tasks."""

import json
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sup.protocol import codec
from sup.protocol.messages import Request, Sending, TaskRequest
from sup.protocol.task import DEFAULT_CHECKS, Task


class Near(NamedTuple):
    """Names the group and the directory of a new task, by which the names of its `--after` are found."""

    group: str
    directory: str


class Get(Request[Task], op="get", reads_only=True):
    """Asks for one task's record. A name is looked for `near` first."""

    id: str
    near: Near | None = None


class GetMany(Request[list[Task]], op="get_many", reads_only=True):
    """Asks for the records of several tasks, each of which must exist."""

    ids: list[str]


class Caller(NamedTuple):
    """Says where a request comes from."""

    task: Task | None
    is_in_agent: bool


class GetCaller(Request[Caller], op="caller", reads_only=True):
    """Asks which task the client runs in, if any."""


@dataclass
class TaskDetails:
    """Holds what a task was given beyond its record. Of its own variables there are only the names."""

    slot: int | None
    time_limit: float | None
    memory: int | None
    max_output: int
    grace: float
    stop_signal: int
    restart: str | None
    max_restarts: int | None
    restarts: int
    variables: list[str]
    has_terminal: bool
    ready: str | None = None
    ready_cmd: str | None = None
    stop_main: bool = False
    check: str | None = None
    max_checks: int = DEFAULT_CHECKS
    max_steps: int | None = None
    max_cost: float | None = None
    # An agent and its sub-agents have used this much of its budget.
    steps_used: int = 0
    cost_used: float = 0.0
    sbatch: list[str] | None = None  # Only a Slurm job has these.
    chatter: str | None = None  # This is from an agent's definition.
    # Each of these words a way in which the task cannot be given what its caller had.
    shortfalls: list[str] = field(default_factory=list)
    # These are what its host had to say as it took the task in.
    notices: list[str] = field(default_factory=list)


class GetDetails(Request[TaskDetails], op="details", reads_only=True):
    """Asks for a task's slot, limits and restart policy."""

    id: str


@dataclass
class TaskPage:
    """Holds the live tasks that a query has found, and the ended ones, latest first."""

    ended_texts: list[str]  # Each is a record as JSON, which the supervisor has stored in that form.
    live: list[Task]
    total: int
    # This has a line for a fault in the settings, and for each of the supervisor's warnings.
    warning: str | None
    folded: int = 0  # This counts the queued tasks that `queued_limit` left out.
    counts: dict[str, int] = field(default_factory=dict)  # These are by status, without checks and setups.
    # These ended tasks come whatever the limit: agents that need something, and failed steps that still matter.
    beyond_limit: list[Task] = field(default_factory=list)

    @property
    def ended(self) -> list[Task]:
        return codec.decode(list[Task], json.loads(f"[{','.join(self.ended_texts)}]"))


class ListTasks(Request[TaskPage], op="tasks", reads_only=True):
    """Asks for the matching tasks.

    With `queued_limit`, only so many queued tasks come, after the running ones and in the order of starting.
    With `folds`, the checks, setups, merges and pushes for which their task's row speaks are left out.
    `with_needs` adds the ended agents that need something.
    """

    status: list[str] | None = None
    type: str | None = None
    under: str | None = None
    search: str | None = None
    group: str | None = None
    is_live: bool = False  # The total and the counts are of the live tasks alone.
    live_limit: int | None = None
    ended_limit: int | None = None
    host: str | None = None
    queued_limit: int | None = None
    with_total: bool = False
    with_counts: bool = False
    folds: bool = False
    with_needs: bool = False


class TaskIds(NamedTuple):
    """Holds the ids of a listing, and its warning."""

    ids: list[str]
    warning: str | None


class ListIds(Request[TaskIds], op="ids", reads_only=True):
    """Asks for the ids alone of the tasks that the query's filters and its two limits give."""

    query: ListTasks


class ListWords(Request[list[str]], op="words", reads_only=True):
    """Asks for the ids and names that Tab is to offer, of tasks whose id or name may begin with the prefix."""

    prefix: str
    with_ended: bool


class SelectAll(Request[list[str]], op="others", reads_only=True):
    """Asks for the ids of the live tasks that `--all` or `--group` means, as far as the caller may change them."""

    group: str | None = None
    with_leftovers: bool = False  # Ended tasks that still have processes count too.
    is_local: bool | None = None


class Select(Request[list[str]], op="select", reads_only=True):
    """Asks for the ids of the tasks of a group and a status, oldest first, without the caller's own lineage."""

    group: str | None
    status: list[str] | None
    # A removal takes replaced tasks too. A restart leaves out what it should not do again, and says so.
    purpose: Literal["remove", "restart"] | None = None


@dataclass
class ProcessInfo:
    """Describes one process of a task."""

    pid: int
    parent: int
    command: str
    cpu_seconds: float
    memory: int
    age: float


class ListProcesses(TaskRequest[list[ProcessInfo]], op="processes", reads_only=True):
    """Asks for the processes of one task, with their whole commands."""

    sending = Sending.GLANCE


class ListAllProcesses(Request[dict[str, list[ProcessInfo]]], op="all_processes", reads_only=True):
    """Asks for the processes of each task on this machine, with their names alone, which cost less."""


class MarkSeen(Request[None], op="seen", reads_only=True):
    """Notes that a person has looked at these tasks."""

    ids: list[str]


class NoteRead(Request[None], op="tool.read", reads_only=True):
    """Notes that an agent has read how its child ended, so that it is not told again."""

    id: str
