"""Carries out the lines that are typed into the input."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from typing import Protocol, Unpack

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import RunOptions
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.protocol.text import one_line, shortened
from sup.supervisor.client.results import PresetStatus
from sup.supervisor.display.wording import is_news, is_working, standing_of, title_of
from sup.supervisor.ui.command_list import USAGES, agent_commands, help_page
from sup.supervisor.ui.dialogs import Confirm, Page, TaskTable
from sup.supervisor.ui.model import NEW, Model
from sup.supervisor.ui.operations import Operations
from sup.supervisor.ui.suggestions import mentioned_files
from sup.supervisor.ui.taskview import TaskView
from sup.supervisor.ui.toasts import Toasts

_COMMAND = re.compile(r"(/[\w:-]+)(?:\s+(.*))?", re.DOTALL)


class TabControl(Protocol):
    """Declares what commands need the window to do with its tabs."""

    def action_open(self, id: str) -> None: ...
    def action_follow(self) -> None: ...
    def open_blank_tab(self) -> str: ...
    def adopt(self, task: Task, is_latest: bool, line: str | None) -> None: ...
    def leave_new_tab(self, before: str) -> None: ...
    def hide(self, id: str) -> None: ...
    def give_back(self, tab: str, text: str) -> None: ...
    def set_split(self, percent: int) -> None: ...
    def report(self, error: Exception) -> None: ...


class Commands:
    """Sends a line to the task in view, or runs the `_do_` method of the command that it names."""

    def __init__(
        self,
        window: TabControl,
        model: Model,
        operations: Operations,
        view: TaskView,
        toasts: Toasts,
        is_listed: Callable[[Task], bool],
    ) -> None:
        self._window, self._model, self._view, self._toasts = window, model, view, toasts
        self._operations, self._client, self._call = operations, operations.client, operations.call
        self._is_listed = is_listed
        self._line = ""  # This is the line that was submitted last.
        self.starting: asyncio.Future[Task] | None = None  # The new tab waits for this task.

    def submit(self, text: str) -> None:
        """Acts on a line. It decides at once which task is meant, since another may be in view when it is sent."""
        window, task, self._line = self._window, self._view.record, text
        tab, found = self._model.active, _COMMAND.fullmatch(text.strip())
        self._toasts.withdraw(None)  # What was said about the line before is out of date.
        try:
            if found and found[1] in USAGES:
                usage, argument = USAGES[found[1]], found[2] or ""
                if (argument and not usage) or (not argument and usage[:1].isalpha()):
                    raise SupError(Code.INVALID, f"usage: {found[1]} {usage}")
                command = getattr(self, f"_do_{found[1][1:]}")
                work = command(argument) if usage else command()
            elif found and found[1] not in [own.text for own in agent_commands(self._view.conversation)]:
                raise SupError(Code.INVALID, f"there is no command {found[1]}; /{found[1]} sends it as text")
            else:
                work = self._say(task, text[1:] if text.startswith("//") else text)
        except SupError as error:
            window.give_back(tab, text)
            window.report(error)
        else:
            if work:
                self._operations.begin(self._or_give_back(work, tab, text))

    async def _or_give_back(self, work: Awaitable[object], tab: str, text: str) -> None:
        try:
            await work
        except SupError:
            self._window.give_back(tab, text)
            raise

    def _viewed(self) -> Task:
        if task := self._view.record:
            return task
        raise SupError(Code.INVALID, "this tab has no task yet; open one from the sidebar")

    def _say(self, task: Task | None, text: str) -> Awaitable[object] | None:
        if not text.strip() and not (task and task.live and not task.agent):
            return None
        if task:
            self._window.action_follow()
            return self._send(task, text)
        if self.starting:
            return self._send_once_started(self.starting, text)
        if mentioned_files(text, self._view.directory):
            return self._send_once_started(self._start(None, agent="default", keep=True), text)
        return self._start(text, agent="default", keep=True)

    async def _send(self, task: Task, text: str) -> None:
        await self._operations.send(task, text)
        if task.status == Status.QUEUED:  # There is no log yet that could show the prompt.
            self._toasts.say(f"{task.id} is queued, and gets this when it starts.")

    async def _send_once_started(self, starting: Awaitable[Task], text: str) -> None:
        await self._send(await starting, text)

    def _start(self, command: str | None, **options: Unpack[RunOptions]) -> asyncio.Future[Task]:
        options.setdefault("cwd", self._view.directory)
        options["no_parent"] = True
        return self._in_new_tab(lambda: self._client.start(command, options), self._line)

    def _in_new_tab(self, make: Callable[[], Task], line: str | None = None) -> asyncio.Future[Task]:
        """Turns to the new tab at once, so that what is typed next cannot reach the task before it."""
        window, before = self._window, self._model.active

        async def start() -> Task:
            try:
                task = await self._call(make)
            except SupError:
                if self.starting is starting:
                    self.starting = None
                    window.leave_new_tab(before)
                raise
            else:
                if is_latest := self.starting is starting:
                    self.starting = None
                window.adopt(task, is_latest, line)
                return task
            finally:
                window.give_back(NEW, draft)

        starting = self.starting = asyncio.ensure_future(start())
        draft = window.open_blank_tab()
        return starting

    def _do_agent(self, argument: str) -> Awaitable[object] | None:
        name, _, rest = argument.partition(" ")
        if not name:
            return self._show_agents()
        if name == "close" and rest.strip():
            return self._close_named(rest.strip())
        if name == "close":
            self._close(self._viewed())
            return None
        directory = os.path.join(self._view.directory, os.path.expanduser(rest.strip()))
        if not os.path.isdir(directory):
            raise SupError(Code.INVALID, f"no such directory: {directory}")
        return self._start(None, agent=name, keep=True, cwd=directory)

    async def _show_agents(self) -> None:
        presets = await self._call(self._client.presets)
        live = [task for task in self._model.tasks.values() if task.agent and task.live]
        running = [(task.id, f"{task.agent} · {standing_of(task)} · {title_of(task)}") for task in live]
        known = [(one_line(preset["name"]), _standing_of_preset(preset)) for preset in presets]
        sections = [("Agents: /agent NAME [PATH] starts one", known), ("Live: /open ID", running)]
        self._view.app.push_screen(Page([section for section in sections if section[1]]))

    async def _close_named(self, name: str) -> None:
        tabs = [self._model.tasks[id] for id in self._model.tabs if id != NEW]
        named = [task for task in tabs if task.live and task.agent == name]
        named = [task for task in named if task.id == self._model.active] or named
        if len(named) > 1:
            raise SupError(
                Code.INVALID, f"several are {name}; name one of {', '.join(task.id for task in named)}"
            )
        self._close(named[0] if named else await self._call(self._client.get, name))

    def _close(self, task: Task) -> None:
        if not task.agent:
            raise SupError(Code.INVALID, f"{task.id} is no agent; /stop ends it, and ctrl+x hides its tab")
        self._end(task)

    def _end(self, task: Task) -> None:
        def close() -> None:
            self._window.hide(task.id)
            self._operations.begin_call(self._client.kill, task)

        self._confirm(task, "close", close)

    def _stop(self, task: Task) -> None:
        if task.agent and task.activity:
            self._operations.begin(self._operations.interrupt(task))
        elif task.live or task.leftovers:
            self._operations.begin_call(self._client.kill, task)
        else:
            self._toasts.say(f"{task.id} has ended already")

    def delete(self, task: Task) -> None:
        self._confirm(
            task, "delete", lambda: self._operations.begin_call(self._client.remove, task, force=True)
        )

    def _confirm(self, task: Task, verb: str, act: Callable[[], None]) -> None:
        """Acts at once, or asks first if the task or a descendant is still at work."""
        family = [task, *self._model.descendants(task.id)]
        if not any(is_working(member) or member.leftovers for member in family):
            act()
            return
        who = "is still at work" if is_working(task) else "has started work that goes on"
        question = f"{task.id} ({shortened(title_of(task), 40)}) {who}.\nStop and {verb} it?"
        self._view.app.push_screen(Confirm(question, verb), lambda agreed: act() if agreed else None)

    def _do_worktree(self, name: str) -> Awaitable[object]:
        task = self._view.record
        return self._start(None, agent=(task and task.agent) or "default", keep=True, worktree=name)

    def _do_run(self, line: str) -> Awaitable[object]:
        # A terminal, for colours and progress lines; but a pager would wait there for keys that never come.
        return self._start(line, pty=True, env={"PAGER": "cat", "GIT_PAGER": "cat"})

    def _do_rerun(self) -> Awaitable[object]:
        task = self._viewed()
        return self._in_new_tab(lambda: self._client.rerun(task))

    def _do_tasks(self) -> None:
        table = TaskTable(
            self._client,
            self._model.tasks,
            self._model.active,
            stop=self._stop,
            close=self._end,
            delete=self.delete,
        )
        self._view.app.push_screen(table, lambda id: self._window.action_open(id) if id else None)

    def _do_open(self, reference: str) -> Awaitable[object]:
        return self._in_new_tab(lambda: self._client.get(reference))

    def _do_stop(self) -> None:
        self._stop(self._viewed())

    def _do_resume(self) -> Awaitable[object]:
        return self._call(self._client.resume, self._viewed())

    def _do_allow(self, which: str) -> Awaitable[object]:
        if not re.fullmatch(r"|always|all|[0-9]{1,4}", which):
            raise SupError(Code.INVALID, f"usage: /allow {USAGES['/allow']}")
        return self._answer(which or "allow")

    def _do_deny(self) -> Awaitable[object]:
        return self._answer("deny")

    def _answer(self, choice: str) -> Awaitable[object]:
        task, permission_request = self._viewed(), self._view.permission_request
        if not permission_request and choice != "all":
            raise SupError(Code.WRONG_STATE, f"{task.id} is not asking for anything")
        return self._operations.answer(task, permission_request.id if permission_request else "", choice)

    def _do_delete(self) -> None:
        self.delete(self._viewed())

    async def _do_seen(self) -> None:
        unseen = [task for task in self._model.tasks.values() if self._is_listed(task) and is_news(task)]
        for task in unseen:
            await self._call(self._client.mark_seen, task)

    def _do_split(self, percent: str) -> None:
        if not re.fullmatch(r"[0-9]{1,3}", percent):
            raise SupError(Code.INVALID, "usage: /split PERCENT, such as /split 60")
        self._window.set_split(int(percent))

    def _do_help(self) -> None:
        self._view.app.push_screen(help_page())

    def _do_quit(self) -> None:
        self._view.app.exit()


def _standing_of_preset(preset: PresetStatus) -> str:
    if not preset["installed"]:
        return "not installed" + (f": {preset['install']}" if preset["install"] else "")
    return "ready, and the default" if preset["default"] else "ready"
