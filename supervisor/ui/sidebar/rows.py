"""Sorts the task table into the sidebar's rows, and thins out long queues and large groups."""

import functools
import heapq
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from typing import NamedTuple

from sup.protocol.labels import values_label
from sup.protocol.messages.groups import GroupStatus
from sup.protocol.task import DEFAULT_GROUP, AgentNeed, SettledDeliveries, Status, Task, need_of, task_number
from sup.protocol.why import Cause
from sup.supervisor.display.needs import need_among
from sup.supervisor.display.table import nested
from sup.supervisor.display.wording import is_news

QUEUE = "queue"  # This stands for a task's id in the fold of a long queue.
_QUEUED = 20
_ENDED_OF_A_GROUP = 10
_MORE_EACH_TIME = 200
RUNNING = "Running"
NEEDS = {AgentNeed.ANSWER: "Answer", AgentNeed.ATTENTION: "Attention", AgentNeed.REVIEW: "Review"}
UNSEEN = "Unseen"
_PERIODS = ("Today", "Yesterday", "This week", "Past week", "Older")
_SECTIONS = (*NEEDS.values(), RUNNING, UNSEEN, *_PERIODS)
GROUPS = "Groups"
_ENDED_GROUPS = 3
_ENDED_CHILDREN = 3
_SHOWN_QUEUED = 5
_STILL_LIVE = "~"  # This sorts after every timestamp.

Family = list[tuple[int, Task]]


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


def without_settled(tasks: Mapping[str, Task], tabs: Collection[str]) -> Iterator[Task]:
    """Leaves out the checks, setups, merges and pushes for which their task's row speaks, unless they have a tab."""
    deliveries, latest = SettledDeliveries(), dict[str | None, Task]()
    served = sorted(
        (task for task in tasks.values() if task.role), key=lambda task: -(task_number(task.id) or 0)
    )
    settled = {task.id for task in served if deliveries.has(task)}
    for task in (each for each in served if each.is_auxiliary):
        parent, is_latest = tasks.get(task.parent or ""), latest.setdefault(task.parent, task) is task
        matters = is_latest and parent and not (parent.is_past_its_checks or parent.id in settled)
        if not (task.live or (matters and task.status == Status.FAILED)):
            settled.add(task.id)
    return (task for task in tasks.values() if task.id not in settled or task.id in tabs)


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
        if task.id in tabs or (task.agent and need_of(task)):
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


class SidebarRow(NamedTuple):
    """Holds a heading, a task, a line on its work or on a group's progress, or a fold.

    A fold stands for a task's earlier children, for a long queue, or for the other ended tasks of its task's group.
    """

    section: str
    task: Task | None = None
    depth: int = 0
    folded: int = 0
    is_group_fold: bool = False
    group: GroupStatus | None = None
    is_bar: bool = False
    work_of: Task | None = None  # The row says how this agent's work stands, under the agent's own.

    @property
    def action(self) -> tuple[str, str]:
        assert self.task
        if self.is_group_fold:
            return "unfold rows", fold_of(self.task.group or "")
        if self.folded:
            return "unfold rows", self.task.id if self.depth else QUEUE
        return "open tab", self.task.id


def period_of(day: date, today: date) -> str:
    monday = today - timedelta(today.weekday())
    starts = (today, today - timedelta(1), monday, monday - timedelta(7), date.min)
    return next(name for name, start in zip(_PERIODS, starts, strict=True) if day >= start)


# The sidebar asks for every task at every change.
@functools.lru_cache(maxsize=4096)
def is_under(directory: str, roots: tuple[str, ...]) -> bool:
    places = (directory, os.path.realpath(directory))
    return any((place + "/").startswith(root.rstrip("/") + "/") for place in places for root in roots)


def matches(task: Task, search: str) -> bool:
    words = (
        task.id,
        task.name,
        task.description,
        task.agent,
        task.group,
        task.worktree,
        task.host,
        *task.command,
        values_label(task.values),
    )
    return search.casefold() in " ".join(filter(None, words)).casefold()


def _families(tasks: Iterable[Task]) -> list[Family]:
    families: list[Family] = []
    for depth, task in nested(sorted(tasks, key=lambda task: task_number(task.id) or 0)):
        if not depth:
            families.append([])
        families[-1].append((depth, task))
    return families


def _last_change(family: Family) -> str:
    return (
        _STILL_LIVE
        if any(task.live for _, task in family)
        else max(task.ended_at or "" for _, task in family)
    )


def _section_of(family: Family, today: date) -> str:
    by_id = {task.id: task for _, task in family}
    needs = {need_among(task, by_id) for task in by_id.values()}
    if section := next((name for need, name in NEEDS.items() if need in needs), None):
        return section
    if any(task.live and not task.is_at_rest for _, task in family):
        return RUNNING
    # A command that an agent ran is that agent's news.
    if any(is_news(task) and (task.agent or not depth) for depth, task in family):
        return UNSEEN
    moment = _last_change(family)
    return period_of(
        today if moment == _STILL_LIVE else datetime.fromisoformat(moment).astimezone().date(), today
    )


def _with_ancestors(family: Family, wanted: set[str]) -> Family:
    for _, task in reversed(family):
        if task.id in wanted and task.parent:
            wanted.add(task.parent)
    return [(depth, task) for depth, task in family if task.id in wanted]


def _waits(family: Family) -> bool:
    return all(waits_its_turn(task) for _, task in family)


def _place_in_running(family: Family) -> tuple[int, tuple[int, int, str] | None]:
    """Sorts what is at work first, and then the queue in the order of starting."""
    if _waits(family):
        return 1, starting_order(family[0][1])
    return 0, None


def has_work_row(section: str, task: Task) -> bool:
    return section == NEEDS[AgentNeed.REVIEW] and task.may_have_work and need_of(task) == AgentNeed.REVIEW


def _rows(section: str, family: Family, is_whole: bool) -> Iterator[SidebarRow]:
    root = family[0][1]
    wanted = {task.id for _, task in family if is_whole or task.live or (task.agent and is_news(task))}
    wanted |= {task.id for _, task in family[-_ENDED_CHILDREN:]} if section not in _PERIODS else set()
    wanted |= {task.id for _, task in family if task.may_have_work and task.agent}
    shown = _with_ancestors(family, wanted | {root.id})
    for depth, task in shown:
        yield SidebarRow(section, task, depth)
        if has_work_row(section, task):
            yield SidebarRow(section, None, depth, work_of=task)
    if len(shown) < len(family):
        yield SidebarRow(section, root, 1, len(family) - len(shown))


def group_rows(tasks: Collection[Task], groups: Mapping[str, GroupStatus]) -> list[SidebarRow]:
    """Gives the progress of the tasks' groups that have live tasks, and of the latest few that have news."""
    news = sorted(filter(is_news, tasks), key=lambda task: task.ended_at or "", reverse=True)
    live = {task.group for task in tasks if task.live}
    ended = [
        name for name in dict.fromkeys(task.group for task in news) if name in groups and name not in live
    ]
    shown = live.union(ended[:_ENDED_GROUPS]) - {DEFAULT_GROUP}
    rows = [
        SidebarRow(GROUPS, group=group, is_bar=is_bar)
        for name, group in groups.items()
        if name in shown
        for is_bar in (False, True)
    ]
    return [SidebarRow(GROUPS), *rows] if rows else []


def _with_group_folds(rows: list[SidebarRow], hidden: Mapping[str, int]) -> list[SidebarRow]:
    """Puts each group's fold after the last family that has one of its ended tasks."""
    last = {
        row.task.group: at for at, row in enumerate(rows) if row.task and not (row.task.live or row.folded)
    }
    for at, group in sorted(((last[group], group) for group in hidden if group in last), reverse=True):
        end = next((after for after in range(at + 1, len(rows)) if not rows[after].depth), len(rows))
        rows.insert(end, SidebarRow(rows[at].section, rows[at].task, 0, hidden[group], is_group_fold=True))
    return rows


def sidebar_rows(
    thinned: Thinned,
    is_listed: Callable[[Task], bool],
    search: str,
    unfolded: Collection[str],
    today: date,
) -> list[SidebarRow]:
    sections: dict[str, list[Family]] = {name: [] for name in _SECTIONS}
    for family in _families(thinned.tasks):
        if any(is_listed(task) for _, task in family):
            sections[_section_of(family, today)].append(family)
    rows = []
    for name, families in sections.items():
        if name == RUNNING:
            families.sort(key=_place_in_running)
        elif name in _PERIODS:
            families.sort(key=_last_change, reverse=True)
        is_whole = search or QUEUE in unfolded
        later = [] if is_whole else list(filter(_waits, families))[_SHOWN_QUEUED:]
        members: list[SidebarRow] = []
        for family in families[: len(families) - len(later)]:
            if search:
                family = _with_ancestors(family, {task.id for _, task in family if matches(task, search)})
            if family:
                members += _rows(
                    name, family, bool(search) or len(family) <= 2 or family[0][1].id in unfolded
                )
        folded = len(later) + (thinned.queued if name == RUNNING else 0)
        members += [SidebarRow(name, families[-1][0][1], 0, folded)] if folded and families else []
        if members or name == RUNNING:
            rows += [SidebarRow(name), *members]
    return _with_group_folds(rows, thinned.ended)
