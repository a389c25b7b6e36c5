"""Declares everything that can happen to a task. `transitions.advance` decides what each fact changes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sup.protocol.budget import Use
from sup.protocol.checks import Tally
from sup.protocol.events import Change, Notification
from sup.protocol.jobspec import KeptScript, TerminalSize
from sup.protocol.messages.orders import Order
from sup.protocol.messages.queries import TaskDetails
from sup.protocol.messages.reports import Answer, Ending, ProcessId, Report
from sup.protocol.task import Task
from sup.protocol.why import Why
from sup.supervisor.daemon.model.state import Need, Slot, SlurmJob, StopPlan


class Fact:
    """Is something that has happened to a task."""


# These come from the scheduler.


@dataclass(frozen=True)
class Scheduled(Fact):
    """The task may start, in this slot and with these GPUs."""

    slot: Slot
    gpus: tuple[str, ...] = ()


@dataclass(frozen=True)
class KeptWaiting(Fact):
    """The task must wait, for the reason given."""

    why: Why


@dataclass(frozen=True)
class DependenciesCompleted(Fact):
    """Tasks that this one comes after have completed."""

    numbers: frozenset[int]


@dataclass(frozen=True)
class DependencyFailed(Fact):
    """A task that this one comes after will never complete. `fate` ends a sentence about that task."""

    number: int
    fate: str


@dataclass(frozen=True)
class DependenciesRestarted(Fact):
    """Tasks that this one comes after are to run again, and may have completed before."""

    numbers: tuple[int, ...]


@dataclass(frozen=True)
class DependencyReplaced(Fact):
    """A task that this one waits for has been replaced by another."""

    number: int
    by: int


@dataclass(frozen=True)
class SetupBegun(Fact):
    """The task would start now, but must wait for this task, which sets up its worktree."""

    number: int


@dataclass(frozen=True)
class SetUp(Fact):
    """The task's worktree has been set up."""


@dataclass(frozen=True)
class BootEnded(Fact):
    """The boot that the row knows is over, though it had the same name as the present one."""


@dataclass(frozen=True)
class HomeMoved(Fact):
    """The home has been found at a new place. It may be a copy, whose original runs the same queue."""


@dataclass(frozen=True)
class HoldLifted(Fact):
    """The user has released the tasks that were held since a reboot or a move."""


@dataclass(frozen=True)
class SlotInherited(Fact):
    """The task has this slot now, because its lender has left, or because it was found running without one."""

    slot: Slot


# These come from a runner.


@dataclass(frozen=True)
class Overtaken(Fact):
    """The files have an attempt, begun in this boot, that the row knows nothing of. The table is old or damaged."""

    attempt: int
    boot: str


@dataclass(frozen=True)
class Claimed(Fact):
    """The start mark says that a worker has taken the task, and perhaps that it has spawned it."""

    worker: ProcessId
    main: ProcessId | None
    started_at: str | None


@dataclass(frozen=True)
class FoundOld(Fact):
    """The task's worker is of another release."""


@dataclass(frozen=True)
class Needs(Fact):
    """The agent needs this now, or nothing. That matters only if its worker is of another release."""

    need: Need | None


@dataclass(frozen=True)
class StopBegun(Fact):
    """The supervisor is about to signal the tree of a worker of another release, for this reason."""

    ending: Ending


@dataclass(frozen=True)
class Reported(Fact):
    """The worker has reported its state, by message or in the exit record."""

    report: Report


@dataclass(frozen=True)
class Answered(Fact):
    """An order has its answer."""

    order_id: str
    answer: Answer


@dataclass(frozen=True)
class NeverStarted(Fact):
    """No worker has run this attempt, and none can any more."""

    ending: Ending


@dataclass(frozen=True)
class Gone(Fact):
    """The worker is gone, and so is every process of the attempt that could be ended."""

    leftovers: int = 0
    survivors: tuple[str, ...] = ()
    # This says why the outcome is unknown, if the attempt may well have succeeded and so must not be repeated.
    cause: str | None = None
    lasted: float = 0.0  # The attempt ran for at most this many seconds.


@dataclass(frozen=True)
class JobChanged(Fact):
    """This is now known of the attempt's Slurm job."""

    job: SlurmJob


@dataclass(frozen=True)
class JobEnded(Fact):
    """The Slurm job is over or given up, and has left no exit record. It may still run, and so is not restarted."""

    ending: Ending


# These concern a task of another host.


@dataclass(frozen=True)
class HandedOver(Fact):
    """The task is about to be sent to its host, and from now on may be running there."""

    home_id: str
    number: int


@dataclass(frozen=True)
class Refused(Fact):
    """The host does not have the task, and never will."""

    ending: Ending


class FarEvent(NamedTuple):
    """Holds an event of the host, with the fields that its task had then."""

    seq: int
    change: Change
    fields: dict[str, Any]
    notification: Notification | None


@dataclass(frozen=True)
class Mirrored(Fact):
    """The host has sent the task's record, and the events that led to it."""

    record: Task
    details: TaskDetails
    events: list[FarEvent]


@dataclass(frozen=True)
class StopConfirmed(Fact):
    """The host has carried out the kill that was stored here."""

    survivors: tuple[str, ...]


@dataclass(frozen=True)
class GivenUp(Fact):
    """The host will never say what became of the task."""

    ending: Ending


# These come from requests.


@dataclass(frozen=True)
class StopAsked(Fact):
    """Somebody wants the task killed."""

    order_id: str
    by: str
    grace: float


@dataclass(frozen=True)
class StopPlanned(Fact):
    """The attempt is to be stopped in its turn, or that plan has got a step further."""

    plan: StopPlan


@dataclass(frozen=True)
class Restarted(Fact):
    """An ended task is to have another attempt, after these tasks."""

    awaits: tuple[int, ...]
    max_running: int


@dataclass(frozen=True)
class ScriptChanged(Fact):
    """The task's next attempts are to run this version of its job script."""

    script: KeptScript


@dataclass(frozen=True)
class Ordered(Fact):
    """There is an order for the task's worker. A queued task keeps it until it starts."""

    order: Order


@dataclass(frozen=True)
class LeftoversUnwanted(Fact):
    """The last attempt's processes must go to make way for another. Unlike a kill, this bars nothing."""


@dataclass(frozen=True)
class Resumed(Fact):
    """An ended agent is to go on with its conversation."""

    max_running: int


@dataclass(frozen=True)
class Interrupted(Fact):
    """An agent was asked to end its turn."""

    by: str


@dataclass(frozen=True)
class Charged(Fact):
    """An agent, or one below it, has used this much more. After a renewal, that is all that counts."""

    use: Use
    is_renewal: bool = False


@dataclass(frozen=True)
class Described(Fact):
    """An agent has had a prompt, which describes it if nothing does yet."""

    prompt: str


@dataclass(frozen=True)
class Changed(Fact):
    """Somebody has set these values. Permissions come this way only while no worker holds them."""

    name: str | None = None
    priority: int | None = None
    permissions: str | None = None
    check: str | None = None


@dataclass(frozen=True)
class Delivered(Fact):
    """The merge or push with the id `by` has taken the task's work to a branch."""

    by: str
    merged_into: str | None
    pushed_to: str | None


@dataclass(frozen=True)
class Replaced(Fact):
    """Another task has taken this one's name in its group."""

    by: int


@dataclass(frozen=True)
class FoundNoWork(Fact):
    """The task's worktree holds no work."""


@dataclass(frozen=True)
class Counted(Fact):
    """Another task of the agent's worktree knows better how the work there stands."""

    tally: Tally


@dataclass(frozen=True)
class Seen(Fact):
    """A person has looked at the task."""


@dataclass(frozen=True)
class Resized(Fact):
    """The attached terminal has this size, which later attempts are to start with."""

    size: TerminalSize


@dataclass(frozen=True)
class Backgrounded(Fact):
    """The agent that started the task no longer waits for it."""


@dataclass(frozen=True)
class Reparented(Fact):
    """The task's parent was removed, and this one takes its place."""

    parent: int | None
