"""Finds the attempts in a task's log, to which each of them appends."""

from typing import Final, Literal, NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task
from sup.protocol.taskfiles import NEVER_RAN, History

ALL: Final = "all"
# None stands for the latest attempt of a command that has begun, and for all attempts of an agent.
AttemptChoice = int | Literal["all"] | None
# If none of so many attempts is known to have begun, their files are lost.
_FURTHEST_LOOK_BACK = 100


class Beginning(NamedTuple):
    """Says at which position an attempt's output starts."""

    attempt: int
    position: int


_FIRST = Beginning(1, 0)


def parse_attempt(given: int | str | None) -> AttemptChoice:
    if given is None or isinstance(given, int):
        return given
    if given == ALL:
        return ALL
    try:
        return int(given)
    except (ValueError, TypeError):
        raise SupError(Code.INVALID, f"{given!r:.80} is not an attempt; give its number, or all") from None


def present_attempt(task: Task) -> int:
    """Gives the number of the attempt that runs, that is queued, or with which the task has ended."""
    return task.attempt + task.awaits_restart


def beginning_of(history: History, attempt: int) -> Beginning | None:
    start = history.log_start(attempt)
    return None if start is None or start == NEVER_RAN else Beginning(attempt, start)


def latest_beginning(history: History, task: Task) -> Beginning:
    if task.attempt == 1:
        return _FIRST
    found = (beginning_of(history, attempt) for attempt in range(task.attempt, 1, -1)[:_FURTHEST_LOOK_BACK])
    return next(filter(None, found), _FIRST)


def next_beginning(history: History, task: Task, after: int) -> Beginning | None:
    """Finds the first later attempt that has begun. The files of a live task may be ahead of its record."""
    last = max(task.attempt, after + 1) if task.live else task.attempt
    found = (beginning_of(history, attempt) for attempt in range(after + 1, last + 1))
    return next(filter(None, found), None)


def start_from(history: History, task: Task, attempt: int) -> int | None:
    """Gives the position at which output starts from this attempt on, or None if it is yet to start."""
    while (start := history.log_start(attempt)) == NEVER_RAN:
        attempt += 1
    if start is None and attempt < task.attempt + bool(task.started_at):
        raise unknown_start(task, attempt)
    return start


def unknown_start(task: Task, attempt: int) -> SupError:
    cause = f"it is no longer known where attempt {attempt} of {task.id} starts"
    return SupError(Code.NOT_FOUND, f"{cause}; ask for all attempts")


def choice_words(task: Task, shown: int, way_to_all: str | None = None) -> str | None:
    """Says which attempt a reader has been given, unless the task has no other."""
    present = present_attempt(task)
    if present == 1:
        return None
    words = f"this is attempt {shown} of {task.id}"
    if shown < present and task.started_at:
        words += f" and all that followed, since it is not known where attempt {present} starts"
    elif shown < present:
        words += f", since attempt {present} has not begun"
    way = way_to_all or f"`sup output {task.id} --attempt all`"
    return f"{words}; {way} gives the earlier attempts too" if shown > 1 else words
