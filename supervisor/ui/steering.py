"""Answers the agent in view, interrupts it, and takes its queued prompts back."""

import os
from collections.abc import Coroutine
from typing import Any
from urllib.parse import unquote

from sup.protocol.agent.question import Question
from sup.protocol.errors import Code, SupError
from sup.protocol.messages.reports import TakenPrompt
from sup.protocol.task import Task
from sup.protocol.text import visible
from sup.supervisor.client import agents, control
from sup.supervisor.display.consent import offers
from sup.supervisor.ui.form import Form
from sup.supervisor.ui.operations import Operations
from sup.supervisor.ui.suggestions import mentioned_files
from sup.supervisor.ui.tabs import Tabs
from sup.supervisor.ui.taskview import TaskView

Work = Coroutine[Any, Any, object]


def as_draft(prompts: list[TakenPrompt], directory: str) -> str:
    """Writes prompts as they would be typed, with a mention of each attachment that their text lacks."""
    texts = []
    for prompt in prompts:
        mentioned = {os.path.realpath(path) for path in mentioned_files(prompt["text"], directory)}
        paths = [unquote(uri.removeprefix("file://")) for uri in prompt["files"]]
        mentions = [f'@"{path}"' for path in paths if os.path.realpath(path) not in mentioned]
        texts.append(" ".join(filter(None, [prompt["text"], *mentions])))
    draft = visible("\n".join(texts).replace("\r\n", "\n"))
    return "/" + draft if draft.startswith("/") else draft


class Steering:
    """Decides at once which task and which request are meant, and returns the work that is left to do."""

    def __init__(self, view: TaskView, tabs: Tabs, operations: Operations) -> None:
        self._view, self._tabs, self._operations = view, tabs, operations
        self._connection, self._call = operations.connection, operations.call

    def allow(self, task: Task, scope: str) -> Work:
        """Allows the request on screen: once, or by `exact`, `always`, `all` or the number of an option."""
        if scope == "all":
            return self._call(control.set_permissions, self._connection, task, "allow")
        asked = self._view.asked
        if asked is None:
            raise SupError(Code.WRONG_STATE, f"{task.id} is not asking for anything")
        if isinstance(asked, Question):
            raise SupError(
                Code.WRONG_STATE, "this is a question; answer it in the input, or decline with ctrl+r"
            )
        return self._call(
            agents.approve,
            self._connection,
            task,
            request=asked.id,
            option=int(scope) if scope.isdecimal() else None,
            always=scope in ("always", "exact"),
            exact=scope == "exact",
        )

    def deny(self, task: Task, text: str) -> Work:
        """Refuses what is on screen. The text is the next prompt, unless it is the number of a refusing option."""
        asked, conversation = self._view.asked, self._view.conversation
        if not (asked and conversation):
            raise SupError(Code.WRONG_STATE, f"{task.id} is not asking for anything")
        if not isinstance(asked, Question):
            for offer in offers(asked, conversation.transcript.call_of(asked)):
                if offer.option and not offer.allows and text == str(offer.option):
                    return self._call(
                        agents.deny, self._connection, task, request=asked.id, option=offer.option
                    )
        return self._call(agents.deny, self._connection, task, request=asked.id, reason=text or None)

    def fill_in(self, task: Task, form: Form, entry: str | int) -> Work | None:
        """Gives a question a typed line or the number of a clicked choice, and sends the answer once it is whole."""
        if isinstance(entry, int):
            form.choose(entry)
        else:
            form.enter(entry)
        self._view.draw()
        return self._send_answer(task, form) if form.is_complete else None

    async def _send_answer(self, task: Task, form: Form) -> None:
        try:
            await self._call(agents.answer, self._connection, task, *form.values, request=form.question.id)
        except SupError:
            form.back()
            self._view.draw()
            raise

    def go_back(self) -> bool:
        """Reopens a question's last field, or else takes the last queued prompt back. Says whether it did either."""
        task, form, conversation = self._view.record, self._view.form, self._view.conversation
        if form and form.entered:
            form.back()
            self._view.draw()
            return True
        if task and task.live and conversation and conversation.state.queue:
            self._operations.begin(self._take_last_back(task))
            return True
        return False

    async def _take_last_back(self, task: Task) -> None:
        async with self._operations.in_order(task):
            await self._take_back(task, last=True)

    async def interrupt(self, task: Task) -> None:
        """Ends the turn, and returns the queue to the input, so that a correction does not run behind it."""
        async with self._operations.in_order(task):
            try:
                await self._take_back(task, last=False)
            finally:
                await self._call(control.interrupt, self._connection, task)

    async def _take_back(self, task: Task, last: bool) -> None:
        if prompts := await self._call(agents.take_back, self._connection, task, last=last):
            self._tabs.put_first(task.id, as_draft(prompts, task.cwd))
