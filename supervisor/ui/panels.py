"""Draws the small parts of a tab, each with a function from facts to lines."""

from collections.abc import Iterable

from textual.strip import Strip

from sup.protocol.agent.state import PlanEntry, QueuedPrompt
from sup.protocol.lifecycle import Role, Status
from sup.protocol.messages.groups import GroupStatus
from sup.protocol.task import Task
from sup.protocol.text import counted
from sup.protocol.why import Cause
from sup.supervisor.display import wording
from sup.supervisor.display.wording import duration_of
from sup.supervisor.ui.marks import MARKS, mark_of
from sup.supervisor.ui.progress import progress_words
from sup.supervisor.ui.state import NEW
from sup.supervisor.ui.theme import (
    ACCENT,
    BAD,
    BLANK,
    BOLD,
    BUSY,
    DIM,
    FAINT,
    GOOD,
    PLAIN,
    RAISED,
    WARN,
    Part,
    clickable,
    clipped,
    line,
    spread,
    wrapped,
)

_SHOWN_PROMPTS = 3
_NOTICE_LINES = 5


def tab_bar(tabs: list[Task | None], active: str, frame: int, width: int) -> Strip:
    ids = [task.id if task else NEW for task in tabs]
    # The arrows, +, ×, numbers and marks take their cells first.
    room = min(max((width - 9) // max(len(tabs), 1) - 6, 4), 22)

    def label(index: int) -> Strip:
        task, is_active = tabs[index], ids[index] == active
        parts = [(f" {index + 1} " if index < 9 else " ", DIM)]
        parts += [mark_of(task, frame), (" ", PLAIN)] if task else []
        parts.append(
            (clipped(wording.title_of(task) if task else NEW, room) + " ", BOLD if is_active else DIM)
        )
        strip = line(*parts).apply_style(clickable("open tab", ids[index]))
        return (strip + line(("× ", DIM + clickable("ctrl+x")))).apply_style(RAISED) if is_active else strip

    first = ids.index(active) if active in ids else 0
    labels, last = [label(first)] if tabs else [], first + 1
    left = width - 7 - sum(strip.cell_length for strip in labels)
    while first > 0 and (left := left - (strip := label(first - 1)).cell_length) >= 0:
        labels, first = [strip, *labels], first - 1
    while last < len(tabs) and (left := left - (strip := label(last)).cell_length) >= 0:
        labels, last = [*labels, strip], last + 1
    before = line((" ‹" if first else "", DIM + clickable("ctrl+pageup")))
    after = line(("› " if last < len(tabs) else "", DIM + clickable("ctrl+pagedown")))
    return Strip.join([before, *labels, after, line((" + ", DIM + clickable("open tab", NEW)))])


def heading(
    task: Task, group: GroupStatus | None, changes: list[Part], is_scrolled: bool, width: int
) -> Strip:
    facts = [wording.standing_of(task)]
    if not task.live and task.started_at:
        facts.append(duration_of(task))
    if task.group:
        facts.append(f"group {task.group}" + (f" {progress_words(group)}" if group else ""))
    if task.host:
        facts.append(f"on {wording.host_words(task)}")
    if task.status == Status.QUEUED and task.priority:
        facts.append(f"priority {task.priority}")
    right = [*changes, (" " + " · ".join(facts), mark_of(task)[1])]
    if is_scrolled:
        right.append(("  ↓ end", WARN + clickable("ctrl+end")))
    label = task.name or (not task.is_auxiliary and task.worktree)
    left = [(f"{task.id} ", DIM), (f"{label} " if label else "", BOLD)]
    left += [(f"‹ {task.parent} ", ACCENT + clickable("open tab", task.parent))] if task.parent else []
    return spread([*left, (wording.purpose_of(task), DIM if label else PLAIN)], right, width)


def todo_line(plan: list[PlanEntry], width: int) -> list[Strip]:
    """Draws the step under way, for a tab that has no room for the list. A click unfolds that."""
    left = [entry for entry in plan if entry["status"] != "completed"]
    if not left:
        return []
    current = next((entry for entry in left if entry["status"] == "in_progress"), left[0])
    parts = [
        ("Todo ", DIM + BOLD),
        (f"{len(plan) - len(left)}/{len(plan)} ", DIM),
        (current["content"], PLAIN),
    ]
    return [spread(parts, [], width)]


def elsewhere(tasks: Iterable[Task], active: str) -> Strip:
    """Counts what a hidden sidebar would show."""
    others = [task for task in tasks if task.id != active and not task.is_auxiliary]
    counts = (
        ("running", sum(wording.state_of(task) in ("running", "busy") for task in others)),
        ("needs input", sum(bool(task.request) for task in others)),
        ("done, not yet seen", sum(wording.is_news(task) and not task.parent for task in others)),
    )
    parts = [(f" {MARKS[mark][0]} {count}", MARKS[mark][1]) for mark, count in counts if count]
    return line(*parts, (" ^s tasks ", DIM)).apply_style(clickable("ctrl+s"))


def todo_list(plan: list[PlanEntry], width: int, room: int) -> list[Strip]:
    if not plan:
        return []
    done = sum(entry["status"] == "completed" for entry in plan)
    current = next((index for index, entry in enumerate(plan) if entry["status"] != "completed"), len(plan))
    first = max(min(current - 1, len(plan) - room), 0)
    looks = {"completed": ("✓ ", GOOD, DIM), "in_progress": ("▶ ", BUSY, BOLD)}
    lines = [line(("Todo ", DIM + BOLD), (f"{done}/{len(plan)}", DIM))]
    for entry in plan[first : first + room]:
        glyph, colour, style = looks.get(entry["status"], ("○ ", DIM, PLAIN))
        lines.append(spread([(glyph, colour), (entry["content"], style)], [], width))
    return [*lines, BLANK]


def notice(task: Task, queue: list[QueuedPrompt], width: int) -> list[Strip]:
    """Draws why the task ended or what it waits for, and the prompts that wait for it."""
    lines = []
    if task.status == Status.FAILED:
        lines = wrapped(task.detail or task.status, BAD, width, ("✗ ", BAD))
    elif task.detail and task.status != Status.COMPLETED and not (task.request or wording.has_fault(task)):
        is_holding = task.cause == Cause.HOLDING
        said = (
            f"holding {counted(len(queue), 'prompt')} until you send one, or /resume"
            if is_holding
            else task.detail
        )
        lines = wrapped(said, DIM, width, ("· ", DIM))
    waiting = [
        spread([("queued ", ACCENT), (prompt.text, DIM)], [], width) for prompt in queue[:_SHOWN_PROMPTS]
    ]
    if (more := len(queue) - _SHOWN_PROMPTS) > 0:
        waiting.append(line((f"and {more} more", DIM)))
    return lines[:_NOTICE_LINES] + waiting


def auxiliary(task: Task, last_lines: list[str], width: int) -> list[Strip]:
    """Draws the check or the setup that holds a tab's task up, with the end of its output. A click opens it."""
    glyph, colour = mark_of(task)
    lines = [
        spread([(f"{glyph} ", colour), (wording.purpose_of(task), PLAIN)], [(f" {task.id}", ACCENT)], width)
    ]
    lines += [spread([("  │ ", FAINT), (text, DIM)], [], width) for text in last_lines]
    return [strip.apply_style(clickable("open tab", task.id)) for strip in lines]


def placeholder(task: Task | None, has_queue: bool) -> str:
    if task is None:
        return "A prompt for a new agent, or / for commands"
    if task.status == Status.QUEUED and task.job_id:
        return "Slurm decides when it starts; / for commands"
    if task.status in (Status.QUEUED, Status.PAUSED):
        return "/resume lets it run now; / for commands"
    if task.role == Role.MERGE:
        return "/stop ends the merge, and loses nothing" if task.live else "/ for commands"
    if not task.agent:
        return (
            "A line for its stdin, or / for commands" if task.live else "/rerun runs it again; / for commands"
        )
    if not task.live:
        return "A prompt resumes it; / for commands"
    if task.request:
        return "Queue a prompt, or refuse with a reason: /deny TEXT"
    if has_queue:
        return "Queue a prompt; ↑ takes the last back, and esc all"
    return (
        "Queue a prompt; esc interrupts"
        if wording.is_working(task)
        else "A prompt; @ for files, / for commands"
    )
