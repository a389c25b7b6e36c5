"""Questions about the table and the tasks' processes."""

import json

from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Status
from sup.protocol.text import shortened, visible
from sup.supervisor.daemon.handlers.call import Call
from sup.supervisor.daemon.settings import nearest
from sup.worker.system.processes import system
from sup.worker.system.tree import Snapshot

_PAGE = 1000


def get(call: Call, id: str) -> Json:
    return call.row(id).task.to_dict()


def others(call: Call, group: str | None) -> list[str]:
    return [row.task.id for row in call.everything(lambda row: row.task.live and call.may_change(row), group)]


def mark_seen(call: Call, id: str) -> None:
    row = call.table.find(id)
    if row and not row.task.seen:  # a viewer need not hear that it was removed meanwhile
        row.task.seen = True
        call.table.changed(row, "seen")


def tasks(
    call: Call,
    status: list[str] | None,
    type: str | None,
    under: str | None,
    search: str | None,
    group: str | None,
    ended_limit: int | None,
    before: list[str | int] | None,
) -> Json:
    """The live matches, oldest first, and one page of the ended ones, latest first."""
    if before and (len(before) != 2 or not str(before[0]).isascii() or not isinstance(before[1], int)):
        raise SupError(Code.INVALID, "before must be the `next` of an earlier page")
    where, values = _conditions(status, type, under, search)
    if group is not None:
        where, values = where + " AND queue = ?", [*values, call.scheduler.groups.named(group).name]
    page = _PAGE if ended_limit is None else max(min(ended_limit, _PAGE), 0)
    older = "(ended_at, number) < (?, ?)" if before else "ended_at IS NOT NULL"
    ended = call.table.read(
        f"SELECT record, ended_at, number FROM tasks WHERE {older} AND {where} "
        "ORDER BY ended_at DESC, number DESC LIMIT ?",
        *before or [],
        *values,
        page,
    )
    reply: Json = {
        "ended": [json.loads(record) for record, _, _ in ended],
        "next": ended[-1][1:] if ended and len(ended) == page else None,
    }
    if not before:
        live = call.table.read(
            f"SELECT record FROM tasks WHERE ended_at IS NULL AND {where} ORDER BY number", *values
        )
        reply["live"] = [json.loads(record) for (record,) in live]
        counting = f"SELECT count(*) FROM tasks WHERE {where}"
        reply["total"] = call.table.read(counting, *values)[0][0] if values else call.table.size
        reply["warning"] = _settings_fault(call)
    return reply


def _conditions(
    status: list[str] | None, task_type: str | None, under: str | None, search: str | None
) -> tuple[str, list[str]]:
    conditions: list[str] = ["1"]
    values: list[str] = []
    if status:
        wanted = {_choice("status", word, list(Status)) for word in status}
        conditions.append(f"+status IN ({', '.join('?' * len(wanted))})")
        values += wanted
    if task_type is not None:
        conditions.append("type = ?")
        values.append(_choice("type", task_type, ["shell", "agent"]))
    if under is not None:
        conditions.append("instr(cwd || '/', ?) = 1")
        values.append(visible(under).rstrip("/") + "/")
    if search:
        conditions.append("instr(search, ?)")
        values.append(visible(search).casefold())
    return " AND ".join(conditions), values


def _choice(kind: str, word: str, choices: list[str]) -> str:
    if word.lower() not in choices:
        raise SupError(
            Code.INVALID,
            f"{word!r} is not a {kind}; did you mean {nearest(word, choices)}? There are: {', '.join(choices)}",
        )
    return word.lower()


def _settings_fault(call: Call) -> str | None:
    try:
        call.settings  # noqa: B018
    except SupError as error:
        return error.message
    return None


def processes(call: Call, id: str | None, commands: bool) -> dict[str, list[Json]]:
    """The processes of one task, or of every task, from a single walk."""
    rows = call.crew.attended if id is None else [call.row(id)]
    trees = {row.task.id: tree for row in rows if (tree := call.crew.tree_of(row))}
    snapshot = Snapshot() if trees else None
    now = system.clock()
    return {
        task: [
            {
                "pid": process.pid,
                "parent": process.parent,
                "command": shortened(
                    " ".join(commands and system.command(process.pid) or [process.name]), 500
                ),
                "cpu_seconds": process.cpu_seconds,
                "memory": process.memory,
                "age": now - process.start,
            }
            for process in tree.members(snapshot)
        ]
        for task, tree in trees.items()
    }
