"""Holds the part of `Client` that writes to tasks and answers agents."""

import base64
import contextlib
import os
from collections.abc import Sequence

from sup.protocol import replies, requests
from sup.protocol.errors import Code, SupError
from sup.protocol.job_checks import check_range
from sup.protocol.jobspec import INPUT_LIMIT, TerminalSize, Word
from sup.protocol.reports import PermissionAnswer, TakenPrompt
from sup.protocol.task import Ref, Task
from sup.protocol.text import decode_prompt
from sup.protocol.units import format_size
from sup.protocol.wire import text_size
from sup.supervisor.client.base import ClientBase, Duration, deadline_after
from sup.supervisor.client.connection import StartPolicy
from sup.supervisor.client.consequence import after_taking_effect
from sup.supervisor.client.lines import as_typed
from sup.supervisor.client.prompts import as_prompt, attach


def _as_bytes(line: str) -> bytes:
    try:
        return os.fsencode(line)
    except UnicodeError as error:
        raise SupError(Code.INVALID, f"the line cannot be encoded ({error}); send bytes instead") from error


class Messaging(ClientBase):
    """Sends input, keys, prompts and answers to permission requests and questions."""

    def send(
        self,
        id: Ref,
        text: str | bytes | None = None,
        *,
        eof: bool = False,
        files: Sequence[Word] = (),
        interrupt: bool = False,
    ) -> Task:
        """Queues a prompt for an agent, or writes to a shell task's stdin: a string as a line, bytes as they are."""
        task = self.get(id)
        if task.type == "agent" and not eof:
            return self._prompt(task, text, files, interrupt).task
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
            data = self._as_line(task, data)
        return self._call(requests.WriteInput(task.id, base64.b64encode(data).decode(), eof)).task

    def _as_line(self, task: Task, text: bytes) -> bytes:
        """Ends a line of input. On a terminal, each line ends with what the Enter key sends."""
        return as_typed(text) + b"\r" if self.details(task).has_terminal else text + b"\n"

    def type_keys(self, id: Ref, data: bytes = b"", size: Sequence[int] | None = None) -> None:
        """Passes keys, and a new size in columns and rows, to a task's terminal."""
        new_size = TerminalSize(*size) if size else None
        self._call(requests.TypeKeys(self.id_of(id), base64.b64encode(data).decode(), new_size))

    def _prompt(
        self, id: Ref, text: str | bytes | None, files: Sequence[Word], interrupt: bool
    ) -> replies.PromptQueued:
        prompt = as_prompt(decode_prompt(text) if isinstance(text, bytes) else text or "")
        attachments = attach(files, INPUT_LIMIT - text_size(prompt))
        if not prompt.strip() and not attachments:
            raise SupError(Code.INVALID, "the prompt is empty; give some text or a file")
        return self._call(requests.SendPrompt(self.id_of(id), prompt, attachments, interrupt))

    def ask(
        self,
        id: Ref,
        text: str | bytes | None,
        *,
        files: Sequence[Word] = (),
        interrupt: bool = False,
        timeout: Duration | None = None,
    ) -> str:
        """Sends an agent a prompt, and returns its answer to that one. Raises if the turn did not end well."""
        deadline = deadline_after(timeout)
        sent = self._prompt(id, text, files, interrupt)
        with after_taking_effect("The prompt was sent, and may still take effect"):
            return self._answer_to(sent, deadline)

    def _answer_to(self, sent: replies.PromptQueued, deadline: float | None) -> str:
        reply = self._call(requests.WaitForTurn(sent.task.id, sent.prompt), StartPolicy.AFTER_CRASH, deadline)
        task, turn = reply.task, reply.turn
        if turn is None:
            raise SupError(
                Code.AGENT, f"{task.id} ended before it answered: {task.detail or task.status}", task
            )
        if turn.error:
            raise SupError(Code.AGENT, f"{task.id}: {turn.error}", task)
        if turn.stop_reason == "cancelled":
            raise SupError(Code.INTERRUPTED, f"{task.id} was interrupted before it had answered", task)
        return self.log(task).answer(sent.prompt)

    def take_back(self, id: Ref, *, last: bool = False) -> list[TakenPrompt]:
        """Drops an agent's queued prompts, or only the last, and returns them in their order."""
        request = requests.TakeBack(self.id_of(id), last)
        taken = self._call(request)
        prompts = taken["prompts"]
        # The prompts that were taken must reach the caller, even if the agent ends before the rest can be.
        with contextlib.suppress(SupError):
            while taken["has_more"]:
                taken = self._call(request)
                prompts = taken["prompts"] + prompts
        return prompts

    def approve(
        self,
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
        return self._call(requests.AnswerPermission(self.id_of(id), True, request, option, always, exact))

    def deny(
        self, id: Ref, *, request: str | None = None, option: int | None = None, reason: str | None = None
    ) -> PermissionAnswer:
        """Refuses the agent's oldest request or question, or the one named. A reason is its next prompt."""
        check_range("option", option)
        reason = as_prompt(reason) if reason and reason.strip() else None
        return self._call(requests.AnswerPermission(self.id_of(id), False, request, option, reason=reason))

    def answer(self, id: Ref, *values: object, request: str | None = None) -> PermissionAnswer:
        """Answers the agent's oldest question, or the one named, with one value a field. None skips a field."""
        from sup.protocol.agent.question import spell  # Few commands need the agents' types.

        typed = ["" if value is None else spell(value) for value in values]
        if sum(map(text_size, typed)) > INPUT_LIMIT:
            raise SupError(Code.TOO_LARGE, f"an answer may have at most {format_size(INPUT_LIMIT)}")
        return self._call(requests.AnswerQuestion(self.id_of(id), typed, request))
