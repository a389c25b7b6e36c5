"""Draws the small parts of a tab, and the page of the `new` tab."""

from textual.strip import Strip

from sup.protocol.agent.state import PlanEntry, QueuedPrompt
from sup.protocol.labels import is_own_command, values_label
from sup.protocol.messages.groups import GroupStatus
from sup.protocol.task import DELIVERING, Reason, Status, Task, task_number
from sup.protocol.text import counted
from sup.protocol.why import Cause
from sup.supervisor.client.agents import PresetStatus
from sup.supervisor.display import wording
from sup.supervisor.display.needs import CHECK_WORDS, settled_word
from sup.supervisor.display.wording import duration_of, progress_words
from sup.supervisor.ui.drawing.document import Block
from sup.supervisor.ui.drawing.theme import (
    ACCENT,
    BAD,
    BLANK,
    BOLD,
    BUSY,
    DIM,
    FAINT,
    GOOD,
    PLAIN,
    WARN,
    Part,
    clickable,
    line,
    mark_of,
    spread,
    wrapped,
)
from sup.supervisor.ui.state import WindowState, group_tab

_SHOWN_PROMPTS = 3
_NOTICE_LINES = 5
_VALUE_LINES = 3
_COMMANDS = (
    ("/agent NAME", "start an agent, with options"),
    ("/worktree NAME", "start one on a branch of its own"),
    ("/run CMD", "run a command"),
    ("/tasks", "see the whole table"),
    ("?", "all keys and commands"),
)


def heading(
    task: Task, group: GroupStatus | None, changes: list[Part], is_scrolled: bool, width: int
) -> Strip:
    facts = [wording.standing_of(task)]
    if settled := settled_word(task):
        facts.append(settled)
    elif task.is_at_rest and task.may_have_work and (check := CHECK_WORDS.get(task.check_outcome)):
        facts += [] if task.reason == Reason.CHECK else [check]
    if not task.live and task.started_at:
        facts.append(duration_of(task))
    if task.group:
        facts.append(f"group {task.group}" + (f" {progress_words(group)}" if group else ""))
    if task.gpus:
        facts.append(f"GPU {wording.gpu_words(task)}")
    if task.host:
        facts.append(f"on {wording.host_words(task)}")
    if task.status == Status.QUEUED and task.priority:
        facts.append(f"priority {task.priority}")
    right = [*changes, (" " + " · ".join(facts), mark_of(task)[1])]
    if is_scrolled:
        right.append(("  ↓ end", WARN + clickable("ctrl+end")))
    label = wording.name_of(task)
    left = [(f"{task.id} ", DIM), (f"{label} " if label else "", BOLD)]
    left += [(f"‹ {task.parent} ", ACCENT + clickable("open tab", task.parent))] if task.parent else []
    return spread([*left, (wording.purpose_of(task), DIM if label else PLAIN)], right, width)


def values(task: Task, width: int) -> list[Strip]:
    """Draws a task's values on a line of their own, so that the heading keeps its command."""
    if not task.values or is_own_command(task):
        return []
    lines = wrapped(values_label(task.values)[: 2 * _VALUE_LINES * width], DIM, width, ("≡ ", ACCENT))
    if len(lines) > _VALUE_LINES:
        lines[_VALUE_LINES - 1 :] = [line((f"  … `sup show {task.id}` has all values", FAINT))]
    link = clickable("open tab", group_tab(task.group)) if task.group else PLAIN
    return [strip.apply_style(link) for strip in lines]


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
    if task.status == Status.FAILED or task.cause == Cause.CHECK_FAILED:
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
        return "A prompt for a new agent, /run CMD, or / for more"
    if task.status == Status.QUEUED and task.job_id:
        return "Slurm decides when it starts; / for commands"
    if task.status in (Status.QUEUED, Status.PAUSED):
        return "/resume lets it run now; / for commands"
    if task.role in DELIVERING:
        return f"/stop ends the {task.role}, and loses nothing" if task.live else "/ for commands"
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


def standing_of_preset(preset: PresetStatus) -> str:
    if not preset["installed"]:
        return "not installed" + (f": {preset['install']}" if preset["install"] else "")
    return "ready, and the default" if preset["default"] else "ready"


class NewTabPage(Block):
    """Offers the installed agents, and says why the chosen one cannot start, if that is known."""

    def __init__(self, state: WindowState) -> None:
        super().__init__()
        self._state = state

    def next_agent(self) -> str | None:
        chosen, offered = self._chosen(), self._offered()
        place = offered.index(chosen) + 1 if chosen and chosen in offered else 0
        return offered[place % len(offered)]["name"] if offered else self._state.picked_agent

    def _offered(self) -> list[PresetStatus]:
        return [preset for preset in self._state.presets if preset["installed"]]

    def _chosen(self) -> PresetStatus | None:
        picked, presets = self._state.picked_agent, self._state.presets
        return next(
            (each for each in presets if (each["name"] == picked if picked else each["default"])), None
        )

    def _obstacle(self, preset: PresetStatus) -> str | None:
        """Says why an agent cannot start. Only an attempt can show that it lacks a login or an endpoint."""
        if not preset["installed"]:
            return f"{preset['name']} is {standing_of_preset(preset)}"
        own = (task for task in self._state.tasks.values() if task.agent == preset["name"])
        latest = max(own, key=lambda task: task_number(task.id) or 0, default=None)
        if latest and latest.reason == Reason.START_FAILED:
            return f"{preset['name']} did not start last time: {latest.detail}"
        return None

    def draw(self, width: int) -> list[Strip]:
        chosen, offered = self._chosen(), self._offered()
        obstacle = self._obstacle(chosen) if chosen else None
        has_others = any(preset is not chosen for preset in offered)
        lines = [*wrapped(obstacle, BAD, width, ("✗ ", BAD)), BLANK] if obstacle else []
        if obstacle and has_others:
            lines += wrapped("Choose another with a click or shift+tab:", PLAIN, width)
        elif obstacle:
            lines += wrapped("No other agent is installed. /agent says how to get one.", PLAIN, width)
        else:
            how = " A click or shift+tab chooses which:" if has_others else ""
            lines += wrapped(f"Type a prompt to start an agent here.{how}", PLAIN, width)
        for preset in offered if has_others else []:
            mark, style = ("●", BUSY + BOLD) if preset is chosen else ("○", PLAIN)
            entry = line((f"  {mark} {preset['name']}", style), (" default" * preset["default"], DIM))
            lines.append(entry.apply_style(clickable("pick agent", preset["name"])))
        lines.append(BLANK)
        for command, meaning in _COMMANDS:
            lines += wrapped(meaning, DIM, width, (f"  {command:<16}", BUSY))
        return [*lines, BLANK, *wrapped("Tasks run on when you hide a tab or quit.", DIM, width)]
