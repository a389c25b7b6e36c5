"""Makes the requests that a tool call needs on behalf of the agent that it serves."""

import time

from sup.protocol.codec import Json
from sup.protocol.messages.tools import (
    AskConsent,
    GetToolContext,
    LeaveForeground,
    WaitAsTool,
    WithdrawConsentRequest,
)
from sup.protocol.task import Task
from sup.supervisor.client.connection import Connection, StartPolicy


class ToolSession:
    """Serves one tool call. `context` describes the calling agent as it was when the call began."""

    def __init__(self, connection: Connection) -> None:
        self._call = connection.call
        self.context = self._call(GetToolContext())

    def ask_consent(self, question: str, tool_call: Json, timeout: float) -> bool:
        """Waits for the user to say whether the call may go ahead. The same question again waits on."""
        request = AskConsent(question, tool_call)
        return self._call(request, StartPolicy.AT_FIRST, time.monotonic() + timeout).allowed

    def withdraw(self, question: str) -> None:
        self._call(WithdrawConsentRequest(question))

    def wait(self, task: Task, timeout: float) -> Task:
        """Waits until the task has ended or its turn is over. Raises if the agent is interrupted meanwhile."""
        request = WaitAsTool(task.id, self.context.interrupts)
        return self._call(request, StartPolicy.AT_FIRST, time.monotonic() + timeout)

    def move_to_background(self, task: Task) -> None:
        self._call(LeaveForeground(task.id, stop=False))

    def abandon(self, task: Task) -> None:
        """Stops a foreground command that nobody waits for any more."""
        self._call(LeaveForeground(task.id, stop=True))
