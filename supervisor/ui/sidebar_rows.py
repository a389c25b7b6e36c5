"""Sorts the task table into the sidebar's rows."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import date, datetime, timedelta
from typing import NamedTuple

from sup.protocol.lifecycle import Status
from sup.protocol.task import Task, task_number
from sup.supervisor.display.tree import nested
from sup.supervisor.display.wording import is_news, is_working

RUNNING = "Running"
_SECTIONS = (RUNNING, "Today", "Yesterday", "This week", "Past week", "Older")
QUEUE = "queue"  # This stands for a task's id in the fold of a long queue.
_ENDED_CHILDREN = 3
_SHOWN_QUEUED = 5
_STILL_LIVE = "~"  # This sorts after every timestamp.

Family = list[tuple[int, Task]]


class SidebarRow(NamedTuple):
    """Holds a heading, a task, or a fold, which stands for a task's earlier children or for a long queue."""

    section: str
    task: Task | None = None
    depth: int = 0
    folded: int = 0

    @property
    def action(self) -> str:
        assert self.task
        if self.folded:
            return f"unfold('{self.task.id if self.depth else QUEUE}')"
        return f"open('{self.task.id}')"


def period_of(day: date, today: date) -> str:
    monday = today - timedelta(today.weekday())
    starts = (today, today - timedelta(1), monday, monday - timedelta(7), date.min)
    return next(name for name, start in zip(_SECTIONS[1:], starts, strict=True) if day >= start)


def is_under(task: Task, roots: Collection[str]) -> bool:
    places = (task.cwd, _resolved(task.cwd))
    return any((place + "/").startswith(root.rstrip("/") + "/") for place in places for root in roots)


# The sidebar asks for every task at every change.
_resolved = functools.lru_cache(maxsize=1024)(os.path.realpath)


def _matches(task: Task, search: str) -> bool:
    words = (task.id, task.name, task.description, task.agent, task.group, task.worktree, *task.command)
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
    # A command that an agent ran is that agent's news, and does not hold the family in Running.
    if any(is_working(task) or (is_news(task) and (task.agent or not depth)) for depth, task in family):
        return RUNNING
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
    return all(task.status == Status.QUEUED and task.attempt == 1 for _, task in family)


def _rows(section: str, family: Family, is_whole: bool) -> Iterator[SidebarRow]:
    root = family[0][1]
    wanted = {task.id for _, task in family if is_whole or task.live or (task.agent and is_news(task))}
    wanted |= {task.id for _, task in family[-_ENDED_CHILDREN:]} if section == RUNNING else set()
    shown = _with_ancestors(family, wanted | {root.id})
    yield from (SidebarRow(section, task, depth) for depth, task in shown)
    if len(shown) < len(family):
        yield SidebarRow(section, root, 1, len(family) - len(shown))


def sidebar_rows(
    tasks: Iterable[Task],
    is_listed: Callable[[Task], bool],
    search: str,
    unfolded: Collection[str],
    today: date,
) -> list[SidebarRow]:
    sections: dict[str, list[Family]] = {name: [] for name in _SECTIONS}
    for family in _families(tasks):
        if any(is_listed(task) for _, task in family):
            sections[_section_of(family, today)].append(family)
    rows = []
    for name, families in sections.items():
        if name == RUNNING:
            families.sort(
                key=lambda family: (_waits(family), not any(is_working(task) for _, task in family))
            )
        else:
            families.sort(key=_last_change, reverse=True)
        is_whole = search or QUEUE in unfolded
        later = [] if is_whole else list(filter(_waits, families))[_SHOWN_QUEUED:]
        members: list[SidebarRow] = []
        for family in families[: len(families) - len(later)]:
            if search:
                family = _with_ancestors(family, {task.id for _, task in family if _matches(task, search)})
            if family:
                members += _rows(
                    name, family, bool(search) or len(family) <= 2 or family[0][1].id in unfolded
                )
        members += [SidebarRow(name, later[0][0][1], 0, len(later))] if later else []
        if members or name == RUNNING:
            rows += [SidebarRow(name), *members]
    return rows
