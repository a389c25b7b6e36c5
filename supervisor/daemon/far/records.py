"""Checks what a host says of a task, since every front end relies on the shape of a record."""

import re
from dataclasses import replace
from datetime import datetime

from sup.protocol import codec, events
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Activity, Reason, Role, Status
from sup.protocol.task import Task, exit_status
from sup.protocol.text import shortened
from sup.protocol.why import Why
from sup.supervisor.daemon.model.facts import FarEvent

# These concern only the far table. This one has events of its own for them.
_NOT_MIRRORED = ("created", "seen", "removed", "group", "group_removed", "gap")
_OF_THE_MOMENT = ("status", "activity", "reason", "detail", "why", "exit_code", "signal", "attempt")
_LONGEST_TEXT = 5000
_MOST_NAMED = 100
_MOST_ATTEMPTS = 10**9
_TIME = re.compile(r"[0-9-]{10}T[0-9:]{8}\.[0-9]{6}Z")


def checked_record(task: Task) -> Task:
    """Gives the record without its pids, lest a script signal a stranger here. Raises ValueError if it is absurd."""
    Status(task.status)
    for word, kind in ((task.reason, Reason), (task.activity, Activity), (task.role, Role)):
        if word is not None:
            kind(word)
    for moment in (task.created_at, task.started_at, task.ended_at):
        # The table stores and sorts these as text.
        if moment is not None and not (
            _TIME.fullmatch(moment) and 1970 <= datetime.fromisoformat(moment).year < 9000
        ):
            raise ValueError("a time is malformed or out of range")
    try:
        is_sound = 0 <= exit_status(task) < 256
    except KeyError:
        is_sound = False
    is_sound &= task.live == (task.ended_at is None) and 1 <= task.attempt < _MOST_ATTEMPTS
    is_sound &= min(task.leftovers, task.dropped_bytes, task.log_end or 0) >= 0
    if not (is_sound and re.fullmatch(r"([qr][0-9]{1,18})?", task.request or "")):
        raise ValueError("a record contradicts itself")
    detail, description, job_id, node = (
        text and shortened(text, _LONGEST_TEXT)
        for text in (task.detail, task.description, task.job_id, task.node)
    )
    return replace(
        task,
        pid=None,
        worker_pid=None,
        detail=detail,
        description=description,
        job_id=job_id,
        node=node,
        why=_bounded(task.why),
    )


def _bounded(why: Why | None) -> Why | None:
    return why and Why(
        why.cause, why.tasks[:_MOST_NAMED], shortened(why.quote, _LONGEST_TEXT), why.numbers[:2]
    )


def read_event(event: Json) -> FarEvent | None:
    """Gives a far event its types, or None if it is not mirrored."""
    if event.get("type") in _NOT_MIRRORED:
        return None
    then = codec.decode(Task, {key: event[key] for key in _OF_THE_MOMENT if key in event})
    Status(then.status)
    notification = codec.decode(events.Notification, event) if "notification" in event else None
    return FarEvent(
        codec.decode(int, event.get("seq")),
        codec.decode(events.Change, event),
        {key: getattr(then, key) for key in _OF_THE_MOMENT} | {"why": _bounded(then.why)},
        notification and replace(notification, summary=shortened(notification.summary, _LONGEST_TEXT)),
    )
