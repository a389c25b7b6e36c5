"""Keeps the window's copy of the table, and its tabs and notices, up with the supervisor's news."""

import asyncio
import contextlib
import time

from sup.protocol.errors import Code, SupError
from sup.protocol.events import Event
from sup.protocol.messages.groups import ListGroups
from sup.protocol.messages.queries import ListTasks
from sup.protocol.messages.waiting import Changes
from sup.protocol.task import DELIVERING, Task, task_number
from sup.supervisor.client import queries
from sup.supervisor.client.connection import Connection, StartPolicy
from sup.supervisor.client.following import Follower, latest_event
from sup.supervisor.ui.actions.review import update_diffs
from sup.supervisor.ui.drawing.overlays import is_about_batch, is_stale
from sup.supervisor.ui.state import ENDED_TASKS, NEW
from sup.supervisor.ui.window import Window

_ENDS_OF_WORK = ("turn_ended", "ended", "restarting")
_RETRY_PAUSE = 2.0
# A batch makes hundreds of events a second, which cost less when they come together.
_PAUSE_IN_A_GROUP, _PAUSE_FOR_EACH_TASK, _LONGEST_PAUSE = 0.05, 0.005, 0.25
# The rest after counting the groups is this many times as long as that took, so that the window does not slow a batch.
_REST_FACTOR = 15
_SHORTEST_REST, _LONGEST_REST = 0.1, 2.0


def _read_table(connection: Connection, wanted: set[str]) -> list[Task]:
    """Reads the live tasks and the latest, and those that are wanted however long ago they ended."""
    tasks = queries.listing(connection, ListTasks(ended_limit=ENDED_TASKS, with_needs=True)).tasks
    missing = set(filter(task_number, wanted)) - {task.id for task in tasks}
    return tasks + [task for id in missing if (task := queries.find(connection, id))]


class TableCopy:
    """Applies the table and its news. When the table first comes, it opens the tab `first`, or the last one used."""

    def __init__(self, window: Window, first: str | None) -> None:
        self._window, self._state, self._first = window, window.state, first
        self._are_groups_old = asyncio.Event()

    async def follow(self) -> None:
        # Closing this connection ends the thread's wait, while the state's may still have a prompt to send.
        with Connection(self._state.connection.home.path) as connection:
            while True:
                try:
                    await self._follow(connection)
                except SupError as error:
                    if (
                        error.code == Code.NOT_FOUND
                    ):  # The home was deleted, and trying again would make it anew.
                        self._window.app.exit(error)
                        return
                    self._state.report(error)
                    await asyncio.sleep(_RETRY_PAUSE)

    async def count_groups(self) -> None:
        """Asks the supervisor for the groups' counts, since the window holds only the latest ended tasks."""
        state, rest = self._state, _SHORTEST_REST
        while await self._are_groups_old.wait():
            await asyncio.sleep(rest)
            self._are_groups_old.clear()
            began = time.monotonic()
            with contextlib.suppress(SupError):  # `follow` reports a lasting fault.
                groups = await state.in_thread(state.connection.call, ListGroups(), StartPolicy.NEVER)
                state.groups = {group["name"]: group for group in groups}
                state.changed()
            rest = min(max(_REST_FACTOR * (time.monotonic() - began), _SHORTEST_REST), _LONGEST_REST)

    async def _follow(self, connection: Connection) -> None:
        """Takes the table and then its news, until missed events or a host's new state call for the table again."""
        state = self._state
        # This comes before the listing, so that nothing falls between the two.
        follower = Follower(connection, await state.in_thread(latest_event, connection), with_records=True)
        self._take_table(await state.in_thread(_read_table, connection, {*state.tabs, self._first or NEW}))
        while True:
            changes = await state.in_thread(follower.next)
            state.is_stale = changes is None
            state.changed()
            if changes:
                if any(event["type"] in ("gap", "host") for event in changes.events):
                    return
                self._take_news(changes)
                if not changes.has_more and any(task.group for task in changes.tasks):
                    await asyncio.sleep(
                        min(_PAUSE_IN_A_GROUP + _PAUSE_FOR_EACH_TASK * len(changes.tasks), _LONGEST_PAUSE)
                    )

    def _take_table(self, tasks: list[Task]) -> None:
        window, state = self._window, self._state
        state.tasks = {task.id: task for task in tasks}
        state.tabs = list(filter(state.can_show, state.tabs))
        window.group_view.forget(None)
        if state.is_loaded:
            wanted, typed = state.active, ""
        else:
            wanted, typed = self._first or state.saved.get("active", NEW), window.composer.text
        state.is_loaded, self._first = True, None
        window.open(wanted if wanted != NEW and state.can_show(wanted) else next(iter(state.tabs), NEW))
        window.composer.insert(typed)
        if len(tasks) < ENDED_TASKS:  # This is the whole table, so a task that it lacks is gone.
            state.saved.forget(lambda tab: not state.can_show(tab))
        self._are_groups_old.set()
        window.draw()

    def _take_news(self, changes: Changes) -> None:
        state, records = self._state, {task.id: task for task in changes.tasks}
        # An event about a group has no id. A task that has an event and no record is gone.
        without_record = {event["id"] for event in changes.events} - records.keys()
        self._take_removals({id for id in without_record if id})
        state.tasks |= records
        for event in changes.events:
            if task := records.get(event["id"] or ""):
                self._window.toasts.review(task)
                self._announce(task.id, event)
                if event["type"] in _ENDS_OF_WORK:
                    self._take_work(task)
        if any(self._concerns_view(task) for task in changes.tasks):
            self._window.show_active()
        if without_record or not changes.tasks or any(task.group for task in changes.tasks):
            self._are_groups_old.set()

    def _concerns_view(self, task: Task) -> bool:
        is_shown_child = task.parent == self._state.active and bool(task.agent)
        return task.id == self._state.active or is_shown_child or task.is_auxiliary

    def _take_work(self, task: Task) -> None:
        if task.role in DELIVERING:  # Its record does not say whose worktree it has changed or removed.
            self._state.changes.count_again()
        elif task.worktree_path:
            self._state.changes.count_again(task.worktree_path)
            update_diffs(self._window, task.worktree_path)

    def _announce(self, id: str, event: Event) -> None:
        state, task = self._state, self._state.tasks.get(id)
        if not (event.get("notification") and task):
            return
        if not is_about_batch(event):
            # The event may be about the very task that this tab is waiting for.
            if state.starting and state.active == NEW:
                state.starting.add_done_callback(lambda _: self._announce(id, event))
                return
            if id == state.active or is_stale(event.get("request"), task):
                return
        self._window.toasts.announce(task, event)
        self._window.app.bell()

    def _take_removals(self, ids: set[str]) -> None:
        window, state = self._window, self._state
        removed = {id: state.tasks.pop(id) for id in ids if id in state.tasks}
        for child in state.tasks.values() if removed else ():
            while child.parent in removed:
                child.parent = removed[child.parent].parent
        # The tab in view goes last, so that the one that takes its place still has a task.
        for id in sorted(ids, key=lambda id: id == state.active):
            if id == state.active and window.composer.text:
                # The rest of what is being typed must not reach the next tab's task.
                window.carry_draft_to(NEW)
                window.toasts.say(f"{id} was deleted. What you were typing to it is in this new tab.")
            window.hide(id)
            window.toasts.withdraw(id)
        if ids:
            window.group_view.forget(ids)
            state.saved.forget(lambda tab: tab in ids)
