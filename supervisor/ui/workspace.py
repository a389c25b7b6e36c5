"""Asks git and the file system about a directory, and counts the changes in worktrees."""

import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterator

from sup.protocol.errors import SupError
from sup.protocol.task import ChangeCount, Status, Task
from sup.supervisor.client import worktrees
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.paths import as_local
from sup.supervisor.display.needs import change_words
from sup.supervisor.git.diff import diff_of
from sup.supervisor.git.git import Git
from sup.supervisor.ui.drawing.theme import GOOD, Part, count_parts

_MOST_FILES = 50_000
_Worktree = tuple[str | None, str]  # A worktree is known by its host and its path.
_Queue = queue.SimpleQueue[tuple[_Worktree, Task] | None]


def _git(directory: str, *arguments: str) -> str:
    """Gives git's output, or nothing outside a repository and where there is no git."""
    try:
        return Git(directory).run(*arguments)
    except SupError:
        return ""


def branch_of(directory: str) -> str:
    return _git(directory, "branch", "--show-current")


def files_in(directory: str) -> list[str]:
    listed = _git(directory, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    return list(
        itertools.islice(filter(None, listed.split("\0")) if listed else _walk(directory), _MOST_FILES)
    )


def _walk(directory: str) -> Iterator[str]:
    for parent, folders, names in os.walk(directory):
        folders[:] = sorted(folder for folder in folders if not folder.startswith("."))
        yield from (os.path.relpath(os.path.join(parent, name), directory) for name in sorted(names))


def abbreviated(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path.removeprefix(home) if (path + "/").startswith(home + "/") else path


def short_path(path: str) -> str:
    relative = os.path.relpath(path)
    return abbreviated(path) if relative.startswith("..") else relative


def _parts_of(changes: ChangeCount) -> list[Part]:
    if changes["added"] or changes["removed"]:
        return count_parts(changes["added"], changes["removed"])
    return [(f" {change_words(changes)}", GOOD)] if changes["files"] else []


class ChangeCounts:
    """Counts a worktree when it is first shown, and again once it is outdated, for a task that has no stored count.

    That is a command, or an agent that is in a turn or was stopped in one.
    Each host runs one git at a time, in a thread that the window need not wait for when it quits.
    """

    def __init__(self, connection: Connection, on_count: Callable[[], object]) -> None:
        self._connection = connection
        self._on_count = on_count  # This asks for a redraw, from any thread.
        self._parts: dict[_Worktree, list[Part]] = {}
        self._asked: set[_Worktree] = set()
        self._waiting: dict[str | None, _Queue] = {}
        self._is_stopped = False

    def of(self, task: Task) -> list[Part]:
        """Gives the counts to draw, which are none for a worktree that has no changes or is not counted yet."""
        if not task.worktree_path or task.is_auxiliary or task.status == Status.QUEUED:
            return []
        if task.merged_into:
            return []
        if task.changes:
            return _parts_of(task.changes)
        worktree = task.host, task.worktree_path
        if worktree not in self._asked and not task.unreachable_since:
            self._asked.add(worktree)
            if task.host not in self._waiting:
                self._waiting[task.host] = _Queue()
                threading.Thread(target=self._count, args=[self._waiting[task.host]], daemon=True).start()
            self._waiting[task.host].put((worktree, task))
        return self._parts.get(worktree, [])

    def count_again(self, path: str | None = None) -> None:
        """Has the worktrees with this path, or else each, counted again when they are next drawn."""
        self._asked = {each for each in self._asked if path not in (None, each[1])}
        self._on_count()

    def stop(self) -> None:
        self._is_stopped = True
        for waiting in self._waiting.values():
            waiting.put(None)

    def _count(self, waiting: _Queue) -> None:
        while (asked := waiting.get()) and not self._is_stopped:
            worktree, task = asked
            try:
                if task.is_far:
                    diff = worktrees.diff(self._connection, task, stat=True)
                else:
                    diff = diff_of(as_local(worktree[1]), os.curdir, stat=True)
                parts = _parts_of(
                    ChangeCount(files=len(diff["files"]), added=diff["added"], removed=diff["removed"])
                )
            except SupError:
                parts = []  # It was merged and removed, or `/diff` will say what is wrong.
            if parts != self._parts.get(worktree, []) and not self._is_stopped:
                self._parts[worktree] = parts
                self._on_count()
