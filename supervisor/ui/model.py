"""Holds the state that the window shares with its parts."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

from sup.protocol.task import Task
from sup.supervisor.client.results import PresetStatus

NEW = "new"  # This stands for a task's id in the tab that has no task yet.


@dataclass
class Model:
    """Holds the window's copy of the task table, its open tabs, and which of them is in view."""

    tasks: dict[str, Task] = field(default_factory=dict)
    tabs: list[str] = field(default_factory=list)
    active: str = NEW
    is_loaded: bool = False  # This is false until the table has first come.
    is_stale: bool = False  # This is true while the supervisor is stopped.
    starting: asyncio.Future[Task] | None = None  # The new tab waits for this task.
    presets: list[PresetStatus] = field(default_factory=list)

    def descendants(self, id: str) -> Iterator[Task]:
        for task in self.tasks.values():
            if task.parent == id:
                yield task
                yield from self.descendants(task.id)
