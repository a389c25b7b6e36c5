"""The task record, as `sup show --json` prints it and the Python API returns it."""

import re
import signal
import time
from types import SimpleNamespace
from typing import Any

from sup.protocol.lifecycle import LIVE, Status

_ID = re.compile(r"(?:task_)?([0-9]+)", re.IGNORECASE)


class Task(SimpleNamespace):
    # Not a dataclass: importing dataclasses costs every command a tenth of its start-up.
    id: str
    type: str
    status: str
    reason: str | None
    detail: str | None
    exit_code: int | None
    signal: str | None
    name: str | None
    description: str | None
    command: list[str]
    cwd: str
    parent: str | None
    group: str | None
    priority: int
    after: list[str]
    worktree: str | None
    worktree_path: str | None
    pid: int | None
    worker_pid: int | None
    leftovers: int
    created_at: str
    started_at: str | None
    ended_at: str | None
    attempt: int
    dropped_bytes: int
    peak_memory: int | None
    cpu_seconds: float | None
    agent: str | None
    activity: str | None
    session_id: str | None
    permissions: str | None
    request: str | None
    seen: bool

    def __init__(self, **fields: Any) -> None:
        super().__init__(**_BLANK | fields)

    @property
    def live(self) -> bool:
        return self.status in LIVE

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


_BLANK = dict.fromkeys(Task.__annotations__)


def task_id(number: int) -> str:
    return f"task_{number}"


def task_number(reference: str) -> int | None:
    """The number in `task_7` or `7`; None for a name or `last`."""
    match = _ID.fullmatch(reference)
    # Eighteen digits fit SQLite's integers, and no real id is longer.
    return int(match[1].lstrip("0")[:18] or 0) if match else None


def exit_status(task: Task) -> int:
    """The exit code of a command that speaks for an ended task."""
    if task.status == Status.COMPLETED:
        return 0
    if task.exit_code:
        return task.exit_code
    if task.signal:
        name, _, offset = task.signal.partition("+")
        return 128 + signal.Signals[name] + int(offset or 0)
    return 1


def timestamp(seconds: float | None = None) -> str:
    """ISO 8601 in UTC. The width is fixed, so that text order is time order."""
    seconds = time.time() if seconds is None else seconds
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)) + f".{int(seconds % 1 * 1e6):06d}Z"
