"""Declares the requests that make tasks."""

from dataclasses import dataclass, field

from sup.protocol.hosts import HostSettings
from sup.protocol.jobspec import Batch, CallerInput, JobSpec, Synced
from sup.protocol.messages import Request, TaskRequest
from sup.protocol.task import Task
from sup.protocol.template import BatchLine, TaskPlace, Template


@dataclass
class Submitted:
    """Holds a new task. The warnings are the supervisor's own, and say what the task cannot be given."""

    task: Task
    warnings: list[str]
    input: CallerInput | None = None  # This is how the task takes the input that was offered, if it does.
    # It has replaced these, which count until the client has found no work in their worktrees.
    in_doubt: list[Task] = field(default_factory=list)


class Submit(Request[Submitted], op="submit"):
    """Stores a job, and replies once it runs, is queued or has failed to start."""

    job: JobSpec
    environment: dict[str, str]


@dataclass
class BatchQueued:
    """Names a batch that has been stored, and its group."""

    batch: Batch
    group: str
    since: int  # The ends of its tasks come after the event with this number.
    warnings: list[str]
    in_doubt: list[Task]  # These are as in `Submitted`.


class SubmitBatch(Request[BatchQueued], op="batch"):
    """Stores a job for each line, or none. `places` has one for each line, or none if the template's serves."""

    template: Template
    lines: list[BatchLine]
    places: list[TaskPlace]
    parallel: int | None
    environment: dict[str, str]


class ListBatch(Request[list[Task]], op="batch.tasks", reads_only=True):
    """Asks for the next records of a batch, after the task with this number."""

    batch: Batch
    after: int


class NoteNoWork(Request[None], op="no_work", reads_only=True):
    """Notes that the worktrees of these replaced tasks hold no work."""

    ids: list[str]


class Rerun(TaskRequest[Submitted], op="rerun"):
    """Runs a task again as a new one."""

    input: CallerInput | None = None
    synced: Synced | None = None  # The copy is to run on this new snapshot.
    host_settings: HostSettings | None = None  # A supervisor adds these as it passes the request to a host.


class RunCheck(Request[Task], op="start_check"):
    """Runs the check of this task's worktree, as a child of the merge or push that asks."""

    id: str
    line: str


class NoteDelivered(Request[None], op="delivered"):
    """Notes where the merge or push that asks has taken the work of this task's worktree."""

    id: str
    merged_into: str | None = None
    pushed_to: str | None = None
