"""Declares what one fact leads to: a new state, events, and effects that the supervisor carries out afterwards."""

from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

from sup.protocol import events
from sup.protocol.messages import orders, reports
from sup.protocol.messages.reports import Answer
from sup.protocol.task import Status, Task
from sup.supervisor.daemon.model.facts import Charged
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Phase

# A result is kept under the id of the order that led to it, for the request that waits for it.
Result = Answer | reports.TurnEnded | reports.ToolDecided | reports.OptionsSet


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
    """The scheduler is to look at the tasks that come after this one, which is ready, replaced or gone."""


@dataclass(frozen=True)
class NoteRateLimit:
    """The scheduler is to look at the queued agents that are like this one, whose rate limit has changed."""


@dataclass(frozen=True)
class TakeName:
    """The task is to replace the ended ones of its name."""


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
    line: str


@dataclass(frozen=True)
class StopCheck:
    """The agent's check is to be killed."""


@dataclass(frozen=True)
class Charge:
    """The budgets over the agent are to count this."""

    spent: Charged


@dataclass(frozen=True)
class ShareTally:
    """Tells the agents of the task's worktree what it has counted there, or else that it may have changed files."""


Effect = (
    Launch
    | Deliver
    | Stop
    | Enqueue
    | Withdraw
    | WakeDependents
    | NoteRateLimit
    | TakeName
    | TellParent
    | StopForeground
    | StartCheck
    | StopCheck
    | Charge
    | ShareTally
)


class TaskEvent(NamedTuple):
    """Holds an event that has no number yet, with the record as it was at that point of the change."""

    change: events.Change
    task: Task
    notification: events.Notification | None


class Transition:
    """Collects what one fact leads to. `row` is a draft, whose `state` the table takes over at the end."""

    def __init__(self, row: Row, now: float, boot: str) -> None:
        self.state = copy(row.state)
        self.row = Row(row.number, row.spec, row.origin, self.state)
        self.now = now
        self.boot = boot
        self.events: list[TaskEvent] = []
        self.results: list[tuple[str, Result]] = []
        self.effects: list[Effect] = []

    def enter(self, phase: Phase) -> None:
        self.state.phase = phase

    def announce(self, change: events.Change, notification: events.Notification | None = None) -> None:
        if notification and notification.kind != "needs_input" and self.row.spec.batch:
            # A batch notifies once for all of its tasks, but it cannot speak for the turns of a kept agent.
            is_kept = self.row.is_agent and self.row.is_live and not self.row.is_one_shot
            notification = notification if is_kept else None
        self.events.append(TaskEvent(change, self.row.task, notification))


def take_name(step: Transition) -> None:
    """Makes the task the one that its name stands for, as it comes to life or gets a name."""
    step.state.replaced_by = None
    step.state.holds_work = False
    if step.row.name:
        step.effects.append(TakeName())


def add_order(step: Transition, order: orders.Order) -> None:
    if all(pending.id != order.id for pending in step.state.orders):
        step.state.orders = (*step.state.orders, order)
        step.effects.append(Deliver())


def settle(step: Transition, order_id: str, answer: Answer) -> None:
    order = next((order for order in step.state.orders if order.id == order_id), None)
    if order is None:
        return
    step.state.orders = tuple(other for other in step.state.orders if other is not order)
    # Whoever asked for a stop waits for the end, and nobody waits for the answer to a child's news.
    if not isinstance(order, orders.Stop | orders.ChildUpdate | orders.CheckEnded | orders.SetBounds):
        step.results.append((order_id, answer))
    if answer.result and "prompts" in answer.result:
        # Whoever waits for the answer to a prompt that was taken back would otherwise wait for ever.
        for taken in answer.result["prompts"]:
            step.results.append(
                (taken["id"], reports.TurnEnded(0, taken["id"], "cancelled", None, {}, False))
            )
