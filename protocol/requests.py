"""Declares every request that a client can make, with its name on the wire and the type of its reply.

Programs and tool servers of an earlier release go on sending their requests after an upgrade. So a field
may be added, with a default, but never renamed or removed.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

from sup.protocol import replies
from sup.protocol.codec import Key
from sup.protocol.jobspec import JobSpec, TerminalSize
from sup.protocol.jsonvalues import Json
from sup.protocol.reports import PermissionAnswer
from sup.protocol.task import Task

Reply = TypeVar("Reply")


class Request(Generic[Reply]):
    """Ties a request to its reply, so that the client and the handler are checked against the same type."""

    op: ClassVar[str]
    reply_type: ClassVar[Any]

    def __init_subclass__(cls, op: str) -> None:
        cls.op = op
        (cls.reply_type,) = get_args(cls.__orig_bases__[-1])  # type: ignore[attr-defined]


# Starting


@dataclass
class Submit(Request[list[Task]], op="submit"):
    """Stores all of the jobs or none, and replies once each runs, is queued or has failed to start."""

    jobs: list[JobSpec]
    environment: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Run(JobSpec, Request[Task], op="run"):
    """Submits one job, as clients of release 0.1 do."""

    environment: dict[str, str]


@dataclass
class Rerun(Request[Task], op="rerun"):
    """Runs a task again as a new one."""

    id: str


# Looking


@dataclass
class Get(Request[Task], op="get"):
    """Asks for one task's record."""

    id: str


@dataclass(kw_only=True)
class ListTasks(Request[replies.TaskPage], op="tasks"):
    """Asks for the matching tasks. `before` is the `next` of the page before."""

    status: list[str] | None = None
    type: str | None = None
    under: str | None = None
    search: str | None = None
    group: str | None = None
    ended_limit: int | None = None
    before: replies.PageEnd | None = None


@dataclass
class SelectAll(Request[list[str]], op="others"):
    """Asks for the ids of the live tasks that `--all` or `--group` means for this caller."""

    group: str | None = None


@dataclass
class ListProcesses(Request[dict[str, list[replies.ProcessInfo]]], op="processes"):
    """Asks for the processes of one task, or of every task. Whole commands cost more than names."""

    id: str | None
    commands: bool


@dataclass
class MarkSeen(Request[None], op="seen"):
    """Notes that a person has looked at the task."""

    id: str


@dataclass
class ListPresets(Request[list[replies.Preset]], op="presets"):
    """Asks for the agents that can be named."""


# Waiting


@dataclass
class Wait(Request[list[Task]], op="wait"):
    """Waits for the tasks to end, or with `any` for the first. Without ids it means all, or those of `group`."""

    ids: list[str] | None
    any: bool = False
    group: str | None = None


@dataclass
class Follow(Request[Task], op="follow"):
    """Waits until the log may have passed `position`, or the task is no longer as the caller saw it."""

    id: str
    position: int
    status: str
    detail: str | None


@dataclass
class ReadEvents(Request[replies.EventBatch], op="events"):
    """Asks for the events after number `since`, or after the latest."""

    since: int | None
    wait: bool


@dataclass
class WaitForTurn(Request[replies.TurnOver], op="turn"):
    """Waits for the end of the turn that answers a prompt."""

    id: str
    prompt: str


@dataclass
class WaitUntilIdle(Request[Task], op="idle"):
    """Waits until an agent is idle, needs input or has ended."""

    id: str


@dataclass
class WaitForPermissionRequest(Request[list[Task]], op="asking"):
    """Waits until an agent that holds these tasks up has a permission request that is not `known`.

    A known one is written as the task's id, a space, and the permission request's id.
    """

    ids: list[str] | None
    known: list[str]


# Acting


@dataclass
class Kill(Request[replies.Killed], op="kill"):
    """Ends tasks with their descendants, and waits for that. Without ids it means all, or those of `group`."""

    ids: list[str] | None
    grace: float | None = None
    group: str | None = None


@dataclass
class Signal(Request[replies.Acted], op="signal"):
    """Sends one signal to the main process."""

    id: str
    signal: int


@dataclass
class Interrupt(Request[replies.Acted], op="interrupt"):
    """Ends an agent's turn, or sends a shell task SIGINT."""

    id: str


@dataclass
class Pause(Request[replies.Acted], op="pause"):
    """Freezes a task's tree."""

    id: str


@dataclass
class Resume(Request[replies.Acted], op="resume"):
    """Thaws a task, starts a queued one now, or continues an agent."""

    id: str


@dataclass
class WriteInput(Request[replies.Acted], op="input"):
    """Writes base64 `data` to a shell task's stdin."""

    id: str
    data: str
    eof: bool


@dataclass
class TypeKeys(Request[None], op="keys"):
    """Passes base64 `data`, and a new size, to a task's terminal."""

    id: str
    data: str
    size: TerminalSize | None = None


@dataclass
class SendPrompt(Request[replies.PromptQueued], op="prompt"):
    """Queues a prompt for an agent. Attachments are content blocks of the Agent Client Protocol."""

    id: str
    text: str
    attachments: list[Json]
    interrupt: bool


@dataclass
class AnswerPermission(Request[PermissionAnswer], op="answer"):
    """Answers one of an agent's permission requests, by default the oldest."""

    id: str
    allow: bool
    permission_id: Annotated[str | None, Key("request")] = None
    option: int | None = None
    always: bool = False


@dataclass
class SetPermissions(Request[replies.Acted], op="permissions"):
    """Changes the rule by which an agent's permission requests are answered."""

    id: str
    permissions: str


@dataclass
class Remove(Request[replies.Removed], op="remove"):
    """Deletes ended tasks and their output."""

    ids: list[str]


@dataclass
class Clean(Request[replies.Removed], op="clean"):
    """Deletes the ended tasks that nobody needs any more."""

    all: bool
    older_than: float | None = None


# Groups


@dataclass
class ListGroups(Request[list[replies.GroupStatus]], op="groups"):
    """Asks for every group."""


@dataclass
class ChangeGroup(Request[replies.GroupStatus], op="group"):
    """Makes or changes a group. With neither change it only asks for the group."""

    name: str
    parallel: int | None = None
    paused: bool | None = None


@dataclass
class RemoveGroup(Request[None], op="group.remove"):
    """Deletes a group that has no live task."""

    name: str


# What sup's tools ask on behalf of an agent


@dataclass
class GetToolContext(Request[replies.ToolContext], op="tool.context"):
    """Asks about the agent that the caller is inside of."""


@dataclass
class AskConsent(Request[replies.Consent], op="tool.ask"):
    """Asks the user whether a tool call may go ahead. The same `question` again goes on waiting."""

    question: str
    tool_call: Json


@dataclass
class WithdrawQuestion(Request[None], op="tool.withdraw"):
    """Takes back a question that the user has not answered."""

    question: str


@dataclass
class WaitAsTool(Request[Task], op="tool.wait"):
    """Waits for a task to end or an agent to be idle. It fails once the caller has had a further interrupt."""

    id: str
    interrupts: int


@dataclass
class LeaveForeground(Request[None], op="tool.background"):
    """Says that nobody waits for a foreground command any more. It is stopped, or goes on in the background."""

    id: str
    stop: bool


@dataclass
class NoteRead(Request[None], op="tool.read"):
    """Notes that an agent has read how its child ended, so that it is not told again."""

    id: str


# The supervisor itself


@dataclass
class GetDaemonStatus(Request[replies.DaemonStatus], op="daemon.status"):
    """Asks about the supervisor."""


@dataclass
class StopDaemon(Request[replies.DaemonStatus], op="daemon.stop"):
    """Makes the supervisor exit after this reply. Tasks run on."""
