"""Declares what a worker tells the supervisor, by message or through the task's files."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal, NamedTuple, NotRequired, Protocol, TypedDict, final

from sup.protocol.budget import Spending
from sup.protocol.checks import Tally
from sup.protocol.codec import Json, Key, as_object
from sup.protocol.errors import Fault
from sup.protocol.jobspec import INPUT_LIMIT
from sup.protocol.task import Activity, Reason, Spent
from sup.protocol.why import Why
from sup.protocol.wire import text_size


class ProcessId(NamedTuple):
    """Names a process by its pid and its start time, so that a reused pid is not taken for it."""

    pid: int
    start: float


@final
class PermissionAnswer(TypedDict):
    """Says how a permission request or a question was answered. `approve`, `deny` and `answer` return it."""

    request: str
    outcome: str
    title: str
    option: str | None
    by: str
    always: str | None
    rule: NotRequired[str]  # This words what is allowed from now on.


@final
class InterruptedTurn(TypedDict):
    """Names the turn that an interrupt ended, if one was under way."""

    turn: str | None


class TakenPrompt(TypedDict):
    """Holds a prompt that was taken out of the queue, with the URIs of its attachments."""

    id: str
    text: str
    files: list[str]


@final
class TakenPrompts(TypedDict):
    """Holds the prompts that one order took, in their order. The earlier ones may not have fitted."""

    prompts: list[TakenPrompt]
    has_more: bool


@dataclass
class Answer:
    """Holds the result of an order that a worker carried out, or the reason why it could not."""

    result: PermissionAnswer | InterruptedTurn | TakenPrompts | None = None
    error: Fault | None = None


@dataclass
class NeedsInput:
    """Announces that a permission request or a question is waiting for a person."""

    number: int
    permission_id: Annotated[str, Key("request")]
    title: str
    kind: Literal["needs_input"] = "needs_input"


@dataclass
class TurnEnded:
    """Announces the end of the turn that answered the prompt `id`. The last leads to an end or a check."""

    number: int
    id: str
    stop_reason: str
    error: str | None
    tools: dict[str, int]
    is_last: bool
    kind: Literal["turn_ended"] = "turn_ended"


@dataclass
class ToolDecided:
    """Announces whether the call of one of sup's tools, asked about by the order `id`, may go ahead."""

    number: int
    id: str
    allowed: bool
    kind: Literal["decided"] = "decided"


@dataclass
class OptionsSet:
    """Announces that the agent has taken the options of the order `id`, or why it has not."""

    number: int
    id: str
    error: Fault | None
    kind: Literal["options_set"] = "options_set"


@dataclass
class WentQuiet:
    """Announces that an agent which was at work between turns has stopped."""

    number: int
    error: str | None = None  # That work, or its check, has failed.
    kind: Literal["went_quiet"] = "went_quiet"


@dataclass
class RateLimited:
    """Announces that the agent waits for a rate limit to end, until the time in these words."""

    number: int
    until: str
    kind: Literal["rate_limited"] = "rate_limited"


@dataclass
class CheckWanted:
    """Announces that the agent's work is to be checked with this line."""

    number: int
    check_id: str
    line: str = ""
    kind: Literal["check_wanted"] = "check_wanted"


@dataclass
class CheckUnwanted:
    """Announces that nobody waits for the check under way any more."""

    number: int
    kind: Literal["check_unwanted"] = "check_unwanted"


# Each is numbered, and is repeated in every report until the supervisor acknowledges it.
Announcement = (
    NeedsInput | TurnEnded | ToolDecided | OptionsSet | WentQuiet | RateLimited | CheckWanted | CheckUnwanted
)


@dataclass(kw_only=True)
class AgentReport:
    """Holds the part of a report that only an agent has."""

    activity: Activity
    why: Why | None = None
    permission_id: Annotated[str | None, Key("request")]
    session_id: str | None
    permissions: str
    is_connected: bool
    can_resume: bool
    turn: str | None
    turns: int
    tools_used: dict[str, int]
    announcements: Annotated[list[Announcement], Key("happenings")]
    has_left_asking_mode: bool = False
    # A kept agent has done all that it was asked to. While it is being stopped, this says how it was before.
    is_at_rest: bool = False
    spending: Spending | None = None  # Only an agent with a budget has this, since each step changes it.
    tally: Tally | None = None
    cost: Spent | None = None
    last_words: str | None = None  # With None, the last ones that were reported still stand.


@dataclass(frozen=True)
class Ending:
    """Says how an attempt ended."""

    reason: Reason
    detail: Why | str | None
    ended_at: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    # This says whether the command took its caller's input, or was denied it. None is for an attempt that cannot tell.
    needs_input: bool | None = None


# A job that Slurm has started again writes this to its own output, with its id, and runs nothing.
REQUEUED_LINE = "sup: the job {} was requeued"
# A worker writes this there last of all. NFS shows the growth of a known file sooner than a new one.
RECORDED_LINE = "sup: the exit record is written"


@dataclass(kw_only=True)
class SlurmReport:
    """Holds the part of a report that only the worker of a Slurm job has."""

    job_id: str | None
    node: str | None
    # The log is whole up to this report once its latest segments, by their names, are seen to have these sizes.
    segments: dict[str, int]
    was_ended_by_slurm: bool = False
    was_warned: bool = False  # It has passed on a signal, such as that of `--signal=B:USR1@60`.
    has_steps: bool = False  # The task may have used `srun`, whose steps Slurm signals apart from the worker.
    restarts: int = 0  # Slurm had requeued the job so often when this worker began.


@dataclass(kw_only=True)
class Report:
    """Holds a worker's whole state, so that losing or repeating one does no harm. The exit record is one."""

    token: str
    count: int  # A later report has a higher count.
    worker: ProcessId
    dropped_bytes: int = 0
    log_end: int | None = None  # This is the position that follows all output so far, kept or not.
    leftovers: int = 0
    main: ProcessId | None = None
    started_at: str | None = None
    paused: bool = False
    is_ready: bool = False
    is_sandboxed: bool = False
    agent: AgentReport | None = None
    slurm: SlurmReport | None = None
    ending: Ending | None = None
    survivors: list[str] = field(default_factory=list)
    # This is the last moment at which the main process is known to have held its pid.
    session_held_at: float = 0.0
    # A final report says that the attempt's last process is gone, and that the worker has let go of its files.
    final: bool = False
    # With this, a final report offers the worker for another attempt.
    is_reusable: bool = False
    # Only the exit record has answers, so that an order which caused the end does not look undelivered.
    answers: dict[str, Answer] = field(default_factory=dict)


@dataclass(kw_only=True)
class Mark:
    """Holds what a worker has written to the start mark so far. Each line of that file adds some fields."""

    worker: ProcessId | None = None
    boot: Annotated[str | None, Key("realm")] = None
    wire_version: Annotated[int | str | None, Key("wire")] = None
    directory: str | None = None  # This is the id of the directory that the worker serves.
    log_start: int | None = None
    main: ProcessId | None = None
    started_at: str | None = None
    session_serial: Annotated[str | None, Key("session")] = None
    is_barred: bool | None = None  # The supervisor has made this mark, so that no Slurm job runs the attempt.


@dataclass
class SpareReady:
    """Says that a worker is connected and has no task."""

    op: ClassVar = "worker.spare"
    worker: ProcessId


@dataclass
class StateChanged:
    """Carries a report."""

    op: ClassVar = "worker.report"
    report: Report


@dataclass
class OrderAnswered:
    """Carries the answer to an order."""

    op: ClassVar = "worker.answer"
    token: str
    order_id: str
    answer: Answer


@dataclass
class LogGrew:
    """Says that the log has passed the position that was being watched."""

    op: ClassVar = "worker.grew"
    token: str


WorkerMessage = SpareReady | StateChanged | OrderAnswered | LogGrew


class StoredPrompt(Protocol):
    """Lists what a prompt has, both as an order and in a worker's queue."""

    @property
    def id(self) -> str: ...

    @property
    def text(self) -> str: ...

    @property
    def attachments(self) -> list[Json]: ...


def uri_of(attachment: Json) -> str:
    return str(attachment.get("uri") or as_object(attachment.get("resource")).get("uri"))


def taken_form(prompt: StoredPrompt) -> TakenPrompt:
    return TakenPrompt(id=prompt.id, text=prompt.text, files=list(map(uri_of, prompt.attachments)))


def take_from_end(last_first: Iterable[TakenPrompt], only_last: bool) -> TakenPrompts:
    """Takes as many prompts as one message can carry, which is at least one."""
    taken: list[TakenPrompt] = []
    size = 0
    for prompt in last_first:
        size += text_size(prompt["text"])
        if taken and (only_last or size > INPUT_LIMIT):
            return TakenPrompts(prompts=taken[::-1], has_more=not only_last)
        taken.append(prompt)
    return TakenPrompts(prompts=taken[::-1], has_more=False)
