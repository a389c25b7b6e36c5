"""Lays the task table out as text, with children under their parent."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator

from sup.protocol.task import Reason, Status, Task
from sup.protocol.text import cell_width, fit, fit_ends, one_line
from sup.protocol.units import format_duration
from sup.protocol.why import Cause, brief_of
from sup.supervisor.display.wording import (
    command_line,
    duration_of,
    host_words,
    seconds_of,
    state_of,
    state_word,
)

_COLOURS = {
    "running": "36",
    "busy": "36",
    "idle": "34",
    "needs input": "1;33",
    "paused": "33",
    "queued": "2",
    "completed": "32",
    "failed": "31",
    "killed": "35",
}
_DIM = "2"  # An ended check or setup has this, since the row of its task says whether it mattered.
_EXPLAINED_BY_CODE = (Reason.EXIT, Reason.SIGNAL, Reason.REQUESTED)
_WIDEST_NAME = 14
_NARROWEST_LAST_COLUMN = 8
_UNLIMITED = sys.maxsize


def _exit_cell(task: Task) -> str:
    if task.reason and task.reason not in _EXPLAINED_BY_CODE:
        return task.reason
    return task.signal or ("" if task.exit_code is None else str(task.exit_code))


def _what_cell(task: Task, room: int) -> str:
    what = task.description or command_line(task)
    is_queued = task.status == Status.QUEUED
    if task.agent:
        doing = task.detail if task.live and not is_queued else None
        what = f"{task.agent}: {doing or task.description or ''}".removesuffix(": ")
    notes = f"[{task.leftovers} left over] " if task.leftovers else ""
    if task.replaced_by:
        notes += "[replaced] "
    if task.cause in (Cause.MERGED, Cause.PUSHED) and not task.live:
        notes += f"[{one_line(task.detail or '')}] "
    if task.attempt > 1 and not is_queued:
        notes += f"[attempt {task.attempt}] "
    if is_queued and task.detail and not notes:
        notes = _reason_note(task, what, room)
    # No cell shows the middle of a long text, so that need not be made safe or measured.
    what = one_line(what if len(what) <= 4 * room else what[: 2 * room] + what[-2 * room :])
    left = room - cell_width(notes)
    if task.description or task.agent or left < _NARROWEST_LAST_COLUMN:
        return fit(notes + what, room)
    return notes + fit_ends(what, left)


def _reason_note(task: Task, what: str, room: int) -> str:
    """Words why a task is queued, to stand before its command.

    Where both do not fit, the command has the first claim to half the room, and the reason loses `waiting`,
    which the status implies. So does a wait for a slot, which is then left out.
    """
    left, reason = room - len("[] "), one_line(task.detail or "")
    if cell_width(reason) + cell_width(what[:room]) > left:
        if task.cause == Cause.SLOT:
            return ""
        left -= min(cell_width(what[:room]), room // 2)
        reason = one_line(brief_of(task.why, task.host if task.is_far else None)) if task.why else reason
    return f"[{fit(reason, left)}] " if left >= _NARROWEST_LAST_COLUMN else ""


def table_lines(
    tasks: list[Task], width: int | None, colour: bool, extra: dict[str, dict[str, str]] | None = None
) -> list[str]:
    """Lays out a heading and a line for each task. Without a width, nothing is cut.

    `extra` holds further columns, by heading and then task id.
    """
    width, widest_name = (_UNLIMITED, _UNLIMITED) if width is None else (width, _WIDEST_NAME)
    ordered = list(nested(tasks))
    now = time.time()
    columns = {
        "ID": ["  " * min(depth, 8) + task.id for depth, task in ordered],
        "NAME": [fit(task.name or "", widest_name) for _, task in ordered],
        "GROUP": [fit(task.group or "", widest_name) for _, task in ordered],
        "HOST": [host_words(task) for _, task in ordered],
        "STATUS": [state_word(task) for _, task in ordered],
        "EXIT": [_exit_cell(task) for _, task in ordered],
        "AGE": [format_duration(now - seconds_of(task.created_at)) for _, task in ordered],
        "TIME": [duration_of(task) for _, task in ordered],
        **{
            heading: [cells.get(task.id, "") for _, task in ordered]
            for heading, cells in (extra or {}).items()
        },
    }
    widths = {heading: max(map(cell_width, [heading, *cells])) for heading, cells in columns.items()}
    for optional in ("NAME", "GROUP", "HOST"):
        if not any(columns[optional]):
            del widths[optional]
    for expendable in ("GROUP", "AGE", "NAME", "TIME"):
        if sum(widths.values()) + 2 * len(widths) + _NARROWEST_LAST_COLUMN > width:
            widths.pop(expendable, None)
    room = max(width - sum(widths.values()) - 2 * len(widths), _NARROWEST_LAST_COLUMN)

    def line(cells: dict[str, str], last: str, style: str | None) -> str:
        padded = {
            heading: cells[heading] + " " * (size - cell_width(cells[heading]))
            for heading, size in widths.items()
        }
        if colour and style:
            padded["STATUS"] = f"\x1b[{style}m{padded['STATUS']}\x1b[0m"
        return "  ".join([*padded.values(), last]).rstrip()

    heading = line({heading: heading for heading in widths}, "COMMAND", None)
    return [f"\x1b[1m{heading}\x1b[0m" if colour else heading] + [
        line(
            {heading: cells[index] for heading, cells in columns.items()},
            _what_cell(task, room),
            _DIM if task.is_auxiliary and not task.live else _COLOURS[state_of(task)],
        )
        for index, (_, task) in enumerate(ordered)
    ]


def nested(tasks: list[Task]) -> Iterator[tuple[int, Task]]:
    """Yields each task with its depth, children under their parent. A family stands where its first member did."""
    by_id = {task.id: task for task in tasks}
    children = defaultdict(list)
    roots: dict[str, Task] = {}
    for task in tasks:
        children[task.parent].append(task)
        while task.parent in by_id:
            task = by_id[task.parent]
        roots.setdefault(task.id, task)
    stack = [(0, task) for task in reversed(roots.values())]
    while stack:
        depth, task = stack.pop()
        yield depth, task
        stack += [(depth + 1, child) for child in reversed(children[task.id])]
