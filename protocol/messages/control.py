"""Declares the requests that stop, restart, change and write to tasks."""

from dataclasses import dataclass

from sup.protocol.errors import Fault
from sup.protocol.jobspec import TerminalSize
from sup.protocol.messages import Request, Sending, TaskRequest
from sup.protocol.task import Task


@dataclass
class KilledTask:
    """Says what a kill found of one task, and which processes it could not end."""

    task: Task
    was_live: bool
    leftovers: int
    survivors: list[str]


@dataclass
class Killed:
    """Lists the tasks that a kill reached, and the reasons why it did not reach others."""

    stopped: list[KilledTask]
    errors: list[Fault]


class Kill(Request[Killed], op="kill"):
    """Ends tasks with their descendants, and waits for that."""

    ids: list[str]
    grace: float | None = None


@dataclass
class RestartResult:
    """Holds the tasks that were restarted, with those that had failed for want of them, and the queued ones."""

    restarted: list[Task]
    left_alone: list[Task]
    errors: list[Fault]


class Restart(Request[RestartResult], op="restart"):
    """Gives each task another attempt, with this environment if there is one, and replies once they run or wait."""

    ids: list[str]
    environment: dict[str, str] | None = None
    only_releases: bool = False  # It does no more than end a hold or a back-off.


class Signal(TaskRequest[Task], op="signal"):
    """Sends one signal to the main process."""

    signal: int


class Interrupt(TaskRequest[Task], op="interrupt"):
    """Ends an agent's turn, or sends a shell task SIGINT."""


class Pause(TaskRequest[Task], op="pause"):
    """Freezes a task's tree."""


class Resume(TaskRequest[Task], op="resume"):
    """Thaws a task, starts a queued one now, or continues an agent."""

    only_thaws: bool = False


class Set(TaskRequest[Task], op="set"):
    """Changes a task's name, priority, permissions or rules, or options that its agent offers."""

    values: dict[str, str]


class WriteInput(TaskRequest[Task], op="input"):
    """Writes base64 `data` to a shell task's stdin."""

    data: str
    eof: bool


class AbandonInput(TaskRequest[Task], op="input_lost"):
    """Says that the copy of the caller's input was cut off, which fails the task."""


class TypeKeys(TaskRequest[None], op="keys"):
    """Passes base64 `data`, and a new size, to a task's terminal."""

    sending = Sending.ONCE  # A key may be a part of a password.

    data: str
    size: TerminalSize | None = None
