"""Thins out long queues and large groups, so that the sidebar stays short and quick beside a batch."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from sup.protocol.lifecycle import Status
from sup.protocol.task import Task
from sup.protocol.why import Cause

QUEUE = "queue"  # This stands for a task's id in the fold of a long queue.
_QUEUED = 20
_ENDED_OF_A_GROUP = 10
_MORE_EACH_TIME = 200


class Thinned(NamedTuple):
    """Holds the tasks that get a row, and those of the queue and of each group that do not."""

    tasks: list[Task]
    queued: int
    ended: dict[str, int]


def fold_of(group: str) -> str:
    return f"group {group}"


def waits_its_turn(task: Task) -> bool:
    """Says whether the task is queued for more than the pause between two attempts."""
    return task.status == Status.QUEUED and task.cause not in (Cause.BACK_OFF, Cause.RESTART)


def starting_order(task: Task) -> tuple[int, int, str]:
    return -task.priority, len(task.id), task.id


def _interest(task: Task) -> tuple[bool, bool, str]:
    return not task.seen, not task.seen and task.status == Status.FAILED, task.ended_at or ""


def thin_out(
    tasks: Iterable[Task],
    is_wanted: Callable[[Task], bool],
    tabs: Collection[str],
    unfolded: Mapping[str, int],
    is_search: bool,
) -> Thinned:
    """Keeps the head of the queue, and of each group's ended tasks the unseen failures and then the latest.

    `unfolded` says how often each fold was opened. Of the crowds, only the tasks that are wanted are counted.
    """
    kept: list[Task] = []
    queued: list[Task] = []
    ended = defaultdict[str, list[Task]](list)
    auxiliaries: list[Task] = []
    for task in tasks:
        if task.id in tabs:
            kept.append(task)
        elif task.ended_at and task.group and not task.leftovers:
            if task.is_auxiliary:
                auxiliaries.append(task)
            elif is_wanted(task):
                ended[task.group].append(task)
        elif not waits_its_turn(task):
            kept.append(task)
        elif is_wanted(task):
            queued.append(task)

    def room(fold: str, at_first: int) -> int:
        return at_first + _MORE_EACH_TIME * (unfolded.get(fold, 0) + is_search)

    parents = {task.parent for task in kept}
    head = heapq.nsmallest(room(QUEUE, _QUEUED), queued, key=starting_order)
    head = _with_parents(head, queued, parents)
    kept += head
    hidden = {}
    for group, members in ended.items():
        shown = heapq.nlargest(room(fold_of(group), _ENDED_OF_A_GROUP), members, key=_interest)
        shown = _with_parents(shown, members, parents)
        kept += shown
        if len(shown) < len(members):
            hidden[group] = len(members) - len(shown)
    ids = {task.id for task in kept}
    return Thinned(
        kept + [task for task in auxiliaries if task.parent in ids], len(queued) - len(head), hidden
    )


def _with_parents(shown: list[Task], crowd: list[Task], parents: set[str | None]) -> list[Task]:
    missing = parents - {task.id for task in shown} - {None}
    return shown + [task for task in crowd if task.id in missing] if missing else shown
