"""Declares what sup's tools ask on behalf of an agent."""

from dataclasses import dataclass

from sup.protocol.codec import Json
from sup.protocol.messages import Request
from sup.protocol.task import Task

# The tool server of an agent that starts under `allow`, with a shell of its own, has this variable.
OWN_SHELL_VARIABLE = "SUP_OWN_SHELL"


@dataclass
class ToolContext:
    """Tells a tool call about the agent that it serves, if there is one."""

    agent: Task | None
    must_ask: bool
    is_one_shot: bool
    interrupts: int
    turn: str | None
    has_shell: bool = False
    # The user's settings for the agent's own shell are then all that stands in the way of a command.
    must_use_own_shell: bool = False


class GetToolContext(Request[ToolContext], op="tool.context", reads_only=True):
    """Asks about the agent that the caller is inside of."""


@dataclass
class Consent:
    """Says whether the user allowed a tool call."""

    allowed: bool


class AskConsent(Request[Consent], op="tool.ask"):
    """Asks the user whether a tool call may go ahead. `question` is an id, and the same one again waits on."""

    question: str
    tool_call: Json


class WithdrawConsentRequest(Request[None], op="tool.withdraw"):
    """Takes back the `AskConsent` with this `question`, if the user has not answered it."""

    question: str


class WaitAsTool(Request[Task], op="tool.wait", reads_only=True):
    """Waits for a task to end or an agent to be idle. It fails once the caller has had a further interrupt."""

    id: str
    interrupts: int


class LeaveForeground(Request[None], op="tool.background"):
    """Says that nobody waits for a foreground command any more. It is stopped, or goes on in the background."""

    id: str
    stop: bool
