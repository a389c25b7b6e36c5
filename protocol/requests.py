"""Declares the requests that a client can make, each with its name on the wire and the type of its reply.

Programs and tool servers of an earlier release go on sending their requests after an upgrade. So a field
may be added, with a default, but never renamed or removed.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar, dataclass_transform, get_args

from sup.protocol import replies
from sup.protocol.codec import Key
from sup.protocol.jobspec import Batch, JobSpec, TerminalSize
from sup.protocol.jsonvalues import Json
from sup.protocol.reports import PermissionAnswer, TakenPrompts
from sup.protocol.task import Task
from sup.protocol.template import Line, Place, Template

Reply = TypeVar("Reply")


@dataclass_transform(eq_default=False)
class Request(Generic[Reply]):
    """Ties a request to its reply, so that the client and the handler are checked against the same type.

    Each subclass becomes a dataclass.
    """

    op: ClassVar[str]
    reply_type: ClassVar[Any]

    def __init_subclass__(cls, op: str) -> None:
        cls.op = op
        (cls.reply_type,) = get_args(cls.__orig_bases__[-1])  # type: ignore[attr-defined]
        dataclass(cls, eq=False, repr=False)


# Starting


class Submit(Request[list[Task]], op="submit"):
    """Stores all of the jobs or none, and replies once each runs, is queued or has failed to start."""

    jobs: list[JobSpec]
    environment: dict[str, str]


class Run(Request[Task], op="run"):
    """Submits one job, as clients of release 0.1 do. They send the job's keys beside `environment`."""

    job: JobSpec
    environment: dict[str, str]


class SubmitBatch(Request[replies.BatchQueued], op="batch"):
    """Stores a job for each line, or none. `places` has one for each line, or none if the template's serves."""

    template: Template
    lines: list[Line]
    places: list[Place]
    parallel: int | None
    environment: dict[str, str]


class Rerun(Request[Task], op="rerun"):
    """Runs a task again as a new one."""

    id: str


# Looking


class Get(Request[Task], op="get"):
    """Asks for one task's record."""

    id: str


class GetDetails(Request[replies.TaskDetails], op="details"):
    """Asks for a task's slot, limits and restart policy."""

    id: str


class ListTasks(Request[replies.TaskPage], op="tasks"):
    """Asks for the matching tasks. `before` is the `next` of the page before.

    With `queued_limit`, only so many queued tasks come, after the running ones and in the order of starting.
    """

    status: list[str] | None = None
    type: str | None = None
    under: str | None = None
    search: str | None = None
    group: str | None = None
    ended_limit: int | None = None
    before: int | None = None
    host: str | None = None
    queued_limit: int | None = None
    with_counts: bool = False


class ListBatch(Request[list[Task]], op="batch.tasks"):
    """Asks for the next records of a batch, after the task with this number."""

    batch: Batch
    after: int


class SelectAll(Request[list[str]], op="others"):
    """Asks for the ids of the live tasks that `--all` or `--group` means for this caller.

    For a kill, ended tasks that still have processes count too. For a wait, so do tasks that the caller may
    not change.
    """

    group: str | None = None
    purpose: Literal["kill", "wait"] | None = None
    is_local: bool | None = None


class Select(Request[list[str]], op="select"):
    """Asks for the ids of the tasks of a group and a status, oldest first, without the caller's own lineage."""

    group: str | None
    status: list[str] | None


class ListProcesses(Request[dict[str, list[replies.ProcessInfo]]], op="processes"):
    """Asks for the processes of one task, or of every task. Whole commands cost more than names."""

    id: str | None
    commands: bool


class MarkSeen(Request[None], op="seen"):
    """Notes that a person has looked at the task, and at any `others`."""

    id: str
    others: list[str] | None = None


class ListPresets(Request[list[replies.Preset]], op="presets"):
    """Asks for the agents that can be named."""


# Waiting


class Wait(Request[list[Task]], op="wait"):
    """Waits for the tasks to end, or with `any` for the first. Without ids it means all, or those of `group`."""

    ids: list[str] | None
    any: bool = False
    group: str | None = None


class Follow(Request[Task], op="follow"):
    """Waits until the log may have passed `position`, or the task is no longer as the caller saw it."""

    id: str
    position: int
    status: str
    detail: str | None


class FollowBatch(Request[replies.BatchNews], op="batch.follow"):
    """Waits until tasks of a batch have ended since the `cursor` of the last reply, or none is live."""

    batch: Batch
    cursor: int
    marks_seen: bool


class ReadEvents(Request[replies.EventBatch], op="events"):
    """Asks for the events after number `since`, or after the latest."""

    since: int | None
    wait: bool


class ReadChanges(Request[replies.Changes], op="changes"):
    """Asks for the events after number `since`, with their tasks' records.

    With `wait`, it replies once there may be an event, or one of the logs may have passed its position.
    """

    since: int
    wait: bool
    positions: dict[str, int]


class WaitForTurn(Request[replies.TurnOver], op="turn"):
    """Waits for the end of the turn that answers a prompt."""

    id: str
    prompt: str


class WaitUntilIdle(Request[Task], op="idle"):
    """Waits until an agent is idle, needs input or has ended."""

    id: str


class WaitUntilReady(Request[list[Task]], op="ready"):
    """Waits until the tasks are ready, or one has ended. Without ids it means all that can be, or those of `group`."""

    ids: list[str] | None
    group: str | None = None


class WaitForPermissionRequest(Request[list[Task]], op="asking"):
    """Waits until an agent that holds these tasks up has a permission request that is not `known`.

    A known one is written as the task's id, a space, and the permission request's id.
    """

    ids: list[str] | None
    known: list[str]


# Acting


class Kill(Request[replies.Killed], op="kill"):
    """Ends tasks with their descendants, and waits for that. Without ids it means all, or those of `group`."""

    ids: list[str] | None
    grace: float | None = None
    group: str | None = None


class Restart(Request[replies.Restarted], op="restart"):
    """Gives each task another attempt, with this environment if there is one, and replies once they run or wait."""

    ids: list[str]
    environment: dict[str, str] | None = None


class Signal(Request[replies.Acted], op="signal"):
    """Sends one signal to the main process."""

    id: str
    signal: int


class Interrupt(Request[replies.Acted], op="interrupt"):
    """Ends an agent's turn, or sends a shell task SIGINT."""

    id: str


class Pause(Request[replies.Acted], op="pause"):
    """Freezes a task's tree."""

    id: str


class Resume(Request[replies.Acted], op="resume"):
    """Thaws a task, starts a queued one now, or continues an agent."""

    id: str
    only_thaws: bool = False


class WriteInput(Request[replies.Acted], op="input"):
    """Writes base64 `data` to a shell task's stdin."""

    id: str
    data: str
    eof: bool


class TypeKeys(Request[None], op="keys"):
    """Passes base64 `data`, and a new size, to a task's terminal."""

    id: str
    data: str
    size: TerminalSize | None = None


class SendPrompt(Request[replies.PromptQueued], op="prompt"):
    """Queues a prompt for an agent. Attachments are content blocks of the Agent Client Protocol."""

    id: str
    text: str
    attachments: list[Json]
    interrupt: bool


class AnswerPermission(Request[PermissionAnswer], op="answer"):
    """Answers one of an agent's permission requests, by default the oldest."""

    id: str
    allow: bool
    permission_id: Annotated[str | None, Key("request")] = None
    option: int | None = None
    always: bool = False
    exact: bool = False
    reason: str | None = None


class AnswerQuestion(Request[PermissionAnswer], op="answer_question"):
    """Answers one of an agent's questions, with one typed value for each field."""

    id: str
    values: list[str]
    question_id: str | None = None


class TakeBack(Request[TakenPrompts], op="take_back"):
    """Drops an agent's queued prompts, or the last of them, and asks for their texts."""

    id: str
    only_last: bool


class StartCheck(Request[Task], op="start_check"):
    """Runs an agent's check as a child of the merge task that asks."""

    id: str


class Set(Request[replies.Acted], op="set"):
    """Changes a task's name, priority, permissions or rules, or options that its agent offers."""

    id: str
    values: dict[str, str]


class SetPermissions(Request[replies.Acted], op="permissions"):
    """Changes the rule by which an agent's permission requests are answered."""

    id: str
    permissions: str


class Remove(Request[replies.Removed], op="remove"):
    """Deletes ended tasks and their output. With `discard`, an id may also mean a worktree that was kept."""

    ids: list[str]
    discard: bool = False


class ForgetWorktrees(Request[None], op="forget_worktrees"):
    """Says that these worktrees are gone, or are not sup's, so that `sup clean` need not look at them again."""

    paths: list[str]


class Clean(Request[replies.Removed], op="clean"):
    """Deletes the ended tasks that nobody needs any more."""

    all: bool
    older_than: float | None = None
    group: str | None = None
    status: list[str] | None = None
    is_dry_run: bool = False


# Groups


class ListGroups(Request[list[replies.GroupStatus]], op="groups"):
    """Asks for every group."""


class ChangeGroup(Request[replies.GroupStatus], op="group"):
    """Makes or changes a group. With neither change it only asks for the group."""

    name: str
    parallel: int | None = None
    paused: bool | None = None
    host: str | None = None


class RemoveGroup(Request[None], op="group.remove"):
    """Deletes a group that has no live task."""

    name: str
    host: str | None = None


# What sup's tools ask on behalf of an agent


class GetToolContext(Request[replies.ToolContext], op="tool.context"):
    """Asks about the agent that the caller is inside of."""


class AskConsent(Request[replies.Consent], op="tool.ask"):
    """Asks the user whether a tool call may go ahead. `question` is an id, and the same one again waits on."""

    question: str
    tool_call: Json


class WithdrawConsentRequest(Request[None], op="tool.withdraw"):
    """Takes back the `AskConsent` with this `question`, if the user has not answered it."""

    question: str


class WaitAsTool(Request[Task], op="tool.wait"):
    """Waits for a task to end or an agent to be idle. It fails once the caller has had a further interrupt."""

    id: str
    interrupts: int


class LeaveForeground(Request[None], op="tool.background"):
    """Says that nobody waits for a foreground command any more. It is stopped, or goes on in the background."""

    id: str
    stop: bool


class NoteRead(Request[None], op="tool.read"):
    """Notes that an agent has read how its child ended, so that it is not told again."""

    id: str


# The supervisor itself


class GetDaemonStatus(Request[replies.DaemonStatus], op="daemon.status"):
    """Asks about the supervisor."""


class StopDaemon(Request[replies.DaemonStatus], op="daemon.stop"):
    """Makes the supervisor exit after this reply. Tasks run on."""
