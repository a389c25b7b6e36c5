"""Holds the state that the window shares with its parts."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from sup.protocol.lifecycle import Reason, Status
from sup.protocol.messages.groups import GroupStatus
from sup.protocol.task import Task
from sup.supervisor.client.agents import PresetStatus

NEW = "new"  # This stands for a task's id in the tab that has no task yet.


@dataclass
class Model:
    """Holds the window's copy of the task table, its open tabs, and which of them is in view."""

    tasks: dict[str, Task] = field(default_factory=dict)
    groups: dict[str, GroupStatus] = field(default_factory=dict)
    tabs: list[str] = field(default_factory=list)
    active: str = NEW
    is_loaded: bool = False  # This is false until the table has first come.
    is_stale: bool = False  # This is true while the supervisor is stopped.
    starting: asyncio.Future[Task] | None = None  # The new tab waits for this task.
    presets: list[PresetStatus] = field(default_factory=list)

    def descendants(self, id: str) -> list[Task]:
        children = defaultdict[str | None, list[Task]](list)
        for task in self.tasks.values():
            children[task.parent].append(task)
        found = children[id].copy()
        for task in found:
            found += children[task.id]
        return found

    def auxiliary_of(self, task: Task) -> Task | None:
        """Gives the check or the setup that the task waits for, or that made it fail."""
        if task.status == Status.QUEUED or task.reason in (Reason.DEPENDENCY, Reason.CHECK):
            # A setup may be the child of another task of the worktree.
            named = map(self.tasks.get, task.why.tasks if task.why else ())
            return next((other for other in named if other and other.is_auxiliary), None)
        if not (task.live and (task.agent or task.role)):
            return None
        children = (other for other in self.tasks.values() if other.parent == task.id)
        return next((child for child in children if child.is_auxiliary and child.live), None)
