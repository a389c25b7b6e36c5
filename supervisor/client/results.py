"""Declares what the client's operations return, where that is more than the supervisor's reply."""

from typing import NamedTuple, TypedDict

from sup.protocol.errors import SupError
from sup.protocol.replies import KilledTask
from sup.protocol.task import Task


class Listing(NamedTuple):
    """Holds the tasks that a query found."""

    tasks: list[Task]
    more: int  # This counts the matches that the limit left out.
    # This has a line for a fault in the settings, and for each of the supervisor's warnings.
    warning: str | None
    folded: int  # This counts the queued tasks that were left out, which are not among the `more`.
    counts: dict[str, int]  # These are of all matches by status, without checks and setups, if asked for.


class KillResult(NamedTuple):
    """Lists the tasks that a kill reached, and all that it could not do."""

    stopped: list[KilledTask]
    errors: list[SupError]


class RestartResult(NamedTuple):
    """Lists the tasks that were restarted, the queued ones that were left alone, and all that could not be done."""

    restarted: list[Task]
    left_alone: list[Task]
    errors: list[SupError]


class Removal(NamedTuple):
    """Says what `sup rm` or `sup clean` deleted and what it kept."""

    removed: list[str]
    errors: list[SupError]
    kept: dict[str, int]  # This counts the tasks that were kept, by the reason.
    worktrees: dict[str, str | None]  # Each path has the reason why it was kept, or None if it was removed.


class PresetStatus(TypedDict):
    """Describes an agent that can be named, as `sup presets --json` prints it."""

    name: str
    command: list[str]
    install: str | None
    source: str
    default: bool
    installed: bool


def count_tasks(tasks: list[Task]) -> int:
    """Leaves out checks and setups, as every count of tasks does."""
    return sum(not task.is_auxiliary for task in tasks)
