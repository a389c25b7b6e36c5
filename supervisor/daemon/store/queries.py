"""Selects rows for listings and for cleaning up, with indexes, so that a long history slows neither."""

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from sup.protocol.hosts import LOCAL
from sup.protocol.jobspec import Batch
from sup.protocol.task import DEFAULT_GROUP, LIVE, SLURM, Reason, Status, Task, need_of, task_id
from sup.protocol.text import visible
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.rows import RECORD
from sup.supervisor.daemon.store.table import Table

_MOST_NAMES = 1000
# Such a task is in this supervisor's own groups, and its directory is one of this machine.
_NOT_FAR = f"coalesce(host, '{SLURM}') = '{SLURM}'"

# A `+` before a column keeps SQLite from using that column's index, where another serves the order better.


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Says which tasks a listing is about. Each field that is set narrows it."""

    statuses: frozenset[str] = frozenset()
    asking: tuple[int, ...] = ()  # These tasks match the statuses too, since they need input.
    type: str | None = None
    under: str | None = None
    search: str | None = None
    prefix: str | None = None  # The id or the name begins with this.
    group: str | None = None
    host: str | None = None
    is_live: bool = False
    is_not_far: bool = False
    with_replaced: bool = True
    with_auxiliaries: bool = True

    def as_sql(self) -> tuple[str, list[str]]:
        conditions, values = [_NOT_FAR if self.is_not_far else "1"], list(self.statuses)
        if self.is_live:
            conditions.append("+status IN ('queued', 'running', 'paused')")
        if not self.with_replaced:
            conditions.append("NOT replaced")
        if not self.with_auxiliaries:
            conditions.append("NOT auxiliary")
        if self.statuses:
            asking = f" OR +number IN ({_listed(self.asking)})" if self.asking else ""
            conditions.append(f"(+status IN ({', '.join('?' * len(values))}){asking})")
        for condition, value in (
            ("type = ?", self.type),
            (f"coalesce(host, '{LOCAL}') = ?", self.host),
            (
                f"{_NOT_FAR} AND instr(cwd || '/', ?) = 1",
                None if self.under is None else _as_prefix(self.under),
            ),
            ("instr(search, ?)", visible(self.search).casefold() if self.search else None),
            ("instr(' task_' || number || ' ' || ifnull(name, ''), ' ' || ?)", self.prefix or None),
            # A check or a setup only runs in its task's slot, and is no member of the group.
            ("queue = ? AND NOT auxiliary", self.group),
        ):
            if value is not None:
                conditions.append(condition)
                values.append(value)
        return " AND ".join(conditions), values

    def fits_status(self, task: Task) -> bool:
        is_chosen = not self.statuses or not self.statuses.isdisjoint([task.status, task.activity])
        return is_chosen and (task.live or not self.is_live)

    @property
    def counted_in(self) -> str:
        """Gives a table that has all the columns which the filter needs, and in `n` the number of tasks."""
        needs_rows = self.asking or self.under is not None or self.search or self.prefix
        return "(SELECT *, 1 AS n FROM tasks)" if needs_rows else "counts"


def _listed(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))


def _as_prefix(directory: str) -> str:
    return visible(directory).rstrip("/") + "/"


def live_numbers(table: Table, wanted: Filter) -> list[int]:
    """Gives the live matches, oldest first."""
    if wanted.statuses and Status.QUEUED not in wanted.statuses:
        return started_numbers(table, wanted)
    where, values = wanted.as_sql()
    query = f"SELECT number FROM tasks INDEXED BY tasks_by_end WHERE end_order IS NULL AND {where} ORDER BY number"
    return [number for (number,) in table.read(query, *values)]


def newest_live(table: Table, wanted: Filter) -> list[int]:
    where, values = wanted.as_sql()
    return table.numbers(f"end_order IS NULL AND {where} ORDER BY number DESC LIMIT 1", *values)


def _as_limit(limit: int | None) -> int:
    return -1 if limit is None else max(limit, 0)


def started_numbers(table: Table, wanted: Filter) -> list[int]:
    """Gives the matches that are running or paused, oldest first."""
    return sorted(_live_in(table, wanted, "status IN ('running', 'paused')", "status", None))


def first_queued(table: Table, wanted: Filter, limit: int) -> list[int]:
    """Gives the queued matches in the order of starting."""
    if wanted.statuses and Status.QUEUED not in wanted.statuses:
        return []
    return _live_in(table, wanted, "status = 'queued'", "priority DESC, number", limit)


def _live_in(table: Table, wanted: Filter, status: str, order: str, limit: int | None) -> list[int]:
    where, values = wanted.as_sql()
    query = f"SELECT number FROM tasks INDEXED BY live_tasks WHERE end_order IS NULL AND {status} AND {where}"
    return [
        number for (number,) in table.read(f"{query} ORDER BY {order} LIMIT ?", *values, _as_limit(limit))
    ]


def ended_numbers(table: Table, wanted: Filter, limit: int | None, before: int | None = None) -> list[int]:
    """Gives the ended matches, latest first. `before` is the `end_order` of the last one so far."""
    where, values = wanted.as_sql()
    condition = f"end_order < ? AND {where} ORDER BY end_order DESC LIMIT ?"
    return table.numbers(condition, before or math.inf, *values, _as_limit(limit))


def stored_records(table: Table, numbers: list[int]) -> dict[int, bytes | None]:
    """Gives each task's record as JSON, if that is stored and whole."""
    return dict(table.read(f"SELECT number, {RECORD} FROM tasks WHERE number IN ({_listed(numbers)})"))


def rows_in_need(table: Table, wanted: Filter) -> list[Row]:
    """Gives the ended matches that need something of the user, latest first."""
    where, values = wanted.as_sql()
    query = f"SELECT number FROM tasks INDEXED BY tasks_needing_user WHERE needs_user AND {where}"
    rows = (table.get(number) for (number,) in table.read(f"{query} ORDER BY end_order DESC", *values))
    return [
        row
        for row in rows
        if row and (not _reports_to_agent(table, row) if row.is_agent else _is_undelivered(table, row))
    ]


def _is_undelivered(table: Table, failed: Row) -> bool:
    """Says whether the work of a failed merge or push still waits, and nobody has tried again."""
    if not ((owner := table.get(failed.delivered_task)) and owner.is_agent and owner.task.may_have_work):
        return False
    later = table.select(
        "number > ? AND cwd = ? AND instr(search, ?)",
        failed.number,
        visible(failed.spec.cwd),
        f" {owner.id} ",
    )
    return all(row.delivered_task != owner.number for row in later)


def _reports_to_agent(table: Table, row: Row) -> bool:
    parent = table.get(row.state.parent)
    return bool(parent and parent.is_agent and not need_of(row.task, parent.task))


def failed_auxiliaries(table: Table, wanted: Filter, parents: Iterable[int]) -> list[Row]:
    """Gives each parent's latest check or setup, if that has failed and matches."""
    where, values = wanted.as_sql()
    latest = (
        f"SELECT max(number) FROM tasks WHERE parent IN ({_listed(parents)}) AND auxiliary GROUP BY parent"
    )
    return table.select(f"number IN ({latest}) AND +status = 'failed' AND {where}", *values)


def end_order(table: Table, number: int) -> int:
    """Gives a number that is higher for a task that ended later, and 0 for one that has been removed."""
    found = table.read("SELECT end_order FROM tasks WHERE number = ?", number)
    return (found[0][0] or 0) if found else 0


def count_rows(table: Table, wanted: Filter) -> int:
    """Counts the matches, without checks and setups."""
    where, values = wanted.as_sql()
    query = f"SELECT total(n) FROM {wanted.counted_in} WHERE {where} AND NOT auxiliary"
    return int(table.read(query, *values)[0][0])


def count_statuses(table: Table, wanted: Filter) -> defaultdict[str, Counter[str]]:
    """Counts the matches of each group by status, without checks, setups and replaced tasks."""
    where, values = replace(wanted, with_replaced=False).as_sql()
    query = f"SELECT queue, status, sum(n) FROM {wanted.counted_in} WHERE {where} AND NOT auxiliary AND n GROUP BY 1, 2"
    counts = defaultdict[str, Counter[str]](Counter)
    for group, status, count in table.read(query, *values):
        counts[group][status] = count
    return counts


def rows_ended_by(
    table: Table, wanted: Filter, moment: str | None, last_end: int, after: int, limit: int
) -> list[Row]:
    """Gives the next rows after this number that had ended by the `end_order`, and by the moment if one is given."""
    condition = "number > ? AND +end_order <= ? AND ended_at <= coalesce(?, ended_at) AND NOT auxiliary"
    where, values = wanted.as_sql()
    return table.select(
        f"{condition} AND {where} ORDER BY number LIMIT ?", after, last_end, moment, *values, limit
    )


def matching_numbers(table: Table, wanted: Filter) -> list[int]:
    """Gives the numbers of all matches but the auxiliary ones, oldest first, without loading their rows."""
    where, values = wanted.as_sql()
    return table.numbers(f"NOT auxiliary AND {where} ORDER BY number", *values)


def failed_by_dependency(table: Table, after: int) -> list[int]:
    reason = "CASE WHEN json_valid(state) THEN json_extract(state, '$.phase.ending.reason') END"
    condition = f"number > ? AND +status = 'failed' AND NOT replaced AND {reason} = ?"
    return table.numbers(f"{condition} ORDER BY number", after, Reason.DEPENDENCY)


def started_after(table: Table, first: int) -> list[tuple[list[str], list[int]]]:
    """Gives each list of `--after`, with the later tasks that have it and have begun or completed."""
    query = """
    SELECT json_extract(spec, '$.after'), json_group_array(number) FROM tasks JOIN specs USING (number)
    WHERE number > ? AND +status IN ('running', 'paused', 'completed') AND NOT replaced
        AND instr(spec, '"after":["') AND json_valid(spec) GROUP BY 1
    """
    return [(json.loads(after), json.loads(numbers)) for after, numbers in table.read(query, first)]


def namesakes(table: Table, among: range | None) -> list[tuple[Row, Row]]:
    """Pairs each task with these numbers, or else each active one, with the others that have its name and count."""
    which, bounds = ("new.number BETWEEN ? AND ?", (among[0], among[-1])) if among else ("new.active", ())
    query = f"""
    SELECT new.number, old.number FROM tasks new CROSS JOIN tasks old INDEXED BY tasks_by_latest_name
    WHERE {which} AND old.name = new.name AND old.name IS NOT NULL AND NOT old.replaced AND old.queue = new.queue
        AND old.number != new.number AND (new.queue != '{DEFAULT_GROUP}' OR old.cwd = new.cwd)
    """
    pairs = (map(table.get, numbers) for numbers in table.read(query, *bounds))
    return [(new, old) for new, old in pairs if new and old]


class EndedTask(NamedTuple):
    """Holds what decides whether a wait for a set counts a task that has ended."""

    number: int
    status: str
    is_replaced: bool
    is_service: bool
    reported: int | None
    parent: int | None
    end_order: int | None


def ended_in_set(table: Table, group: str | None, project: list[str]) -> tuple[list[EndedTask], list[int]]:
    """Gives the ended tasks of a group or a project, and the numbers of all its tasks, the newest first.

    A project's numbers have no child's, since an agent at work there starts one for each command.
    """
    where, values = "queue = ?", [visible(group or "")]
    if group is None:
        inside = f"instr(submitted_from || '/', ?) = 1 OR ({_NOT_FAR} AND instr(cwd || '/', ?) = 1)"
        where = " OR ".join([inside] * len(project)) or "0"
        values = [_as_prefix(root) for root in project for _ in range(2)]
    query = f"""
    SELECT number, status, replaced, service, reported, parent, end_order FROM tasks
    WHERE ({where}) AND NOT auxiliary ORDER BY number
    """
    found = list(map(EndedTask._make, table.read(query, *values)))
    numbers = [task.number for task in reversed(found) if task.parent is None or group is not None]
    return [task for task in found if task.status not in LIVE], numbers


class Standing(NamedTuple):
    """Holds what decides whether a restart of a set takes a task. `batch` is the first number of its batch."""

    number: int
    status: str
    reported: int | None
    replaced_by: int | None
    batch: int | None
    is_agent: bool


def standings(table: Table, numbers: list[int]) -> list[Standing]:
    query = f"""
    SELECT number, status, reported, CASE WHEN json_valid(state) THEN json_extract(state, '$.replaced_by') END,
        CASE WHEN json_valid(spec) THEN json_extract(spec, '$.batch[0]') END, type = 'agent'
    FROM tasks LEFT JOIN specs USING (number) WHERE number IN ({_listed(numbers)}) ORDER BY number
    """
    return list(map(Standing._make, table.read(query)))


def words_for(table: Table, numbers: list[int]) -> list[str]:
    """Gives the ids and the names of these tasks, in their order."""
    query = f"SELECT number, name FROM tasks WHERE number IN ({_listed(numbers)}) AND name NOT NULL"
    names = dict(table.read(query))
    return [word for number in numbers for word in (task_id(number), names.get(number)) if word]


def services_named(table: Table, name: str) -> list[Row]:
    return table.select("name = ? AND service AND NOT replaced ORDER BY number", visible(name))


def named_in(table: Table, name: str, directory: str, or_below: bool) -> Row | None:
    """Gives the latest task of a name that runs in the directory, or was submitted from it."""
    place = (
        "1 IN (instr(cwd || '/', ?2 || '/'), instr(submitted_from || '/', ?2 || '/'))"
        if or_below
        else "?2 IN (cwd, submitted_from)"
    )
    # Left to itself, SQLite would also read every replaced task of the name.
    rows = f"tasks INDEXED BY tasks_by_latest_name WHERE name = ?1 AND NOT replaced AND {place}"
    condition = f"number = (SELECT max(number) FROM {rows})"
    return next(iter(table.select(condition, visible(name), visible(directory))), None)


def groups_with_services(table: Table) -> set[str]:
    return {name for (name,) in table.read("SELECT DISTINCT queue FROM tasks WHERE service AND NOT replaced")}


def numbers_under(table: Table, directories: Iterable[str]) -> dict[str, list[int]]:
    """Gives the local tasks that were started in or below each directory, the active ones first.

    It reads the table once, since a batch may have thousands of worktrees.
    """
    by_prefix = {_as_prefix(directory): directory for directory in directories}
    if not by_prefix:
        return {}
    query = f"SELECT number, cwd || '/' FROM tasks WHERE {_NOT_FAR} AND NOT auxiliary AND instr(cwd || '/', ?) = 1"
    lengths, found = set(map(len, by_prefix)), defaultdict[str, list[int]](list)
    for number, cwd in table.read(f"{query} ORDER BY active DESC", os.path.commonprefix(list(by_prefix))):
        for prefix in by_prefix.keys() & {cwd[:length] for length in lengths}:
            found[by_prefix[prefix]].append(number)
    return found


def rows_of_worktree(table: Table, path: str) -> list[Row]:
    """Gives the local tasks that were started with this worktree, without checks and setups."""
    rows = filter(None, map(table.get, numbers_under(table, [path]).get(path, [])))
    return [row for row in rows if row.spec.worktree_path == path]


def agents_of_worktree(table: Table, path: str) -> list[Row]:
    # In the order of texts, all that lies below a directory comes before its name with a `0`.
    rows = table.select("type = 'agent' AND cwd >= ?1 AND cwd < ?1 || '0'", visible(path))
    return [row for row in rows if row.spec.worktree_path == path and not row.spec.host]


def recent_names(table: Table) -> list[str]:
    """Gives the names that a user may have meant: those of active tasks first, and then the latest."""
    active = [row.name for row in table.active.values() if row.name]
    latest = table.read(
        "SELECT name FROM tasks WHERE name NOT NULL ORDER BY number DESC LIMIT ?", _MOST_NAMES
    )
    return active + [name for (name,) in latest]


def stored_among(table: Table, numbers: Iterable[int]) -> list[int]:
    return table.numbers(f"number IN ({_listed(numbers)})")


def numbers_between(table: Table, first: int, last: int, limit: int) -> list[int]:
    return table.numbers("number BETWEEN ? AND ? ORDER BY number LIMIT ?", first, last, limit)


def statuses_of_batch(table: Table, batch: Batch) -> Counter[str]:
    return Counter(
        dict(
            table.read(
                "SELECT status, count(*) FROM tasks WHERE number BETWEEN ? AND ? GROUP BY status", *batch
            )
        )
    )


def completed_of_batch(table: Table, batch: Batch) -> list[Row]:
    return table.select("number BETWEEN ? AND ? AND status = 'completed'", *batch)


def all_numbers(table: Table) -> list[int]:
    return [number for (number,) in table.read("SELECT number FROM tasks ORDER BY number")]


def ended_agents(table: Table) -> list[Row]:
    return table.select("type = 'agent' AND NOT active")


def far_row(table: Table, host: str, key: str) -> Row | None:
    return next(iter(table.select("far_key = ? AND host = ?", key, host)), None)


def has_rows_of_host(table: Table, host: str) -> bool:
    return bool(table.read("SELECT 1 FROM tasks WHERE host = ? LIMIT 1", visible(host)))


def has_far_rows_in(table: Table, group: str) -> bool:
    return bool(table.read("SELECT 1 FROM tasks WHERE host NOT NULL AND queue = ? LIMIT 1", visible(group)))
