"""Draws the lines of a group's tab: its heading, its rows, and its merged log."""

from collections.abc import Callable
from functools import partial

from textual.strip import Strip

from sup.protocol.labels import values_label
from sup.protocol.task import Status, Task, task_number
from sup.protocol.text import cell_width, fit, one_line
from sup.supervisor.client.log.merged import Line
from sup.supervisor.display import wording
from sup.supervisor.ui.drawing.document import Block, Drawn
from sup.supervisor.ui.drawing.printout import Printout
from sup.supervisor.ui.drawing.theme import (
    ACCENT,
    BAD,
    BLANK,
    BOLD,
    BUSY,
    CHOSEN,
    DIM,
    GOOD,
    PLAIN,
    WARN,
    Part,
    clickable,
    line,
    mark_of,
    spread,
)
from sup.supervisor.ui.view.members import Members

_WIDEST_PREFIX = 24
_PREFIX_COLOURS = (BUSY, WARN, GOOD, ACCENT)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_width(text))


def _label_of(task: Task, members: Members, width: int) -> str:
    """Gives the name and the values of a task that has both, if they fit."""
    both = f"{one_line(task.name or '')} {values_label(task.values)}".strip() if task.name else ""
    if both and cell_width(both) <= width:
        return both
    return (not task.name and members.labels.of(task, width)) or wording.fitted_title(task, width)


def heading(members: Members, is_paused: bool, width: int) -> Strip:
    counts = "reading…" if members.earlier is None else wording.count_words(members.counts) or "no tasks"
    left = [("group ", DIM), (members.group, BOLD), (" paused" * is_paused, WARN)]
    return spread(left, [(f" {counts}", BAD if members.counts[Status.FAILED] else DIM)], width)


def rows(members: Members, tasks: list[Task], last_line: Callable[[Task], str], width: int) -> list[Strip]:
    """Draws a line of headings and a row for each task. A click chooses a row, and one on the chosen row opens it."""
    columns = {
        "ID": [str(task_number(task.id)) for task in tasks],
        "STATUS": [fit(wording.standing_of(task), width // 4) for task in tasks],
        **({"GPU": list(map(wording.gpu_words, tasks))} if members.has_gpus else {}),
        "TASK": [_label_of(task, members, width * 2 // 7) for task in tasks],
    }
    widths = {title: max(map(cell_width, [title, *cells])) + 2 for title, cells in columns.items()}
    titles = "".join(_padded(title, size) for title, size in widths.items())
    lines = [line((f"  {titles}LAST LINE", DIM + BOLD))]
    for index, task in enumerate(tasks):
        glyph, colour = mark_of(task)
        styles = {"ID": DIM, "STATUS": colour}
        parts: list[Part] = [(f"{glyph} ", colour)]
        parts += [
            (_padded(columns[title][index], size), styles.get(title, PLAIN)) for title, size in widths.items()
        ]
        is_chosen = task is members.chosen
        link = CHOSEN + clickable("enter in a group") if is_chosen else clickable("choose member", task.id)
        lines.append(spread([*parts, (last_line(task), DIM)], [], width).apply_style(link))
    return lines


def merged_log(lines: list[Line], members: Members, width: int) -> list[Block]:
    """Puts each line behind the label of its task. A click on the label chooses that task."""
    room, tasks = max(min(width // 4, _WIDEST_PREFIX), 1), {each.task.id: each.task for each in lines}
    labels = {
        id: fit(one_line(task.name), room) if task.name else members.labels.of(task, room) or id
        for id, task in tasks.items()
    }
    widest = max(map(cell_width, labels.values()), default=0)
    return [Drawn(partial(_merged_line, each, _padded(labels[each.task.id], widest))) for each in lines]


def _merged_line(printed: Line, label: str, width: int) -> list[Strip]:
    colour = _PREFIX_COLOURS[(task_number(printed.task.id) or 0) % len(_PREFIX_COLOURS)]
    prefix, printout = line((f"{label} │ ", colour + clickable("choose member", printed.task.id))), Printout()
    printout.write(printed.data + b"\n", 0)
    strips = [strip for block in printout.blocks for strip in block.lines(max(width - prefix.cell_length, 2))]
    return [prefix + strip for strip in strips or [BLANK]]
