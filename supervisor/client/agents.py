"""Talks to tasks: sends them input, keys and prompts, and answers what agents ask."""

import base64
import contextlib
import os
from collections.abc import Sequence
from typing import TypedDict

from sup.protocol.agent.options import Choice, Option
from sup.protocol.agent.question import spell
from sup.protocol.agent.summary import Setting, summarize_option
from sup.protocol.errors import Code, SupError, after_taking_effect
from sup.protocol.job_checks import PERMISSIONS, check_range
from sup.protocol.jobspec import INPUT_LIMIT, TerminalSize
from sup.protocol.messages.agents import (
    AnswerPermission,
    AnswerQuestion,
    ListPresets,
    PromptQueued,
    SendPrompt,
    TakeBack,
    WaitForTurn,
)
from sup.protocol.messages.control import TypeKeys, WriteInput
from sup.protocol.messages.reports import PermissionAnswer, TakenPrompt
from sup.protocol.task import Ref, Task
from sup.protocol.text import Word
from sup.protocol.units import Duration, format_size
from sup.protocol.wire import text_size
from sup.supervisor.client.connection import Connection, StartPolicy, deadline_after
from sup.supervisor.client.log.task_log import TaskLog, open_log
from sup.supervisor.client.paths import names_program
from sup.supervisor.client.prompts import as_prompt, attach, decode_prompt
from sup.supervisor.client.queries import details, get, id_of


def _as_bytes(line: str) -> bytes:
    try:
        return os.fsencode(line)
    except UnicodeError as error:
        raise SupError(Code.INVALID, f"the line cannot be encoded ({error}); send bytes instead") from error


def send(
    connection: Connection,
    id: Ref,
    text: str | bytes | None = None,
    *,
    eof: bool = False,
    files: Sequence[Word] = (),
    interrupt: bool = False,
) -> Task:
    """Queues a prompt for an agent, or writes to a shell task's stdin: a string as a line, bytes as they are.

    An agent that has ended is resumed first.
    """
    task = get(connection, id)
    if task.type == "agent" and not eof:
        return _prompt(connection, task, text, files, interrupt).task
    if task.type == "agent":
        raise SupError(
            Code.UNSUPPORTED, f"{task.id} is an agent, and has no end of input; `sup kill` ends it"
        )
    if files or interrupt:
        raise SupError(
            Code.UNSUPPORTED, f"{task.id} is a shell task; only an agent takes files or an interrupt"
        )
    data = _as_bytes(text) if isinstance(text, str) else text or b""
    if len(data) > INPUT_LIMIT:
        raise SupError(
            Code.TOO_LARGE, f"at most {format_size(INPUT_LIMIT)} can be sent at once; send it in parts"
        )
    if isinstance(text, str):
        data = _as_line(connection, task, data)
    return connection.call(WriteInput(task.id, base64.b64encode(data).decode(), eof))


def _as_line(connection: Connection, task: Task, text: bytes) -> bytes:
    """Ends a line of input. On a terminal, each line ends with what the Enter key sends."""
    return as_typed(text) + b"\r" if details(connection, task).has_terminal else text + b"\n"


def type_keys(connection: Connection, id: Ref, data: bytes = b"", size: Sequence[int] | None = None) -> None:
    """Passes keys, and a new size in columns and rows, to a task's terminal."""
    new_size = TerminalSize(*size) if size else None
    connection.call(TypeKeys(id_of(connection, id), base64.b64encode(data).decode(), new_size))


def _prompt(
    connection: Connection, id: Ref, text: str | bytes | None, files: Sequence[Word], interrupt: bool
) -> PromptQueued:
    prompt = as_prompt(decode_prompt(text) if isinstance(text, bytes) else text or "")
    attachments = attach(files, INPUT_LIMIT - text_size(prompt))
    if not prompt.strip() and not attachments:
        raise SupError(Code.INVALID, "the prompt is empty; give some text or a file")
    return connection.call(SendPrompt(id_of(connection, id), prompt, attachments, interrupt))


def ask(
    connection: Connection,
    id: Ref,
    text: str | bytes | None,
    *,
    files: Sequence[Word] = (),
    interrupt: bool = False,
    timeout: Duration | None = None,
) -> str:
    """Sends an agent a prompt, and returns its answer to that one. Raises if the turn did not end well."""
    deadline = deadline_after(timeout)
    sent = _prompt(connection, id, text, files, interrupt)
    with after_taking_effect("The prompt was sent, and may still take effect"):
        return _answer_to(connection, sent, deadline)


def _answer_to(connection: Connection, sent: PromptQueued, deadline: float | None) -> str:
    reply = connection.call(WaitForTurn(sent.task.id, sent.prompt), StartPolicy.AFTER_CRASH, deadline)
    task, turn = reply.task, reply.turn
    if turn is None:
        raise SupError(Code.AGENT, f"{task.id} ended before it answered: {task.detail or task.status}", task)
    if turn.error:
        raise SupError(Code.AGENT, f"{task.id}: {turn.error}", task)
    if turn.stop_reason == "cancelled":
        raise SupError(Code.INTERRUPTED, f"{task.id} was interrupted before it had answered", task)
    return open_log(connection, task).answer(sent.prompt)


def take_back(connection: Connection, id: Ref, *, last: bool = False) -> list[TakenPrompt]:
    """Drops an agent's queued prompts, or only the last, and returns them in their order."""
    request = TakeBack(id_of(connection, id), last)
    taken = connection.call(request)
    prompts = taken["prompts"]
    # The prompts that were taken must reach the caller, even if the agent ends before the rest can be.
    with contextlib.suppress(SupError):
        while taken["has_more"]:
            taken = connection.call(request)
            prompts = taken["prompts"] + prompts
    return prompts


def approve(
    connection: Connection,
    id: Ref,
    *,
    request: str | None = None,
    option: int | None = None,
    always: bool = False,
    exact: bool = False,
) -> PermissionAnswer:
    """Allows the agent's oldest permission request, or the one named, and returns what was answered."""
    check_range("option", option)
    if exact and not always:
        raise SupError(Code.INVALID, "--exact narrows --always; give both, or neither to allow it once")
    return connection.call(AnswerPermission(id_of(connection, id), True, request, option, always, exact))


def deny(
    connection: Connection,
    id: Ref,
    *,
    request: str | None = None,
    option: int | None = None,
    reason: str | None = None,
) -> PermissionAnswer:
    """Refuses the agent's oldest request or question, or the one named. A reason is its next prompt."""
    check_range("option", option)
    reason = as_prompt(reason) if reason and reason.strip() else None
    return connection.call(AnswerPermission(id_of(connection, id), False, request, option, reason=reason))


def answer(connection: Connection, id: Ref, *values: object, request: str | None = None) -> PermissionAnswer:
    """Answers the agent's oldest question, or the one named, with one value a field. None skips a field."""

    typed = ["" if value is None else spell(value) for value in values]
    if sum(map(text_size, typed)) > INPUT_LIMIT:
        raise SupError(Code.TOO_LARGE, f"an answer may have at most {format_size(INPUT_LIMIT)}")
    return connection.call(AnswerQuestion(id_of(connection, id), typed, request))


def options(connection: Connection, id: Ref) -> list[Setting]:
    """Lists the keys that `set` takes for this task, each with its value and its choices."""

    task = get(connection, id)
    found = [Option("name", task.name or ""), Option("priority", str(task.priority))]
    if task.type == "agent" or task.worktree:
        found.append(Option("check", check_in_force(connection, task) or ""))
    if task.type == "agent":
        state = TaskLog(connection, task).transcript().state
        rules = "; ".join(rule.scope for rule in state.rules)
        found += [
            Option("permissions", task.permissions or "", [Choice(each, each) for each in PERMISSIONS]),
            Option("always", rules or "none", [Choice("none", "none")]),
            *state.options,
        ]
    return list(map(summarize_option, found))


def check_in_force(connection: Connection, task: Task) -> str | None:
    """Gives the check of the task's worktree, or else, as when that is gone or out of reach, the task's own."""
    if task.worktree_path and not task.unreachable_since:
        from sup.protocol.messages.worktrees import GetCheck  # Only a worktree needs git.
        from sup.supervisor.client.worktrees import send_errand

        with contextlib.suppress(SupError):
            return send_errand(connection, task, GetCheck(task.id))
    return details(connection, task).check


class PresetStatus(TypedDict):
    """Describes an agent that can be named, as `sup presets --json` prints it."""

    name: str
    command: list[str]
    install: str | None
    source: str
    default: bool
    installed: bool


def presets(connection: Connection) -> list[PresetStatus]:
    """Lists the agents that can be named, and says whether each is installed."""
    return [
        PresetStatus(
            name=preset.name,
            command=preset.command,
            install=preset.install,
            source=preset.source,
            default=preset.default,
            installed=names_program(preset.command[0], None, preset.path),
        )
        for preset in connection.call(ListPresets())
    ]


def as_typed(data: bytes) -> bytes:
    """Ends each line with what the Enter key sends, as a terminal does for pasted text."""
    return data.replace(b"\r\n", b"\r").replace(b"\n", b"\r")
