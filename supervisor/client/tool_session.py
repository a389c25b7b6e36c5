"""The requests that a tool call makes on behalf of the agent that it serves."""

import time

from sup.protocol.jsonvalues import Json
from sup.protocol.task import Task
from sup.supervisor.client.api import Client
from sup.supervisor.client.connection import StartPolicy


class ToolSession:
    def __init__(self, client: Client) -> None:
        self._call = client.connection.call
        context = self._call("tool.context")
        self.agent = Task(**context["agent"]) if context["agent"] else None
        self.must_ask: bool = context["must_ask"]
        self.is_one_shot: bool = context["is_one_shot"]
        self.turn: str | None = context["turn"]
        self._interrupts = context["interrupts"]

    def ask(self, question: str, tool_call: Json, timeout: float) -> Json:
        deadline = time.monotonic() + timeout
        return dict(
            self._call("tool.ask", StartPolicy.AT_FIRST, deadline, question=question, tool_call=tool_call)
        )

    def withdraw(self, question: str) -> None:
        self._call("tool.withdraw", question=question)

    def wait(self, task: Task, timeout: float) -> Json:
        """Until the task has ended or its turn is over. Raises if the agent is interrupted meanwhile."""
        deadline = time.monotonic() + timeout
        return dict(
            self._call("tool.wait", StartPolicy.AT_FIRST, deadline, id=task.id, interrupts=self._interrupts)
        )

    def move_to_background(self, task: Task) -> None:
        self._call("tool.background", id=task.id, stop=False)

    def abandon(self, task: Task) -> None:
        self._call("tool.background", id=task.id, stop=True)
