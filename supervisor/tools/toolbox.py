"""Carries out tool calls, for the MCP server and for the built-in agent."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import TypeVar

from sup.protocol.codec import Json
from sup.protocol.errors import Code, SupError, collected_notices
from sup.protocol.jobspec import RunOptions
from sup.protocol.task import Task
from sup.protocol.wire import new_id
from sup.supervisor.client import agents, control, queries, submit
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log.attempts import AttemptChoice, parse_attempt
from sup.supervisor.client.log.task_log import open_log
from sup.supervisor.client.tools import ToolSession
from sup.supervisor.tools import replies
from sup.supervisor.tools.catalog import LONGEST_WAIT, TOOLS, as_tool_call, check_call, needs_consent
from sup.supervisor.tools.replies import ToolReply

_Result = TypeVar("_Result")
_LISTED = 50
_LONGEST_DESCRIPTION = 1000
_EDITORS = (
    *("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GH_EDITOR", "HGEDITOR", "JJ_EDITOR"),
    *("SVN_EDITOR", "KUBE_EDITOR", "PSQL_EDITOR", "SUDO_EDITOR", "SYSTEMD_EDITOR"),
)
_PAGERS = ("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER", "SYSTEMD_PAGER", "PSQL_PAGER", "AWS_PAGER")
# Without a terminal, vim waits for ever at the end of its input. Scripted edits are done within the second.
_VIM_GIVES_UP = (
    "if !has('ttyin') | set shortmess+=A | "
    """execute 'autocmd SafeState * call timer_start(1000, {-> execute("cquit")})' | endif"""
)


class ToolRun:
    """Carries out one call, which another thread may cancel."""

    def __init__(self, consents: dict[str, str], cwd: str | None = None) -> None:
        self._connection = Connection()
        # A client's calls share this. It holds the questions that the user has yet to answer, by their call.
        self._consents = consents
        self._cwd = cwd
        self._began = time.monotonic()
        # This takes back what the call has begun, if the call is cancelled or interrupted.
        self._undo: Callable[[ToolSession], object] | None = None
        self._is_waiting = False
        self.is_cancelled = False

    def cancel(self) -> None:
        """Ends a wait. A start that is under way is seen through, so that no task is left unaccounted for."""
        self.is_cancelled = True
        if self._is_waiting:
            self._connection.close()

    def run(self, name: str, arguments: Json) -> ToolReply:
        try:
            given = check_call(name, TOOLS[name], arguments)
            self._session = ToolSession(self._connection)
            self._cwd = self._session.context.agent.cwd if self._session.context.agent else self._cwd
            if needs_consent(name) and (refusal := self._get_consent(name, given)):
                return refusal
            return _METHODS[name](self, **given)
        except SupError as error:
            if self._undo and (self.is_cancelled or error.code == Code.INTERRUPTED):
                with Connection() as connection, contextlib.suppress(SupError):
                    self._undo(ToolSession(connection))
            return replies.refusal(error.message)
        finally:
            self._connection.close()

    def _waiting(self, wait: Callable[[float], _Result], timeout: float | None) -> _Result | None:
        """Waits in a way that `cancel` can end, and returns None if the time ran out."""
        left = LONGEST_WAIT - (time.monotonic() - self._began)
        self._is_waiting = True
        try:
            if self.is_cancelled:
                raise SupError(Code.INTERRUPTED, "the call was cancelled")
            return wait(max(left if timeout is None else min(timeout, left), 0))
        except SupError as error:
            if error.code != Code.TIMEOUT:
                raise
            return None
        finally:
            self._is_waiting = False

    def _get_consent(self, name: str, given: Json) -> ToolReply | None:
        """Asks the user if that is needed, and returns a refusal unless the call may go ahead."""
        if not self._session.context.must_ask:
            return None
        # The turn is part of the key, because its end cancels its questions.
        call = json.dumps([self._session.context.turn, name, given], sort_keys=True)
        # A rule for every command is made for the agent's own shell, where the user's settings apply as well.
        shown = as_tool_call(name, given) | ({"kind": "other"} if self._session.context.has_shell else {})
        question = self._consents.pop(call, None) or new_id()
        self._undo = lambda session: session.withdraw(question)
        is_allowed = self._waiting(lambda left: self._session.ask_consent(question, shown, left), None)
        self._undo = None
        if is_allowed is None:
            self._consents[call] = question
            return replies.refusal(
                "The user has not yet answered whether you may. Make the same call again to wait on."
            )
        return None if is_allowed else replies.NOT_PERMITTED

    def _start(self, command: str | None, options: RunOptions, foreground: bool = False) -> Task:
        options.setdefault("cwd", self._cwd)
        if description := options.get("description"):
            options["description"] = description[:_LONGEST_DESCRIPTION]
        return submit.start(self._connection, command, options, inherit=True, foreground=foreground).task

    def _await(self, task: Task, timeout: float | None) -> Task:
        record = self._waiting(lambda left: self._session.wait(task, left), timeout)
        return record or queries.get(self._connection, task)

    def _report(
        self,
        task: Task,
        cursor: str | None = None,
        pattern: str | None = None,
        note: str = "",
        attempt: AttemptChoice = None,
    ) -> ToolReply:
        log = open_log(self._connection, task, attempt)
        reply = replies.outcome(log, cursor, pattern, note if log.task.live else "")
        queries.note_read(self._connection, log.task)
        return reply

    def _in_background(self, task: Task) -> str:
        how = f"TaskOutput with task_id {task.id} waits for it and returns its result."
        if not self._session.context.agent:
            return how
        if self._session.context.is_one_shot and task.type == "shell":
            return f"{how} Your run ends with this turn, and does not wait for it: wait now if you need the result."
        return f"{how} You will be told when it ends."

    def _bash(
        self,
        command: str,
        description: str | None = None,
        run_in_background: bool = False,
        timeout: float | None = None,
        stdin: bool = False,
    ) -> ToolReply:
        options = RunOptions(description=description, stdin=stdin, env=unattended_variables(stdin))
        task = self._start(command, options, not run_in_background)
        if run_in_background:
            return replies.message(f"Started {task.id} in the background. {self._in_background(task)}", task)
        self._undo = lambda session: session.abandon(task)
        if self._await(task, timeout).live:
            self._undo = None
            self._session.move_to_background(task)
        return self._report(task, note=f"It goes on in the background. {self._in_background(task)}")

    def _task(
        self,
        prompt: str,
        description: str | None = None,
        agent: str | None = None,
        run_in_background: bool = False,
        worktree: str | None = None,
        check: str | None = None,
    ) -> ToolReply:
        options = RunOptions(
            agent=agent or "default", description=description, worktree=worktree or None, check=check or None
        )
        with collected_notices() as notices:
            task = self._start(prompt, options)
        if run_in_background:
            reply = replies.message(f"Started {task.id} in the background. {self._in_background(task)}", task)
        else:
            self._await(task, None)
            reply = self._report(task, note=f"It goes on in the background. {self._in_background(task)}")
        return replies.with_notices(reply, notices)

    def _output(
        self,
        task_id: str,
        block: bool = True,
        timeout: float | None = None,
        cursor: str | None = None,
        filter: str | None = None,
        attempt: str | None = None,
    ) -> ToolReply:
        task, choice = queries.get(self._connection, task_id), parse_attempt(attempt or None)
        if block:
            self._await(task, timeout)
        return self._report(task, cursor, filter or None, attempt=choice)

    def _stop(self, task_id: str) -> ToolReply:
        result = control.kill_many(self._connection, [task_id])
        if result.errors:
            if result.errors[0].code != Code.NOT_FOUND:
                raise result.errors[0].as_error()
            return replies.message(
                f"There is no task {task_id[:80]!r}; nothing was stopped. TaskList lists them."
            )
        killed, *descendants = result.stopped
        task = killed.task
        queries.note_read(self._connection, task)
        lines = [f"Stopped {task.id}." if killed.was_live else f"Nothing to stop: {replies.standing(task)}."]
        if killed.leftovers:
            lines.append(f"Ended its {killed.leftovers} leftover processes.")
        if children := [descendant.task.id for descendant in descendants]:
            lines.append(replies.bounded(f"Stopped its child tasks {', '.join(children)}."))
        return replies.message(" ".join(lines), task)

    def _list(self, status: str | None = None) -> ToolReply:
        statuses = [word.strip() for word in status.split(",")] if status else None
        query = queries.limited(queries.matching(status=statuses), _LISTED)
        query.with_total = True
        listing = queries.listing(self._connection, query, _LISTED)
        return replies.table(listing.tasks, listing.more)

    def _send(self, task_id: str, text: str) -> ToolReply:
        target = queries.get(self._connection, task_id)
        if target.agent and not target.live:
            # A resumed agent is kept, so its parent would not wait for it, and could complete before it.
            return replies.refusal(f"{target.id} has ended ({target.status}); start another with Task.")
        # The permissions may have changed while the user was asked.
        if target.type == "shell" and ToolSession(self._connection).context.must_use_own_shell:
            return replies.refusal(
                "While your permissions are allow, TaskSend reaches only agents, since a command might run the "
                "line. Use your own shell tool."
            )
        try:
            task = agents.send(self._connection, task_id, text)
        except SupError as error:
            if error.code != Code.UNSUPPORTED:
                raise
            return replies.refusal(f"{task_id} takes no input; start it with Bash and stdin: true.")
        return replies.message(f"Sent to {task.id}. TaskOutput returns what comes of it.", task)

    def _spawn(self, name: str, path: str | None = None, prompt: str | None = None) -> ToolReply:
        cwd = os.path.join(self._cwd or "", os.path.expanduser(path or "."))
        task = self._start(prompt or None, RunOptions(agent="default", name=name, keep=True, cwd=cwd))
        return replies.message(
            f"Started {task.id} ({name}) in {task.cwd}. It stays; TaskSend prompts it.", task
        )


_METHODS: dict[str, Callable[..., ToolReply]] = {
    "Bash": ToolRun._bash,
    "Task": ToolRun._task,
    "TaskOutput": ToolRun._output,
    "TaskStop": ToolRun._stop,
    "TaskList": ToolRun._list,
    "TaskSend": ToolRun._send,
    "spawn_agent": ToolRun._spawn,
}


def unattended_variables(takes_input: bool) -> dict[str, str]:
    """Keeps a command that nobody can type at from waiting: an editor leaves its file, and a pager prints all.

    Programs have variables of their own, which outrank both their settings and the general ones.
    """
    variables = dict.fromkeys(_EDITORS, "true") | dict.fromkeys(_PAGERS, "cat")
    return variables if takes_input else variables | {"VIMINIT": _VIM_GIVES_UP}
