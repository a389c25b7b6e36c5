"""Decides what a fact does to a task that another host has. Only that host says how the task is doing."""

from dataclasses import replace

from sup.protocol import events
from sup.protocol.messages.reports import Ending
from sup.protocol.task import Status, task_number, timestamp
from sup.protocol.why import detail_of
from sup.supervisor.daemon.model import effects, facts
from sup.supervisor.daemon.model.attempts import notification_of
from sup.supervisor.daemon.model.effects import TaskEvent, Transition, take_name
from sup.supervisor.daemon.model.state import Far, StopWish


def take_news(step: Transition, far: Far, news: facts.Mirrored) -> None:
    row, record = step.row, news.record
    was_live, was_ready, had_name = row.is_live, row.is_ready, row.name
    is_news = any(
        isinstance(event.change, events.TaskEnded | events.TurnEnded) or event.notification
        for event in news.events
    )
    has_finished = is_news and not (row.is_auxiliary or record.request)
    conversation = step.state.conversation
    step.state.phase = replace(
        far, record=record, details=news.details, seq=max([far.seq, *(each.seq for each in news.events)])
    )
    step.state.name = record.name or ""
    step.state.priority = record.priority
    step.state.description = record.description
    step.state.attempt = record.attempt
    step.state.dropped_bytes = record.dropped_bytes
    step.state.log_end = record.log_end
    step.state.leftovers = record.leftovers
    step.state.seen = not has_finished and (step.state.seen or (record.live and not was_live))
    step.state.conversation = conversation and replace(conversation, permissions=record.permissions or "ask")
    if row.name != had_name or (row.is_live and not was_live):
        take_name(step)
    if (by := task_number(record.replaced_by or "")) and not step.state.replaced_by:
        step.state.replaced_by = by
        step.state.holds_work = record.holds_work
    if not row.is_active:
        step.state.stop = None
    elif step.state.stop and not far.record:
        step.effects.append(effects.Deliver())  # The kill had to wait until the host had the task.
    step.events += [
        TaskEvent(each.change, replace(row.task, **each.fields), each.notification) for each in news.events
    ]
    if not news.events and far.record and replace(record, seen=far.record.seen) != far.record:
        step.announce(events.Plain("changed"))
    if was_live and not row.is_live:
        step.effects.append(effects.Withdraw(row.status))
    elif (row.is_ready and not was_ready) or step.state.replaced_by:
        step.effects.append(effects.WakeDependents())


def give_up(step: Transition, far: Far, ending: Ending) -> None:
    """Ends the row without the host's word, because the host, or its knowledge of the task, is gone."""
    record, was_live = replace(step.row.task, leftovers=0), step.row.is_live
    if was_live:
        record = replace(
            record, status=Status.FAILED, reason=ending.reason, detail=detail_of(ending.detail), why=None
        )
        record = replace(
            record, ended_at=timestamp(step.now), activity=None, request=None, ready=record.ready and False
        )
    step.state.phase = replace(far, record=record)
    step.state.stop = None
    step.state.leftovers = 0
    if was_live:
        step.state.seen = step.row.is_auxiliary
        is_quiet = step.row.is_auxiliary or step.row.spec.batch
        step.announce(events.TaskEnded(), None if is_quiet else notification_of(record.detail, False, None))
        step.effects.append(effects.Withdraw(Status.FAILED))


def store_kill(step: Transition, asked: facts.StopAsked) -> None:
    """Keeps the wish until the host has confirmed it. The row's status stays as the host last gave it."""
    if step.row.is_active:
        grace = min(asked.grace, step.state.stop.grace) if step.state.stop else asked.grace
        step.state.stop = StopWish(asked.by, grace)
        step.effects.append(effects.Deliver())
