"""What a line typed into the input does."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Unpack

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import RunOptions
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.protocol.text import one_line, shortened
from sup.supervisor.client.results import PresetStatus
from sup.supervisor.display.wording import is_news, is_working, standing_of, title_of
from sup.supervisor.ui import keys
from sup.supervisor.ui.dialogs import Confirm, Page, TaskTable
from sup.supervisor.ui.marks import MARKS
from sup.supervisor.ui.panels import NEW
from sup.supervisor.ui.suggestions import Suggestion, file_suggestions, mentioned_files, starting_with
from sup.supervisor.ui.workspace import files_in

if TYPE_CHECKING:
    from sup.supervisor.ui.window import Window

COMMANDS = [
    Suggestion("/agent", "[NAME [PATH]]", "start an agent in a new tab, or list them"),
    Suggestion("/agent close", "[NAME]", "end this agent and its children"),
    Suggestion("/worktree", "NAME", "start an agent in a git worktree"),
    Suggestion("/run", "CMD", "run a command in a new tab"),
    Suggestion("/tasks", "", "the table, with output and stop"),
    Suggestion("/open", "ID", "open a task's tab"),
    Suggestion("/stop", "", "end this agent's turn, or this command"),
    Suggestion("/resume", "", "go on with a held, queued, paused or ended task"),
    Suggestion("/rerun", "", "run this task again, in a new tab"),
    Suggestion("/allow", "[always|all|N]", "allow once, this kind, all, or pick an option"),
    Suggestion("/deny", "", "refuse what this agent asks"),
    Suggestion("/delete", "", "stop this task, and delete it with its output"),
    Suggestion("/seen", "", "clear the checks in the sidebar"),
    Suggestion("/split", "PERCENT", "the conversation's share of the width"),
    Suggestion("/help", "", "all keys and commands"),
    Suggestion("/quit", "", "quit; every task runs on"),
]
_USAGES = {command.text: command.usage for command in COMMANDS}
_COMMAND = re.compile(r"(/[\w:-]+)(?:\s+(.*))?", re.DOTALL)
_FRESH_FILES = 5.0


class Commands:
    def __init__(self, window: "Window") -> None:
        self._window, self._operations = window, window.operations
        self._client, self._call = window.operations.client, window.operations.call
        self._presets: list[PresetStatus] = []
        self._files: tuple[str, float, list[str]] = ("", 0, [])
        self.starting: asyncio.Future[Task] | None = None  # the task that the new tab waits for

    def submit(self, text: str) -> None:
        """Decides here and now which task is meant: by the time of sending, another may be in view."""
        window, task = self._window, self._window.view.record
        tab, found = window.active, _COMMAND.fullmatch(text.strip())
        window.toasts.withdraw(None)  # what was said about the line before
        try:
            if found and found[1] in _USAGES:
                usage, argument = _USAGES[found[1]], found[2] or ""
                if (argument and not usage) or (not argument and usage[:1].isalpha()):
                    raise SupError(Code.INVALID, f"usage: {found[1]} {usage}")
                work = getattr(self, f"_do_{found[1][1:]}")(*[argument] * bool(usage))
            elif found and found[1] not in [own.text for own in self._own_commands()]:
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

    def suggest(self, typed: str) -> list[Suggestion]:
        task, directory = self._window.view.record, self._window.directory
        if typed.startswith("@"):
            if task and not task.agent:
                return []
            if self._files[0] != directory or time.monotonic() - self._files[1] > _FRESH_FILES:
                self._files = (
                    directory,
                    time.monotonic(),
                    self._files[2] if self._files[0] == directory else [],
                )
                self._operations.begin(self._list_files(directory))
            return file_suggestions(typed, directory, self._files[2])
        if typed == "/":
            self._operations.begin(self._list_presets())
        agents = [
            Suggestion(f"/agent {one_line(p['name'])}", "[PATH]") for p in self._presets if p["installed"]
        ]
        offered = starting_with(typed, COMMANDS + agents + self._own_commands())
        return [] if typed.endswith(" ") else offered

    async def _list_files(self, directory: str) -> None:
        files = await self._call(files_in, directory)
        if self._files[0] == directory:
            self._files = directory, time.monotonic(), files
            self._window.composer.offer()

    async def _list_presets(self) -> None:
        self._presets = await self._call(self._client.presets)

    def _own_commands(self) -> list[Suggestion]:
        conversation = self._window.view.conversation
        offered = conversation.state["commands"] if conversation else []
        names = [(f"/{one_line(command['name'])}", command["description"]) for command in offered]
        return [Suggestion("/" * (name in _USAGES) + name, "", meaning) for name, meaning in names]

    def _viewed(self) -> Task:
        if task := self._window.view.record:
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
        if mentioned_files(text, self._window.directory):
            return self._send_once_started(self._start(None, agent="default", keep=True), text)
        return self._start(text, agent="default", keep=True)

    async def _send(self, task: Task, text: str) -> None:
        await self._operations.send(task, text)
        if task.status == Status.QUEUED:  # so there is no log yet that could show it
            self._window.toasts.say(f"{task.id} is queued, and gets this when it starts.")

    async def _send_once_started(self, starting: Awaitable[Task], text: str) -> None:
        await self._send(await starting, text)

    def _start(self, command: str | None, **options: Unpack[RunOptions]) -> asyncio.Future[Task]:
        options.setdefault("cwd", self._window.directory)
        options["no_parent"] = True
        return self._in_new_tab(lambda: self._client.start(command, options))

    def _in_new_tab(self, make: Callable[[], Task]) -> asyncio.Future[Task]:
        """Turns to the new tab at once, so that what is typed next cannot reach the task before it."""
        window, before = self._window, self._window.active
        draft = window.saved.get(f"draft {NEW}", "")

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
                window.adopt(task, is_latest)
                return task
            finally:
                window.give_back(NEW, draft)

        starting = self.starting = asyncio.ensure_future(start())
        window.action_open(NEW)
        window.composer.set_text("")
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
        directory = os.path.join(self._window.directory, os.path.expanduser(rest.strip()))
        if not os.path.isdir(directory):
            raise SupError(Code.INVALID, f"no such directory: {directory}")
        return self._start(None, agent=name, keep=True, cwd=directory)

    async def _show_agents(self) -> None:
        await self._list_presets()
        live = [task for task in self._window.tasks.values() if task.agent and task.live]
        running = [(task.id, f"{task.agent} · {standing_of(task)} · {title_of(task)}") for task in live]
        known = [(one_line(preset["name"]), _standing_of_preset(preset)) for preset in self._presets]
        sections = [("Agents: /agent NAME [PATH] starts one", known), ("Live: /open ID", running)]
        self._window.app.push_screen(Page([section for section in sections if section[1]]))

    async def _close_named(self, name: str) -> None:
        tabs = [self._window.tasks[id] for id in self._window.tabs if id != NEW]
        kin = [task for task in tabs if task.live and task.agent == name]
        kin = [task for task in kin if task.id == self._window.active] or kin
        if len(kin) > 1:
            raise SupError(
                Code.INVALID, f"several are {name}; name one of {', '.join(task.id for task in kin)}"
            )
        self._close(kin[0] if kin else await self._call(self._client.get, name))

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
            self._window.toasts.say(f"{task.id} has ended already")

    def delete(self, task: Task) -> None:
        self._confirm(
            task, "delete", lambda: self._operations.begin_call(self._client.remove, task, force=True)
        )

    def _confirm(self, task: Task, verb: str, act: Callable[[], None]) -> None:
        family = [task, *self._window.descendants(task.id)]
        if not any(is_working(member) or member.leftovers for member in family):
            return act()
        who = "is still at work" if is_working(task) else "has started work that goes on"
        question = f"{task.id} ({shortened(title_of(task), 40)}) {who}.\nStop and {verb} it?"
        self._window.app.push_screen(Confirm(question, verb), lambda agreed: act() if agreed else None)
        return None

    def _do_worktree(self, name: str) -> Awaitable[object]:
        task = self._window.view.record
        return self._start(None, agent=(task and task.agent) or "default", keep=True, worktree=name)

    def _do_run(self, line: str) -> Awaitable[object]:
        # A terminal, for colours and progress lines; but a pager would wait there for keys that never come.
        return self._start(line, pty=True, env={"PAGER": "cat", "GIT_PAGER": "cat"})

    def _do_rerun(self) -> Awaitable[object]:
        task = self._viewed()
        return self._in_new_tab(lambda: self._client.rerun(task))

    def _do_tasks(self) -> None:
        window = self._window
        table = TaskTable(
            self._client, window.tasks, window.active, stop=self._stop, close=self._end, delete=self.delete
        )
        window.app.push_screen(table, lambda id: window.action_open(id) if id else None)

    def _do_open(self, reference: str) -> Awaitable[object]:
        return self._in_new_tab(lambda: self._client.get(reference))

    def _do_stop(self) -> None:
        self._stop(self._viewed())

    def _do_resume(self) -> Awaitable[object]:
        return self._call(self._client.resume, self._viewed())

    def _do_allow(self, which: str) -> Awaitable[object]:
        if not re.fullmatch(r"|always|all|[0-9]{1,4}", which):
            raise SupError(Code.INVALID, f"usage: /allow {_USAGES['/allow']}")
        return self._answer(which or "allow")

    def _do_deny(self) -> Awaitable[object]:
        return self._answer("deny")

    def _answer(self, choice: str) -> Awaitable[object]:
        task, permission_request = self._viewed(), self._window.view.permission_request
        if not permission_request and choice != "all":
            raise SupError(Code.WRONG_STATE, f"{task.id} is not asking for anything")
        return self._operations.answer(task, permission_request["id"] if permission_request else "", choice)

    def _do_delete(self) -> None:
        self.delete(self._viewed())

    async def _do_seen(self) -> None:
        for task in list(
            filter(is_news, filter(self._window.sidebar.is_listed, self._window.tasks.values()))
        ):
            await self._call(self._client.mark_seen, task)

    def _do_split(self, percent: str) -> None:
        if not re.fullmatch(r"[0-9]{1,3}", percent):
            raise SupError(Code.INVALID, "usage: /split PERCENT, such as /split 60")
        self._window.set_split(int(percent))

    def _do_help(self) -> None:
        self._window.action_help()

    def _do_quit(self) -> None:
        self._window.app.exit()


def _standing_of_preset(preset: PresetStatus) -> str:
    if not preset["installed"]:
        return "not installed" + (f": {preset['install']}" if preset["install"] else "")
    return "ready, and the default" if preset["default"] else "ready"


def help_page() -> Page:
    return Page(
        [
            ("Keys", keys.OTHER_KEYS + [(key.keys, key.meaning) for key in keys.KEYS]),
            ("Commands", [(f"{command.text} {command.usage}", command.meaning) for command in COMMANDS]),
            ("In a prompt", [("@PATH", "attach a file or an image"), ("//TEXT", "send /TEXT as it is")]),
            ("Marks", [(glyph, meaning) for meaning, (glyph, _) in MARKS.items()]),
        ]
    )
