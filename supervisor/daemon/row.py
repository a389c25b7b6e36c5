"""A row of the table: the public record, and what only the supervisor knows."""

from dataclasses import dataclass, field

from sup.protocol.shapes import Json
from sup.protocol.spec import Spec
from sup.protocol.task import Task, task_number

DEFAULT_GROUP = "default"


@dataclass(eq=False)
class Row:
    """Stored as JSON under these field names. A field added later needs a default."""

    number: int
    task: Task
    spec: Spec
    token: str = ""
    environment: str = ""  # the key of the stored environment
    depth: int = 1
    # The wish to stop it, apart from whether it has stopped: who asked, and with what grace.
    stop: Json | None = None
    # Requests that its worker has not answered yet.
    requests: list[Json] = field(default_factory=list)
    # From the launch until its last process is gone: the boot and pid namespace that it runs in.
    realm: str | None = None
    worker: list[float] | None = None
    main: list[float] | None = None
    survivors: list[str] = field(default_factory=list)
    config: str | None = None  # the settings file of whoever started it
    started_by: str = "the user"
    # Of an agent: what its worker last reported beyond the record, and how much of that has been acted on.
    agent: Json = field(default_factory=dict)
    happenings_heard: int = 0
    interrupts: int = 0
    is_resumed: bool = False
    # Its parent, an agent, is waiting for it in the middle of a turn.
    is_foreground: bool = False
    # While queued: the tasks that have yet to complete, and the boot in which it was queued or released.
    awaits: list[int] = field(default_factory=list)
    queued_in: str | None = None
    max_running: int = 0
    # While running: its slot in the group, and the task that it has borrowed that from.
    slot: int | None = None
    lender: int | None = None
    restart: str | None = None
    max_restarts: int | None = None
    restarts: int = 0
    back_off: float = 0.0
    restart_at: float | None = None  # set from the end of one attempt to the start of the next

    @property
    def group(self) -> str:
        return self.task.group or DEFAULT_GROUP

    @property
    def is_attended(self) -> bool:
        return self.realm is not None

    @property
    def is_active(self) -> bool:
        """Live, or ended with leftovers."""
        return self.task.live or self.is_attended

    @property
    def parent_number(self) -> int | None:
        return task_number(self.task.parent) if self.task.parent else None


def number_in_token(token: str) -> int | None:
    return task_number(token.partition("-")[0])
