"""How a task is named and marked."""

from sup.protocol.lifecycle import Reason, Status
from sup.protocol.task import Task
from sup.supervisor.cli.argv import command_line
from sup.supervisor.display.table import state_of
from sup.supervisor.ui.theme import BAD, BOLD, BUSY, DIM, GOOD, WARN, Part

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
MARKS: dict[str, Part] = {
    "busy": (SPINNER[0], BUSY),
    "needs input": ("◆", WARN + BOLD),
    "running": ("▶", BUSY),
    "queued": ("◌", DIM),
    "paused": ("‖", WARN),
    "idle": ("○", BUSY),
    "done, not yet seen": ("✓", GOOD + BOLD),
    "completed": ("·", DIM),
    "failed": ("✗", BAD),
    "killed": ("■", DIM),
}
PERMISSIONS: dict[str | None, Part] = {
    "ask": ("asks first", DIM),
    "edits": ("edits allowed", GOOD),
    "allow": ("all allowed", WARN),
    "deny": ("all denied", BAD),
}


def is_working(task: Task) -> bool:
    return task.live and state_of(task) != "idle"


def is_news(task: Task) -> bool:
    """Finished, and not yet seen. Whoever killed a task knows of it."""
    return not task.seen and not is_working(task) and task.status != Status.KILLED


def spins(task: Task) -> bool:
    return state_of(task) == "busy"


def has_fault(task: Task) -> bool:
    """An idle agent's detail is why its last turn failed, unless it says what the agent waits for."""
    if state_of(task) == "idle":
        return task.detail is not None and not task.detail.startswith(("holding ", "waiting for "))
    return task.status == Status.FAILED


def mark_of(task: Task, frame: int = 0) -> Part:
    if spins(task):
        return SPINNER[frame % len(SPINNER)], BUSY
    return MARKS["failed" if has_fault(task) else "done, not yet seen" if is_news(task) else state_of(task)]


def purpose_of(task: Task) -> str:
    return " ".join((task.description or task.agent or command_line(task))[:300].split())


def title_of(task: Task) -> str:
    return task.name or task.worktree or purpose_of(task)


def _cause_of(task: Task) -> str | None:
    if task.reason == Reason.EXIT:
        return f"exit {task.exit_code}"
    return task.signal if task.reason == Reason.SIGNAL else task.reason and task.reason.replace("_", " ")


def standing_of(task: Task) -> str:
    state = "connecting" if spins(task) and task.detail == "connecting" else state_of(task)
    facts = [
        state,
        task.status == Status.FAILED and _cause_of(task),
        task.attempt > 1 and f"attempt {task.attempt}",
        task.leftovers and f"{task.leftovers} left over",
    ]
    return " · ".join(fact for fact in facts if fact)
