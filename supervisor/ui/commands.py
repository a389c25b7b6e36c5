"""Carries out the lines that are typed into the input."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Unpack

from sup.protocol.agent.options import option_for
from sup.protocol.agent.state import State
from sup.protocol.errors import Code, SupError, raise_first
from sup.protocol.jobspec import RunOptions
from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.protocol.text import shortened
from sup.supervisor.client import agents, control, queries, submit
from sup.supervisor.display.wording import is_news, is_working, left_queued_words, title_of
from sup.supervisor.ui.agent_line import RunParser, read_agent_line, words_of
from sup.supervisor.ui.attach import attach
from sup.supervisor.ui.command_list import USAGES, agent_commands, help_page
from sup.supervisor.ui.dialogs import Confirm, TaskTable
from sup.supervisor.ui.labels import find_task
from sup.supervisor.ui.model import NEW
from sup.supervisor.ui.pages import agents_page, rules_page, settings_page
from sup.supervisor.ui.parts import Parts
from sup.supervisor.ui.suggestions import mentioned_files

_COMMAND = re.compile(r"(/[\w:-]+)(?:\s+(.*))?", re.DOTALL)


class Commands:
    """Sends a line to the task in view, or runs the `_do_` method of the command that it names."""

    def __init__(self, window: Parts, parser: RunParser) -> None:
        self._window, self._parser = window, parser
        self._model, self._view = window.model, window.view
        self._tabs, self._toasts = window.tabs, window.toasts
        self._operations, self._starter = window.operations, window.starter
        self._connection, self._call = window.operations.connection, window.operations.call
        self._line = ""  # This is the line that was submitted last.

    def submit(self, text: str) -> None:
        """Acts on a line. It decides at once which task is meant, since another may be in view when it is sent."""
        window, task, self._line = self._window, self._view.record, text
        tab, found = self._model.active, _COMMAND.fullmatch(text.strip())
        said = text[1:] if text.startswith("//") else text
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
            elif task and (form := self._view.form) and not found:
                work = window.steering.fill_in(task, form, said)
            else:
                work = self._say(task, said)
        except SupError as error:
            self._tabs.give_back(tab, text)
            window.report(error)
        else:
            if work:
                self._operations.begin(self._or_give_back(work, tab, text))

    async def _or_give_back(self, work: Awaitable[object], tab: str, text: str) -> None:
        try:
            await work
        except SupError:
            self._tabs.give_back(tab, text)
            raise

    def _viewed(self) -> Task:
        if task := self._view.record:
            return task
        raise SupError(Code.INVALID, "this tab has no task yet; open one from the sidebar")

    def _say(self, task: Task | None, text: str) -> Awaitable[object] | None:
        if not text.strip() and not (task and task.live and not task.agent):
            return None
        if task and self._view.diff:  # The reader keeps their place, and may have more to say.
            self._toasts.say("Sent. esc goes back to the task, and these changes follow its work.")
            return self._send(task, text)
        if task:
            self._view.follow_end()
            return self._send(task, text)
        if self._model.starting:
            return self._send_once_started(self._model.starting, text)
        has_files = bool(mentioned_files(text, self._view.directory))
        starting = self._start(None if has_files else text, agent=self._new_agent(), keep=True)
        started = self._starter.keep_prompt(starting, self._line)
        return self._send_once_started(started, text) if has_files else started

    def _new_agent(self) -> str:
        return self._window.welcome.picked or "default"

    async def _send(self, task: Task, text: str) -> None:
        await self._operations.send(task, text)
        if task.status == Status.QUEUED:  # There is no log yet that could show the prompt.
            self._toasts.say(f"{task.id} is queued, and gets this when it starts.")

    async def _send_once_started(self, starting: Awaitable[Task], text: str) -> None:
        await self._send(await starting, text)

    def _start(self, command: str | None, **options: Unpack[RunOptions]) -> asyncio.Future[Task]:
        options.setdefault("cwd", self._view.directory)
        return self._starter.start(command, options, self._line)

    def _do_agent(self, argument: str) -> Awaitable[object] | None:
        name, _, rest = argument.partition(" ")
        if name in ("", "-h", "--help"):
            return self._show_agents()
        if name == "close" and rest.strip():
            return self._close_named(rest.strip())
        if name == "close":
            self._close(self._viewed())
            return None
        prompt, options = read_agent_line(argument, self._view.directory, self._parser)
        return self._start(prompt, **options)

    async def _show_agents(self) -> None:
        presets = await self._call(agents.presets, self._connection)
        self._view.app.push_screen(agents_page(presets, self._model.tasks.values(), self._parser))

    async def _close_named(self, name: str) -> None:
        tabs = [self._model.tasks[id] for id in self._model.tabs if id != NEW]
        named = [task for task in tabs if task.live and task.agent == name]
        named = [task for task in named if task.id == self._model.active] or named
        if len(named) > 1:
            raise SupError(
                Code.INVALID, f"several are {name}; name one of {', '.join(task.id for task in named)}"
            )
        self._close(named[0] if named else await self._call(find_task, self._connection, name))

    def _close(self, task: Task) -> None:
        if not task.agent:
            raise SupError(Code.INVALID, f"{task.id} is no agent; /stop ends it, and ctrl+x hides its tab")
        self._end(task)

    def _end(self, task: Task) -> None:
        def close() -> None:
            self._tabs.hide(task.id)
            self._operations.begin_call(control.kill, self._connection, task)

        self._confirm(task, "close", close)

    def _stop(self, task: Task) -> None:
        if task.agent and task.activity:
            self._operations.begin(self._operations.interrupt(task))
        elif task.live or task.leftovers:
            self._operations.begin_call(control.kill, self._connection, task)
        else:
            self._toasts.say(f"{task.id} has ended already")

    def delete(self, task: Task) -> None:
        self._confirm(task, "delete", lambda: self._operations.begin(self._window.reviewing.delete(task)))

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
        return self._start(None, agent=(task and task.agent) or self._new_agent(), keep=True, worktree=name)

    def _do_diff(self) -> Awaitable[object]:
        return self._window.reviewing.show_diff(self._viewed())

    def _do_merge(self, options: str) -> Awaitable[object]:
        return self._window.reviewing.merge(self._viewed(), self._parser.parse_merge(words_of(options)))

    def _do_restart(self, option: str) -> Awaitable[object]:
        if option not in ("", "--update-env"):
            raise SupError(Code.INVALID, f"usage: /restart {USAGES['/restart']}")
        return self._restart(self._viewed(), update_env=bool(option))

    async def _restart(self, task: Task, update_env: bool) -> None:
        self._view.follow_end()
        result = await self._call(control.restart_many, self._connection, [task], update_env)
        raise_first(result.errors)
        if result.left_alone:
            self._toasts.say(left_queued_words(task, update_env, "/resume") + ".")

    def _do_run(self, line: str) -> Awaitable[object]:
        # A terminal, for colours and progress lines; but a pager would wait there for keys that never come.
        return self._start(line, pty=True, env={"PAGER": "cat", "GIT_PAGER": "cat"})

    def _do_rerun(self) -> Awaitable[object]:
        task = self._viewed()
        return self._starter.in_new_tab(lambda: submit.rerun(self._connection, task))

    def _do_tasks(self) -> None:
        table = TaskTable(
            self._connection,
            self._model.tasks,
            self._model.active,
            stop=self._stop,
            close=self._end,
            delete=self.delete,
        )
        self._view.app.push_screen(table, lambda id: self._tabs.open(id) if id else None)

    def _do_open(self, reference: str) -> Awaitable[object]:
        return self._starter.in_new_tab(lambda: find_task(self._connection, reference))

    def _do_attach(self) -> Awaitable[None]:
        return self._attach(self._viewed())

    async def _attach(self, task: Task) -> None:
        if not task.live:
            raise SupError(Code.WRONG_STATE, f"{task.id} has ended; /rerun runs it again")
        if not (await self._call(queries.details, self._connection, task)).has_terminal:
            raise SupError(Code.UNSUPPORTED, f"{task.id} has no terminal; /run and `sup run --pty` give one")
        attach(self._view.app, self._connection.home.path, task.id)

    def _do_stop(self) -> None:
        self._stop(self._viewed())

    def _do_resume(self) -> Awaitable[object]:
        return self._call(control.resume, self._connection, self._viewed())

    def _do_allow(self, scope: str) -> Awaitable[object]:
        if not re.fullmatch(r"|exact|always|all|[0-9]{1,4}", scope):
            raise SupError(Code.INVALID, f"usage: /allow {USAGES['/allow']}")
        return self._window.steering.allow(self._viewed(), scope)

    def _do_deny(self, text: str) -> Awaitable[object]:
        return self._window.steering.deny(self._viewed(), text)

    def _viewed_state(self) -> State:
        task, conversation = self._viewed(), self._view.conversation
        if not conversation:
            raise SupError(Code.INVALID, f"{task.id} is no agent")
        return conversation.state

    def _do_rules(self, verb: str) -> Awaitable[object] | None:
        self._viewed_state()
        if verb == "revoke":
            return self._set(always="none")
        if verb:
            raise SupError(Code.INVALID, f"usage: /rules {USAGES['/rules']}")
        self.show_rules()
        return None

    def show_rules(self) -> None:
        if self._view.record and self._view.conversation:
            self._view.app.push_screen(rules_page(self._view.record, self._view.conversation.state))

    def _set(self, **values: str) -> Awaitable[object]:
        return self._call(control.set_values, self._connection, self._viewed(), values)

    def _do_name(self, name: str) -> Awaitable[object]:
        return self._set(name=name)

    def _do_mode(self, value: str) -> Awaitable[object] | None:
        return self._choose("mode", value)

    def _do_model(self, value: str) -> Awaitable[object] | None:
        return self._choose("model", value)

    def _choose(self, key: str, value: str) -> Awaitable[object] | None:
        option = option_for(self._viewed_state().options, key)
        if value:
            return self._set(**{key: value})
        if not (option and option.choices):
            raise SupError(Code.UNSUPPORTED, f"{self._viewed().id} has offered no {key} to choose")
        self._window.composer.begin(f"/{key} ")
        return None

    def _do_set(self, assignment: str) -> Awaitable[object]:
        key, equals, value = assignment.partition("=")
        if equals:
            return self._call(
                control.set_values, self._connection, self._viewed(), {key.strip(): value.strip()}
            )
        if assignment:
            raise SupError(Code.INVALID, f"usage: /set {USAGES['/set']}")
        return self._show_settings(self._viewed())

    async def _show_settings(self, task: Task) -> None:
        self._view.app.push_screen(settings_page(await self._call(agents.options, self._connection, task)))

    def _do_delete(self) -> None:
        self.delete(self._viewed())

    async def _do_seen(self) -> None:
        is_listed = self._window.sidebar.is_listed
        unseen = [task for task in self._model.tasks.values() if is_listed(task) and is_news(task)]
        await self._call(queries.mark_seen, self._connection, *unseen)

    def _do_split(self, percent: str) -> None:
        if not re.fullmatch(r"[0-9]{1,3}", percent):
            raise SupError(Code.INVALID, "usage: /split PERCENT, such as /split 60")
        self._window.set_split(int(percent))

    def _do_help(self) -> None:
        self._view.app.push_screen(help_page())

    def _do_quit(self) -> None:
        self._view.app.exit()
