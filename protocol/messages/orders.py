"""Declares what the supervisor tells a worker. An order is stored in its task's row, so its keys are a format."""

from dataclasses import dataclass
from typing import Annotated, Literal

from sup.protocol.budget import Bounds
from sup.protocol.codec import Json, Key
from sup.protocol.jobspec import JobSpec, TerminalSize


@dataclass
class Stop:
    """Ends the task's whole tree."""

    id: str
    by: str
    grace: float
    op: Literal["stop"] = "stop"


@dataclass
class Signal:
    """Sends one signal to the main process."""

    id: str
    signal: int
    op: Literal["signal"] = "signal"


@dataclass
class Interrupt:
    """Ends an agent's turn, or sends a shell task SIGINT. An agent answers with an `InterruptedTurn`."""

    id: str
    by: str
    op: Literal["interrupt"] = "interrupt"


@dataclass
class Pause:
    """Freezes the tree."""

    id: str
    op: Literal["pause"] = "pause"


@dataclass
class Resume:
    """Thaws the tree, or else releases an agent's held prompts."""

    id: str
    op: Literal["resume"] = "resume"


@dataclass
class Input:
    """Writes base64 `data` to a shell task's stdin."""

    id: str
    data: str
    eof: bool
    op: Literal["input"] = "input"


@dataclass
class InputLost:
    """Fails a task whose caller has not copied all of its input, and never will."""

    id: str
    op: Literal["input_lost"] = "input_lost"


@dataclass
class Keys:
    """Passes on what was typed at an attached terminal, in base64. It may be a password, so is never stored."""

    id: str
    data: str
    size: TerminalSize | None
    op: Literal["keys"] = "keys"


@dataclass
class Prompt:
    """Queues a prompt under the order's id. Attachments are content blocks of the Agent Client Protocol."""

    id: str
    text: str
    attachments: list[Json]
    interrupt: bool
    by: str
    is_from_merge: bool = False  # The merge runs the check after this turn.
    is_from_person: bool = False  # It renews the budget.
    op: Literal["prompt"] = "prompt"


@dataclass
class AnswerPermission:
    """Answers a permission request, by default the oldest. The worker's answer is a `PermissionAnswer`."""

    id: str
    allow: bool
    permission_id: Annotated[str | None, Key("request")]
    option: int | None
    always: bool
    by: str
    exact: bool = False  # The rule that `always` makes is for this very command.
    reason: str | None = None  # This goes first in the queue of prompts, under the order's id.
    op: Literal["answer"] = "answer"


@dataclass
class AnswerQuestion:
    """Answers a question, by default the oldest request, with one typed value for each field."""

    id: str
    question_id: str | None
    values: list[str]
    by: str
    op: Literal["answer_question"] = "answer_question"


@dataclass
class RevokeRules:
    """Revokes all that `--always` has allowed."""

    id: str
    by: str
    op: Literal["revoke_rules"] = "revoke_rules"


@dataclass
class SetOptions:
    """Asks the agent to change options, by their keys. An `OptionsSet` follows."""

    id: str
    values: dict[str, str]
    by: str
    op: Literal["set_options"] = "set_options"


@dataclass
class TakeBack:
    """Drops all queued prompts, or the last. The worker's answer is `TakenPrompts`."""

    id: str
    only_last: bool
    by: str
    op: Literal["take_back"] = "take_back"


@dataclass
class SetPermissions:
    """Changes the rule by which an agent's permission requests are answered."""

    id: str
    permissions: str
    op: Literal["permissions"] = "permissions"


@dataclass
class SetCheck:
    """Tells an agent's worker of its new check. An empty line removes it."""

    id: str
    line: str
    op: Literal["check"] = "check"


@dataclass
class SetBounds:
    """Tells an agent's worker how far its budget goes, now that its family has used more or has been renewed."""

    id: str
    bounds: Bounds
    op: Literal["bounds"] = "bounds"


@dataclass
class AskConsent:
    """Asks the user whether a call of one of sup's tools may go ahead. A `ToolDecided` follows."""

    id: str
    tool_call: Json
    op: Literal["ask"] = "ask"


@dataclass
class WithdrawConsentRequest:
    """Cancels the permission request that the `AskConsent` with the id `question` made."""

    id: str
    question: str
    op: Literal["withdraw"] = "withdraw"


@dataclass
class ChildUpdate:
    """Tells an agent's worker whether to stay for a child task, and what the agent should hear of it."""

    id: str
    child: str
    awaited: bool
    news: str | None
    op: Literal["child"] = "child"


@dataclass(kw_only=True)
class CheckEnded:
    """Tells an agent's worker how the check that it wanted has ended. A failure has the end of the output."""

    id: str
    check_id: str
    task: str
    fault: str | None
    has_verdict: bool  # The check ran to its own end.
    output: str
    op: Literal["check_ended"] = "check_ended"


@dataclass
class Ping:
    """Asks for nothing but the answer, which shows that the worker is not stuck. It is never stored."""

    id: str = "ping"
    op: Literal["ping"] = "ping"


# An order is sent until it is answered, and a worker carries out each id once.
Order = (
    Stop
    | Signal
    | Interrupt
    | Pause
    | Resume
    | Input
    | InputLost
    | Keys
    | Prompt
    | AnswerPermission
    | AnswerQuestion
    | RevokeRules
    | SetOptions
    | TakeBack
    | SetPermissions
    | SetCheck
    | SetBounds
    | AskConsent
    | WithdrawConsentRequest
    | ChildUpdate
    | CheckEnded
    | Ping
)


@dataclass(kw_only=True)
class Start:
    """Gives a spare or a reusable worker one attempt of a task."""

    directory: str
    attempt: int
    token: str
    spec: JobSpec
    environment: dict[str, str]
    dropped_bytes: int
    started_by: str
    # If this is true, an agent begins a new conversation even though its log holds an earlier one.
    starts_afresh: bool
    awaited_children: list[str]
    bounds: Bounds | None = None
    log_end: int = 0  # Earlier attempts reached this position, whatever is left of their output.
    # The task has waited for this worker anyway, so the first report may wait a moment for the end.
    may_report_late: bool = False
    config: str | None = None  # This is the file of the settings under which the task was submitted.
    op: Literal["start"] = "start"


@dataclass
class Watch:
    """Asks for one `LogGrew` once the log has passed the position."""

    position: int
    op: Literal["watch"] = "watch"


@dataclass
class Acknowledge:
    """Says that the announcements up to this number are stored."""

    number: int
    op: Literal["heard"] = "heard"


@dataclass
class Goodbye:
    """Says that the final report has arrived, and that there is no other attempt for the worker."""

    op: Literal["goodbye"] = "goodbye"


# A notice is sent once, and gets no answer.
Notice = Start | Watch | Acknowledge | Goodbye
