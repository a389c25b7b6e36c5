"""Starts tasks, each in the `new` tab, which then becomes its own."""

import asyncio
from collections.abc import Awaitable, Callable

from sup.protocol.errors import SupError
from sup.protocol.jobspec import RunOptions
from sup.protocol.lifecycle import Reason
from sup.protocol.task import Task
from sup.supervisor.client import queries, submit
from sup.supervisor.ui.model import NEW, Model
from sup.supervisor.ui.operations import Operations
from sup.supervisor.ui.tabs import Tabs


class Starter:
    """Turns to the new tab at once, so that what is typed next cannot reach the task before it."""

    def __init__(self, model: Model, tabs: Tabs, operations: Operations) -> None:
        self._model, self._tabs, self._operations = model, tabs, operations
        self._first_prompts: dict[str, str] = {}  # These are of the agents that have not connected yet.

    def start(self, command: str | None, options: RunOptions, line: str) -> asyncio.Future[Task]:
        """Starts a task, for which the user has typed this line."""
        connection = self._operations.connection
        return self.in_new_tab(lambda: submit.start(connection, command, options, no_parent=True).task, line)

    def in_new_tab(self, make: Callable[[], Task], line: str | None = None) -> asyncio.Future[Task]:
        model, tabs, before = self._model, self._tabs, self._model.active

        async def start() -> Task:
            try:
                task = await self._operations.call(make)
            except SupError:
                if model.starting is starting:
                    model.starting = None
                    tabs.leave_blank(before)
                raise
            else:
                if is_latest := model.starting is starting:
                    model.starting = None
                tabs.adopt(task, is_latest, line)
                return task
            finally:
                tabs.give_back(NEW, draft)

        starting = model.starting = asyncio.ensure_future(start())
        draft = tabs.open_blank()
        return starting

    async def keep_prompt(self, starting: Awaitable[Task], prompt: str) -> Task:
        """Keeps the prompt of an agent until that has connected, so that it can go to another if not."""
        task = await starting
        self._first_prompts[task.id] = prompt
        self.review(self._model.tasks.get(task.id, task))
        return task

    def review(self, task: Task) -> None:
        """Goes back to the new tab, with the prompt, if the agent in view has failed to connect."""
        if task.live and not task.session_id:
            return
        prompt = self._first_prompts.pop(task.id, None)
        if prompt and task.reason == Reason.START_FAILED and task.id == self._model.active:
            self._tabs.carry_draft_to(NEW)
            self._tabs.put_first(NEW, prompt)
            self._tabs.hide(task.id)
            self._operations.begin_call(queries.mark_seen, self._operations.connection, task)
