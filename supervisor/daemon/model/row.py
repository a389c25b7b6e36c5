"""A row of the table: the public record, and what only the supervisor knows."""

from sup.protocol.jsonvalues import Json
from sup.protocol.spec import Spec
from sup.protocol.task import Task, task_number

DEFAULT_GROUP = "default"


class Row:
    """Stored as JSON under these field names. A field added later needs a default."""

    # Not a dataclass: that module would cost the supervisor a megabyte.
    def __init__(self, number: int, task: Task, spec: Spec, **fields: object) -> None:
        self.number, self.task, self.spec = number, task, spec
        self.token = ""
        self.environment = ""  # the key of the stored environment
        self.depth = 1
        # The wish to stop it, apart from whether it has stopped: who asked, and with what grace.
        self.stop: Json | None = None
        # Requests that its worker has not answered yet.
        self.requests: list[Json] = []
        # From the launch until its last process is gone: the boot and pid namespace that it runs in.
        self.realm: str | None = None
        self.worker: list[float] | None = None
        self.main: list[float] | None = None
        self.survivors: list[str] = []
        self.config: str | None = None  # the settings file of whoever started it
        self.started_by = "the user"
        # Of an agent: what its worker last reported beyond the record, and how much of that has been acted on.
        self.agent: Json = {}
        self.happenings_heard = 0
        self.interrupts = 0
        self.is_resumed = False
        # Its parent, an agent, is waiting for it in the middle of a turn.
        self.is_foreground = False
        # While queued: the tasks that have yet to complete, and the boot in which it was queued or released.
        self.awaits: list[int] = []
        self.queued_in: str | None = None
        self.max_running = 0
        # While running: its slot in the group, and the task that it has borrowed that from.
        self.slot: int | None = None
        self.lender: int | None = None
        self.restart: str | None = None
        self.max_restarts: int | None = None
        self.restarts = 0
        self.back_off = 0.0
        self.restart_at: float | None = None  # set from the end of one attempt to the start of the next
        vars(self).update(fields)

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
