"""Lays the task table out as text, with children under their parent."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator

from sup.protocol.labels import Labels, is_own_command
from sup.protocol.task import AgentNeed, Reason, Status, Task
from sup.protocol.text import cell_width, fit, fit_ends, one_line, shortened
from sup.protocol.units import format_duration
from sup.protocol.why import Cause, brief_of
from sup.supervisor.display.needs import money_words, need_among, need_words
from sup.supervisor.display.wording import (
    command_line,
    duration_of,
    gpu_words,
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
_NEED_COLOURS = {AgentNeed.ANSWER: "1;33", AgentNeed.ATTENTION: "1;31", AgentNeed.REVIEW: "1", None: "2"}
_DIM = "2"  # An ended check or setup has this, since the row of its task says whether it mattered.
_EXPLAINED_BY_CODE = (Reason.EXIT, Reason.SIGNAL, Reason.REQUESTED)
_WIDEST_NAME = 14
_NARROWEST_LAST_COLUMN = 8
# Beside agents the last column has a claim to this, since it says what they ask or lack.
_ROOM_FOR_DETAIL = 28
_ROOM_FOR_TWO_TEXTS = 70
_LONGEST_DETAIL = 2000
_WIDEST_LABEL = 60
_UNLIMITED = sys.maxsize


def _exit_cell(task: Task) -> str:
    if task.reason and task.reason not in _EXPLAINED_BY_CODE:
        return task.reason
    return task.signal or ("" if task.exit_code is None else str(task.exit_code))


def _trouble_of(task: Task) -> str | None:
    """Gives an agent's detail, unless its status or what it needs says as much."""
    is_plain = not task.live and (task.status == Status.KILLED or task.cause in (Cause.MERGED, Cause.PUSHED))
    return task.detail if task.agent and not is_plain else None


def _what_cell(task: Task, room: int, with_detail: bool, labels: Labels) -> str:
    what, doing = task.description or command_line(task), None
    is_queued = task.status == Status.QUEUED
    if task.agent:
        doing = _trouble_of(task) if with_detail and not is_queued else None
        what = f"{task.agent}: {doing or task.description or ''}".removesuffix(": ")
        if cell_width(what[: room + 1]) > room and (doing or room < _ROOM_FOR_DETAIL):
            what = doing or task.description or what
    notes = f"[{task.leftovers} left over] " if task.leftovers else ""
    if task.replaced_by:
        notes += "[replaced] "
    if (
        task.cause in (Cause.MERGED, Cause.PUSHED)
        and not task.live
        and not (task.agent and room < _ROOM_FOR_DETAIL)
    ):
        notes += f"[{one_line(task.detail or '')}] "
    if task.attempt > 1 and not is_queued:
        notes += f"[attempt {task.attempt}] "
    is_waiting = is_queued or task.cause == Cause.SLURM_SILENT
    if is_waiting and task.detail and with_detail and (task.agent or not (is_queued and notes)):
        notes += _reason_note(task, what, room - cell_width(notes))
    # No cell shows the middle of a long text, so that need not be made safe or measured.
    what = one_line(what if len(what) <= 4 * room else what[: 2 * room] + what[-2 * room :])
    left = room - cell_width(notes)
    if task.values and not (task.name or (task.agent and task.worktree) or is_own_command(task)):
        label = _label_note(task, what, left, labels, may_cut=not (doing or labels.is_alone(task)))
        notes, left = notes + label, left - cell_width(label)
        if label and left < min(_NARROWEST_LAST_COLUMN, cell_width(what)):
            return notes.rstrip()
    if task.description or task.agent or left < _NARROWEST_LAST_COLUMN:
        return fit(notes + what, room)
    return notes + fit_ends(what, left)


def _label_note(task: Task, what: str, room: int, labels: Labels, may_cut: bool) -> str:
    """Words a task's values, to stand before its command.

    They take room from the command only if `may_cut`, and if it would not show them all by itself.
    """
    room -= len("[] ")
    spare = room - cell_width(what)
    if may_cut and not (spare >= -len("[] ") and all(value in what for value in task.values.values())):
        width = max(room * 2 // 3, room - 2 * _NARROWEST_LAST_COLUMN) if room > _ROOM_FOR_DETAIL else room
        label = labels.of(task, min(width, _WIDEST_LABEL)) if room >= _NARROWEST_LAST_COLUMN else ""
    elif cell_width(label := labels.of(task, _WIDEST_LABEL)) > spare:
        return ""
    return f"[{label}] " if label else ""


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
    tasks: list[Task],
    width: int | None,
    colour: bool,
    extra: dict[str, dict[str, str]] | None = None,
    with_words: bool = False,
    may_wrap: bool = False,
) -> list[str]:
    """Lays out a heading and a line for each task. Without a width, nothing is cut.

    `extra` holds further columns, by heading and then task id. `with_words` adds the agents' costs and last words.
    With `may_wrap`, a task's text has further lines for the words and for an agent's detail, if they need the room.
    """
    width, widest_name = (_UNLIMITED, _UNLIMITED) if width is None else (width, _WIDEST_NAME)
    ordered = list(nested(tasks))
    now, by_id = time.time(), {task.id: task for task in tasks}
    needs = [need_among(task, by_id) for _, task in ordered]
    labels = Labels(tasks)
    columns = {
        "ID": ["  " * min(depth, 8) + task.id for depth, task in ordered],
        "NAME": [
            fit(one_line(task.name or (task.agent and task.worktree) or ""), widest_name)
            for _, task in ordered
        ],
        "NEEDS": [need_words(task, need) for (_, task), need in zip(ordered, needs, strict=True)],
        "GROUP": [fit(task.group or "", widest_name) for _, task in ordered],
        "HOST": [host_words(task) for _, task in ordered],
        "GPU": [gpu_words(task) for _, task in ordered],
        "STATUS": [state_word(task) for _, task in ordered],
        "EXIT": [_exit_cell(task) for _, task in ordered],
        "AGE": [format_duration(now - seconds_of(task.created_at)) for _, task in ordered],
        "TIME": [duration_of(task) for _, task in ordered],
        "COST": [money_words(**task.cost) if with_words and task.cost else "" for _, task in ordered],
        **{
            heading: [cells.get(task.id, "") for _, task in ordered]
            for heading, cells in (extra or {}).items()
        },
    }
    widths = {heading: max(map(cell_width, [heading, *cells])) for heading, cells in columns.items()}
    for optional in ("NAME", "NEEDS", "GROUP", "HOST", "GPU", "COST"):
        if not any(columns[optional]):
            del widths[optional], columns[optional]

    def make_room(claim: int, *expendables: str) -> int:
        for expendable in expendables:
            if sum(widths.values()) + 2 * len(widths) + claim > width:
                widths.pop(expendable, None)
        return max(width - sum(widths.values()) - 2 * len(widths), _NARROWEST_LAST_COLUMN)

    if "NEEDS" in widths:
        is_exit_needed = any(_exit_cell(task) for task in tasks if not (task.agent or task.role))
        make_room(_ROOM_FOR_DETAIL, "GROUP", "AGE", "TIME", *([] if is_exit_needed else ["EXIT"]))
    room = make_room(_NARROWEST_LAST_COLUMN, "GROUP", "AGE", "NAME", "TIME")
    words = [" ".join((task.last_words or "").split()) if with_words else "" for _, task in ordered]
    details = [one_line(shortened(_trouble_of(task) or "", _LONGEST_DETAIL)) for _, task in ordered]
    last_heading = "COMMAND"
    has_words_column = any(words) and room >= _ROOM_FOR_TWO_TEXTS
    what_room = room // 2 if has_words_column else room
    # Where the detail would be cut, it stands under its row instead.
    wraps = [may_wrap and cell_width(each) > what_room for each in details]
    columns["COMMAND"] = [
        _what_cell(task, what_room, not wraps[at], labels) for at, (_, task) in enumerate(ordered)
    ]
    if has_words_column:
        widths["COMMAND"] = max(map(cell_width, ["COMMAND", *columns["COMMAND"]]))
        last_heading, room = "LAST WORDS", room - widths["COMMAND"] - 2

    def styled(text: str, style: str | None) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if colour and style else text

    def line(cells: dict[str, str], last: str, styles: dict[str, str]) -> str:
        padded = (
            styled(cells[heading] + " " * (size - cell_width(cells[heading])), styles.get(heading))
            for heading, size in widths.items()
        )
        return "  ".join([*padded, last]).rstrip()

    lines = [styled(line({heading: heading for heading in widths}, last_heading, {}), "1")]
    for index, (_, task) in enumerate(ordered):
        styles = {
            "STATUS": _DIM if task.is_auxiliary and not task.live else _COLOURS[state_of(task)],
            "NEEDS": _NEED_COLOURS[needs[index]],
        }
        said = one_line(words[index])
        last = fit(said, room) if has_words_column else columns["COMMAND"][index]
        lines.append(line({heading: cells[index] for heading, cells in columns.items()}, last, styles))
        indent = " " * (widths["ID"] + 2)
        if wraps[index]:
            lines[-1] += "\n" + fit(indent + details[index], width)
        if said and may_wrap and not has_words_column:
            lines[-1] += "\n" + styled(fit(f"{indent}> {said}", width), _DIM)
    return lines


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
