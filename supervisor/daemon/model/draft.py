"""Holds the draft in which the changes that one fact leads to are collected."""

from dataclasses import replace
from typing import NamedTuple

from sup.protocol import events
from sup.protocol.messages import orders, reports
from sup.protocol.messages.reports import Answer
from sup.protocol.task import Task
from sup.supervisor.daemon.model import effects
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Phase, State

# A result is kept under the id of the order that led to it, for the request that waits for it.
Result = Answer | reports.TurnEnded | reports.ToolDecided | reports.OptionsSet


class TaskEvent(NamedTuple):
    """Holds an event that has no number yet, with the record as it was at that point of the change."""

    change: events.Change
    task: Task
    notification: events.Notification | None


class Transition:
    """Collects what one fact leads to. `row` is a draft, whose state the table takes over at the end."""

    def __init__(self, row: Row, now: float, boot: str) -> None:
        self.row = Row(row.number, row.spec, row.origin, row.state)
        self.now = now
        self.boot = boot
        self.events: list[TaskEvent] = []
        self.results: list[tuple[str, Result]] = []
        self.effects: list[effects.Effect] = []

    @property
    def state(self) -> State:
        return self.row.state

    @state.setter
    def state(self, state: State) -> None:
        self.row.state = state

    def enter(self, phase: Phase) -> None:
        self.state = replace(self.state, phase=phase)

    def announce(self, change: events.Change, notification: events.Notification | None = None) -> None:
        if notification and notification.kind != "needs_input" and self.row.spec.batch:
            # A batch notifies once for all of its tasks, but it cannot speak for the turns of a kept agent.
            is_kept = self.row.is_agent and self.row.is_live and not self.row.is_one_shot
            notification = notification if is_kept else None
        self.events.append(TaskEvent(change, self.row.task, notification))


def add_order(step: Transition, order: orders.Order) -> None:
    if all(pending.id != order.id for pending in step.state.orders):
        step.state = replace(step.state, orders=(*step.state.orders, order))
        step.effects.append(effects.Deliver())


def settle(step: Transition, order_id: str, answer: Answer) -> None:
    order = next((order for order in step.state.orders if order.id == order_id), None)
    if order is None:
        return
    step.state = replace(step.state, orders=tuple(other for other in step.state.orders if other is not order))
    # Whoever asked for a stop waits for the end, and nobody waits for the answer to a child's news.
    if not isinstance(order, orders.Stop | orders.ChildUpdate | orders.CheckEnded):
        step.results.append((order_id, answer))
    if answer.result and "prompts" in answer.result:
        # Whoever waits for the answer to a prompt that was taken back would otherwise wait for ever.
        for taken in answer.result["prompts"]:
            step.results.append(
                (taken["id"], reports.TurnEnded(0, taken["id"], "cancelled", None, {}, False))
            )
