"""Declares what a change of state asks of the rest of the supervisor, which does it after the change."""

from dataclasses import dataclass

from sup.protocol.lifecycle import Status


@dataclass(frozen=True)
class Launch:
    """The runner is to start an attempt, once the row is safe on disk."""


@dataclass(frozen=True)
class Deliver:
    """The runner is to send the row's orders to its worker."""


@dataclass(frozen=True)
class Stop:
    """The runner is to end the attempt's processes, also if no worker is there to take the order."""

    grace: float


@dataclass(frozen=True)
class Enqueue:
    """The scheduler is to look at the task, which is queued, or was found running and needs a slot."""


@dataclass(frozen=True)
class Withdraw:
    """The scheduler is to take the task out of its queue or slot. `status` is the one that it left with."""

    status: Status


@dataclass(frozen=True)
class WakeDependents:
    """The scheduler is to look at the tasks that come after this one, which has become ready."""


@dataclass(frozen=True)
class TellParent:
    """The task's parent is to hear that it has ended, if that is an agent."""


@dataclass(frozen=True)
class StopForeground:
    """The commands that the agent was waiting for are to be killed."""


@dataclass(frozen=True)
class StartCheck:
    """The agent's check is to run, under the id that its worker has chosen."""

    check_id: str


Effect = (
    Launch | Deliver | Stop | Enqueue | Withdraw | WakeDependents | TellParent | StopForeground | StartCheck
)
