"""Declares the requests that only an agent can be the subject of."""

from dataclasses import dataclass

from sup.protocol.codec import Json
from sup.protocol.messages import Request, Sending, TaskRequest
from sup.protocol.messages.reports import PermissionAnswer, TakenPrompts, TurnEnded
from sup.protocol.task import Task


@dataclass
class Preset:
    """Describes an agent that can be named. Its program is looked for on `path`, if that is set."""

    name: str
    command: list[str]
    path: str | None
    install: str | None
    source: str
    default: bool


class ListPresets(Request[list[Preset]], op="presets", reads_only=True):
    """Asks for the agents that can be named."""


@dataclass
class PromptQueued:
    """Gives the id under which a prompt's turn can be waited for."""

    task: Task
    prompt: str


class SendPrompt(TaskRequest[PromptQueued], op="prompt"):
    """Queues a prompt for an agent. Attachments are content blocks of the Agent Client Protocol."""

    text: str
    attachments: list[Json]
    interrupt: bool


@dataclass
class TurnOver:
    """Says how a turn ended. There is none if the task ended first."""

    task: Task
    turn: TurnEnded | None


class WaitForTurn(TaskRequest[TurnOver], op="turn", reads_only=True):
    """Waits for the end of the turn that answers a prompt."""

    sending = Sending.WAIT

    prompt: str


class AnswerPermission(TaskRequest[PermissionAnswer], op="answer"):
    """Answers one of an agent's permission requests, by default the oldest."""

    allow: bool
    permission_id: str | None = None
    option: int | None = None
    always: bool = False
    exact: bool = False
    reason: str | None = None


class AnswerQuestion(TaskRequest[PermissionAnswer], op="answer_question"):
    """Answers one of an agent's questions, with one typed value for each field."""

    values: list[str]
    question_id: str | None = None


class TakeBack(TaskRequest[TakenPrompts], op="take_back"):
    """Drops an agent's queued prompts, or the last of them, and asks for their texts."""

    only_last: bool
