"""Counts the lines that each worktree adds and removes, in a thread, since git may take long."""

import os
import queue
import threading
from collections.abc import Callable

from sup.protocol.errors import SupError
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.supervisor.client.paths import as_local
from sup.supervisor.ui.theme import BAD, GOOD, Part
from sup.supervisor.worktrees.diff import diff_of


def count_parts(added: int, removed: int) -> list[Part]:
    return [(f" +{added}", GOOD), (f" -{removed}", BAD)]


class ChangeCounts:
    """Counts a worktree when it is first shown, and again once it is outdated. One git runs at a time."""

    def __init__(self, on_count: Callable[[], object]) -> None:
        self._on_count = on_count  # This asks for a redraw, from either thread.
        self._parts: dict[str, list[Part]] = {}
        self._asked: set[str] = set()
        self._waiting: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._is_stopped = False

    def of(self, task: Task) -> list[Part]:
        """Gives the counts to draw, which are none for a worktree that has no changes or is not counted yet."""
        path = task.worktree_path
        if not path or task.is_auxiliary or task.status == Status.QUEUED:
            return []
        if path not in self._asked:
            self._asked.add(path)
            self._waiting.put(path)
            if not self._thread:
                self._thread = threading.Thread(target=self._count, daemon=True)
                self._thread.start()
        return self._parts.get(path, [])

    def count_again(self, path: str | None = None) -> None:
        """Has one worktree, or else each, counted again when it is next drawn."""
        self._asked = set() if path is None else self._asked - {path}
        self._on_count()

    def stop(self) -> None:
        self._is_stopped = True
        self._waiting.put(None)

    def _count(self) -> None:
        while (path := self._waiting.get()) and not self._is_stopped:
            try:
                diff = diff_of(as_local(path), os.curdir, stat=True)
                parts = count_parts(diff["added"], diff["removed"]) if diff["files"] else []
            except SupError:
                parts = []  # It was merged and removed, or `/diff` will say what is wrong.
            if parts != self._parts.get(path, []) and not self._is_stopped:
                self._parts[path] = parts
                self._on_count()
