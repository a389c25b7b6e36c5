"""Holds what the parts of the window share, and makes their requests without ever blocking the window."""

import asyncio
import functools
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum, auto
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from textual.screen import Screen

from sup.protocol.errors import Code, SupError
from sup.protocol.messages.groups import GroupStatus
from sup.protocol.task import Reason, Status, Task
from sup.supervisor.client.agents import PresetStatus
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.ui_file import SavedState
from sup.supervisor.ui.input.words import RunParser
from sup.supervisor.ui.workspace import ChangeCounts

NEW = "new"  # This stands for a task's id in the tab that has no task yet.
_GROUP = "group "  # Before a group's name, this stands for a task's id in that group's tab.
ENDED_TASKS = 1000  # The window starts with so many of the latest.
LATER = 0.3
_MOST_CALLS = 64  # A kill or an interrupt holds its thread for the grace period.
_CLOSING_PATIENCE = 3.0

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
Work = Awaitable[object] | None  # This is what an action leaves to be done in the background.


def group_tab(group: str) -> str:
    return _GROUP + group


def group_of(tab: str) -> str | None:
    return tab.removeprefix(_GROUP) if tab.startswith(_GROUP) else None


class When(IntEnum):
    """Names the situations in which the footer has hints, in the order of those."""

    UNFOLDED = auto()
    AGENT = auto()
    WORKTREE = auto()
    GROUP = auto()
    LOG = auto()
    DIFF = auto()
    ALWAYS = auto()


class KeyHint(NamedTuple):
    when: When
    label: str
    meaning: str = ""
    rank: int = 0  # The lowest comes first, and so is the last to lose its place in a narrow window.


class Action:
    """Describes one thing that the user can do. `run` gets the window, and then the trigger's arguments.

    A trigger is a key, or a command with its usage, or some words by which a click names it. A command's argument
    must match `takes`. An action without a meaning is left out of the help.
    """

    def __init__(
        self, trigger: str, run: Callable[..., Work], meaning: str = "", *hints: KeyHint, takes: str = ".*"
    ) -> None:
        self.name = re.split(r" [A-Z[]", trigger)[0]  # A usage begins with a capital or a bracket.
        self.usage = trigger.removeprefix(self.name).strip()
        self.run, self.meaning, self.hints, self.takes = run, meaning, hints, takes
        self.is_command = trigger.startswith("/")


class WindowState:
    """Holds the copy of the task table, the open tabs, and all else that more than one part needs.

    A part that changes any of it calls `changed`, and the window is soon drawn anew.
    """

    def __init__(
        self,
        screen: Screen[None],
        home: str,
        actions: Sequence[Action],
        parser: RunParser,
        changed: Callable[[], None],
        report: Callable[[Exception], None],
    ) -> None:
        self._screen, self.parser, self.changed, self.report = screen, parser, changed, report
        self.actions = {action.name: action for action in actions}
        self.connection = Connection(home)
        self.here = os.getcwd()
        self.saved = SavedState(home, functools.partial(self.soon, self._save, LATER))
        self.changes = ChangeCounts(self.connection, functools.partial(screen.call_later, changed))
        self.tasks: dict[str, Task] = {}
        self.groups: dict[str, GroupStatus] = {}
        self.presets: list[PresetStatus] = []
        self.is_loaded = False  # This is false until the table has first come.
        self.is_stale = False  # This is true while the supervisor is stopped.
        self.tabs = [str(id) for id in self.saved.get("tabs", list[object]())]
        self.active = NEW
        self.line = ""  # This is the line that was entered last.
        self.starting: asyncio.Future[Task] | None = None  # The new tab waits for this task.
        self.picked_agent: str | None = None  # Without a pick, the supervisor chooses its default.
        self.merged: dict[
            str, Task
        ] = {}  # For each merge that this window has started, this says whose work.
        self.frame = 0  # This turns the spinners.
        # Under its lock, a task gets its prompts and interrupts in the order in which they were typed.
        self.in_order = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._threads = ThreadPoolExecutor(_MOST_CALLS)
        self._under_way: set[asyncio.Future[object]] = set()
        self._due: set[Callable[[], None]] = set()
        self._is_closing = False

    @property
    def task(self) -> Task | None:
        """Gives the task in view."""
        return self.tasks.get(self.active)

    @property
    def group(self) -> str | None:
        """Gives the group in view."""
        return group_of(self.active)

    def can_show(self, tab: str) -> bool:
        return tab == NEW or tab in self.tasks or bool(group_of(tab))

    @property
    def directory(self) -> str:
        """Gives the directory of the task in view, if it is here, or else the one that the window was started in."""
        return self.task.cwd if self.task and not self.task.is_far else self.here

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

    async def in_thread(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        except OSError as error:
            raise SupError(Code.UNAVAILABLE, str(error)) from error

    def call(
        self,
        function: Callable[Concatenate[Connection, _Arguments], _Result],
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> Awaitable[_Result]:
        """Calls a function of the client, in a thread."""
        return self.in_thread(functools.partial(function, self.connection, *arguments, **options))

    def begin(self, work: Awaitable[object], on_failure: Callable[[], None] | None = None) -> None:
        """Runs the work in the background, and reports its error."""

        def ended(job: asyncio.Future[object]) -> None:
            self._under_way.discard(job)
            if not job.cancelled() and isinstance(error := job.exception(), Exception):
                if on_failure:
                    on_failure()
                self.report(error)

        self._under_way.add(job := asyncio.ensure_future(work))
        job.add_done_callback(ended)

    def soon(self, job: Callable[[], None], delay: float) -> None:
        """Runs the job after a delay, and only once, however often it is asked for meanwhile."""

        def run() -> None:
            self._due.discard(job)
            job()

        if job not in self._due and not self._is_closing:
            self._due.add(job)
            self._screen.set_timer(delay, run)

    def _save(self) -> None:
        try:
            self.saved.save()
        except SupError as error:
            self.report(error)

    async def close(self) -> None:
        """Closes the connection, after a prompt that was just typed has had time to arrive."""
        self._is_closing = True
        self.changes.stop()
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=_CLOSING_PATIENCE)
        self.connection.close()
        self._threads.shutdown(wait=False)
        self._save()
