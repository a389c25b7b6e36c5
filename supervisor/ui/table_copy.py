"""Keeps the window's copy of the table, and its tabs and notices, up with the supervisor's news."""

from sup.protocol.events import Event
from sup.protocol.lifecycle import Role
from sup.protocol.task import Task
from sup.supervisor.ui.following import ENDED_TASKS, News
from sup.supervisor.ui.model import NEW
from sup.supervisor.ui.parts import Parts
from sup.supervisor.ui.toasts import is_about_batch, is_stale

_ENDS_OF_WORK = ("turn_ended", "ended", "restarting")


class TableCopy:
    """Applies the table and its news. When the table first comes, it opens the tab `first`, or the last one used."""

    def __init__(self, window: Parts, first: str | None) -> None:
        self._window, self._first = window, first
        self._model, self._tabs, self._toasts = window.model, window.tabs, window.toasts

    def take_table(self, tasks: list[Task]) -> None:
        model, saved, composer = self._model, self._window.saved, self._window.composer
        model.tasks.clear()
        model.tasks.update((task.id, task) for task in tasks)
        model.tabs = [id for id in model.tabs if id in model.tasks or id == NEW]
        if model.is_loaded:
            wanted, typed = model.active, ""
        else:
            wanted, typed = self._first or saved.get("active", NEW), composer.text
        model.is_loaded = True
        self._tabs.open(wanted if wanted in model.tasks else next(iter(model.tabs), NEW))
        composer.insert(typed)
        if len(tasks) < ENDED_TASKS:  # This is the whole table, so a task that it lacks is gone.
            saved.forget(lambda tab: tab != NEW and tab not in model.tasks)

    def take_news(self, news: News | None) -> None:
        self._model.is_stale = news is None
        self._take_removals({id for id, _, task in news or [] if task is None})
        for id, event, task in news or []:
            if task:
                self._model.tasks[task.id] = task
                self._toasts.review(task)
                self._announce(id, event)
                if event["type"] in _ENDS_OF_WORK:
                    self._take_work(task)
        for _, _, task in news or []:
            if task:
                self._window.starter.review(task)

    def _take_work(self, task: Task) -> None:
        if task.role == Role.MERGE:  # Its record does not say whose worktree it has changed or removed.
            self._window.view.changes.count_again()
        elif task.worktree_path:
            self._window.view.changes.count_again(task.worktree_path)
            self._window.reviewing.take_work(task.worktree_path)

    def _announce(self, id: str, event: Event) -> None:
        model = self._model
        task = model.tasks.get(id)
        if not (event.get("notification") and task):
            return
        if is_about_batch(event):
            self._toasts.announce(task, event)
            self._toasts.app.bell()
        elif task.id == model.active:
            return
        # The event may be about the very task that this tab is waiting for.
        elif model.starting and model.active == NEW:
            model.starting.add_done_callback(lambda _: self._announce(id, event))
        elif not is_stale(event.get("request"), task):
            self._toasts.announce(task, event)
            self._toasts.app.bell()

    def _take_removals(self, ids: set[str]) -> None:
        tasks = self._model.tasks
        removed = {id: tasks.pop(id) for id in ids if id in tasks}
        for child in tasks.values() if removed else ():
            while child.parent in removed:
                child.parent = removed[child.parent].parent
        # The tab in view goes last, so that the one that takes its place still has a task.
        for id in sorted(ids, key=lambda id: id == self._model.active):
            self._close_tab(id)
        if ids:
            self._window.saved.forget(lambda tab: tab in ids)

    def _close_tab(self, id: str) -> None:
        if id == self._model.active and self._window.composer.text:
            # The rest of what is being typed must not reach the next tab's task.
            self._tabs.carry_draft_to(NEW)
            self._toasts.say(f"{id} was deleted. What you were typing to it is in this new tab.")
        self._tabs.hide(id)
        self._toasts.withdraw(id)
