"""Brings a database of an earlier format up to date, inside the caller's transaction.

Format 1 kept each task as two JSON objects: its public record, and a `private` one with the spec and a flat
set of fields in place of a phase. Its `memos` table held both replays and results.

Format 2 knew nothing of replaced tasks and reported ends, and kept the texts of removed tasks in their events. Its
rows had two more kinds of order, and other names for sup's own programs. It kept only the words for why a task
waits, which the scheduler and the workers find out anew.
"""

import contextlib
import json
import os
import sqlite3
from typing import Any

from sup.protocol import codec
from sup.protocol.jobspec import JobSpec
from sup.protocol.messages.orders import Order
from sup.protocol.messages.reports import Ending, ProcessId
from sup.protocol.task import Activity, Status, task_number
from sup.supervisor.daemon.model.row import Origin, Row
from sup.supervisor.daemon.model.state import (
    AgentActivity,
    Conversation,
    Draining,
    Ended,
    Phase,
    Queued,
    Running,
    Slot,
    Starting,
    State,
    StopWish,
)
from sup.supervisor.daemon.store import rows
from sup.supervisor.daemon.store.schema import ERASE_TEXTS, INDEXES, SINCE_3, TABLES_SINCE_2, TASK_OF_EVENT

_Stored = dict[str, Any]
_OPTIONS_IN_RECORD = ("name", "description", "group", "priority", "after", "worktree", "worktree_path")


def migrate_from_2(connection: sqlite3.Connection) -> None:
    for statement in SINCE_3:
        connection.execute(statement)
    connection.execute(
        "UPDATE tasks SET service = 1 WHERE number IN (SELECT number FROM specs WHERE CASE WHEN json_valid(spec) "
        "THEN json_extract(spec, '$.ready') != '' OR json_extract(spec, '$.restart') = 'always' END)"
    )
    connection.execute(
        "UPDATE tasks SET priority = coalesce(json_extract(state, '$.priority'), "
        "(SELECT json_extract(spec, '$.priority') FROM specs WHERE number = tasks.number AND json_valid(spec)), 0) "
        "WHERE active AND json_valid(state)"
    )
    _close_the_past(connection)
    _note_needs(connection)
    migrate_rows_of_2(connection)


def _close_the_past(connection: sqlite3.Connection) -> None:
    """Counts each earlier end as reported when it came, has each name stand for one task, and erases removed texts."""
    connection.execute("UPDATE tasks SET reported = number, record = NULL WHERE ended_at NOT NULL")
    connection.execute(f"{ERASE_TEXTS} WHERE {TASK_OF_EVENT} NOT IN (SELECT 'task_' || number FROM tasks)")
    named = """
    SELECT number, ended_at NOT NULL, json_extract(spec, '$.worktree') NOT NULL,
        CAST(name AS BLOB), CAST(queue AS BLOB),
        CAST(CASE queue WHEN 'default' THEN coalesce(nullif(host, 'slurm'), '') || ':' || cwd END AS BLOB)
    FROM tasks JOIN specs USING (number) WHERE name NOT NULL AND json_valid(state) AND json_valid(spec)
    ORDER BY ended_at NOT NULL, number DESC
    """
    holders: dict[tuple[object, ...], int] = {}
    for number, has_ended, holds_work, *scope in connection.execute(named).fetchall():
        if (holder := holders.setdefault(tuple(scope), number)) != number and has_ended:
            news = codec.encode({"replaced_by": holder, "holds_work": bool(holds_work)})
            statement = "UPDATE tasks SET replaced = ?, state = json_patch(state, ?) WHERE number = ?"
            connection.execute(statement, (not holds_work, news, number))


def _note_needs(connection: sqlite3.Connection) -> None:
    """Has the table list the ended agents whose worktrees may hold work. One whose worktree is gone has none."""
    agents = """
    SELECT number, CAST(spec AS BLOB) FROM tasks JOIN specs USING (number)
    WHERE type = 'agent' AND ended_at NOT NULL AND far_key IS NULL AND json_valid(state) AND json_valid(spec)
    """
    nothing = codec.encode({"conversation": {"tally": {"changes": {"files": 0, "added": 0, "removed": 0}}}})
    for number, spec in connection.execute(agents).fetchall():
        path = json.loads(spec.decode(errors="replace")).get("worktree_path")
        if isinstance(path, str) and os.path.isdir(path):
            connection.execute("UPDATE tasks SET needs_user = 1 WHERE number = ?", (number,))
        elif path:
            connection.execute(
                "UPDATE tasks SET state = json_patch(state, ?) WHERE number = ?", (nothing, number)
            )


def migrate_rows_of_2(connection: sqlite3.Connection) -> None:
    # A spec is compact JSON, in which these quotes can only be those around whole words of a command.
    for program in ("setup", "planning"):
        old, new = (f'"-P","-m","sup.supervisor.{name}"' for name in (f"worktrees.{program}", "git.setup"))
        connection.execute("UPDATE specs SET spec = replace(spec, ?1, ?2) WHERE instr(spec, ?1)", (old, new))
    for number, text in connection.execute(
        "SELECT number, CAST(state AS BLOB) FROM tasks WHERE active"
    ).fetchall():
        # A damaged row stays as it is, and reads as a lost task.
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if (state := json.loads(text))["orders"]:
                state["orders"] = list(map(_order_since_3, state["orders"]))
                connection.execute(
                    "UPDATE tasks SET state = ? WHERE number = ?", (codec.encode(state), number)
                )


def _order_since_3(order: _Stored) -> _Stored:
    if order["op"] not in ("allow_exactly", "deny_with_reason"):
        return order
    allows = order["op"] == "allow_exactly"
    return order | {
        "op": "answer",
        "request": order["permission_id"],
        "allow": allows,
        "always": allows,
        "exact": allows,
    }


def migrate_from_1(connection: sqlite3.Connection) -> None:
    connection.execute("ALTER TABLE tasks RENAME TO old_tasks")
    for statement in (*TABLES_SINCE_2, *SINCE_3):
        connection.execute(statement)
    # The sequence moves over, so that the number of a removed task is not given out again.
    connection.execute("UPDATE sqlite_sequence SET name = 'tasks' WHERE name = 'old_tasks'")
    ended = connection.execute(
        "SELECT number FROM old_tasks WHERE ended_at NOT NULL ORDER BY ended_at, number"
    )
    end_orders = {number: order for order, (number,) in enumerate(ended, 1)}
    last = 0
    oldest = "SELECT number, record, private FROM old_tasks ORDER BY number LIMIT 1"
    while found := connection.execute(oldest).fetchone():
        last, record, private = found
        row = _row(last, json.loads(record), json.loads(private))
        # Each old row goes first, so that the new ones reuse its pages.
        connection.execute("DELETE FROM old_tasks WHERE number = ?", (last,))
        connection.execute(rows.INSERT_SPEC, rows.spec_columns(row))
        connection.execute(rows.SAVE_TASK, rows.task_columns(row, end_orders.get(last, 0)))
    for key, value in connection.execute("SELECT request, value FROM memos ORDER BY age"):
        _move_memo(connection, key, json.loads(value), last)
    for statement in ("DROP TABLE old_tasks", "DROP TABLE memos", *INDEXES):
        connection.execute(statement)
    _close_the_past(connection)


def _move_memo(connection: sqlite3.Connection, key: str, value: Any, last_task: int) -> None:
    request, _, suffix = key.partition(" ")
    if isinstance(value, dict):
        # A memo does not say whose result it is, so it is deleted with the latest task.
        values = (last_task, request, value["kind"] if suffix else "answer", json.dumps(value))
        connection.execute("INSERT OR REPLACE INTO results VALUES (NULL, ?, ?, ?, ?)", values)
        return
    if suffix == "rows":
        step, tasks = "chosen", value
    elif value is True:
        step, tasks = suffix or "group removed", []
    else:
        step, tasks = "submitted", [value]
    connection.execute(
        "INSERT OR REPLACE INTO replays VALUES (NULL, ?, ?, ?)", (request, step, json.dumps(tasks))
    )


def _row(number: int, record: _Stored, private: _Stored) -> Row:
    options = private["spec"] | {key: record[key] for key in _OPTIONS_IN_RECORD}
    options |= {"restart": private["restart"], "max_restarts": private["max_restarts"]}
    # The settings could give a cap that no later format can hold.
    options["max_output"] = min(options["max_output"], codec.INTEGER_BOUND - 1)
    if "agent" in options:
        options["agent"] |= {"name": record["agent"], "tools": options["agent"]["tool_server"] is not None}
    spec = codec.decode(JobSpec, options)
    origin = Origin(
        token=private["token"],
        created_at=record["created_at"],
        environment=private["environment"],
        depth=private["depth"],
        config=private["config"],
        started_by=private["started_by"],
    )
    state = State(
        phase=_phase(record, private),
        parent=record["parent"] and task_number(record["parent"]),
        max_running=private["max_running"],
        attempt=record["attempt"],
        stop=private["stop"] and StopWish(private["stop"]["by"], private["stop"]["grace"]),
        # An interrupt of a shell task did not say who had asked for it.
        orders=tuple(codec.decode(Order, {"by": "the user"} | order) for order in private["requests"]),
        seen=record["seen"],
        dropped_bytes=record["dropped_bytes"],
        leftovers=record["leftovers"],
        survivors=tuple(private["survivors"]),
        restarts=private["restarts"],
        back_off=private["back_off"],
        conversation=_conversation(record, private) if spec.agent else None,
        description=record["description"],
        is_foreground=private["is_foreground"],
        terminal_size=spec.pty,
    )
    return Row(number, spec, origin, state)


def _conversation(record: _Stored, private: _Stored) -> Conversation:
    agent = private["agent"]
    return Conversation(
        permissions=record["permissions"],
        session_id=record["session_id"],
        can_resume=agent.get("can_resume", False),
        turns=agent.get("turns"),
        tools_used=agent.get("tools_used", {}),
        interrupts=private["interrupts"],
        is_resumed=private["is_resumed"],
    )


def _phase(record: _Stored, private: _Stored) -> Phase:
    boot = private["realm"]
    worker, main = (private[key] and ProcessId(*private[key]) for key in ("worker", "main"))
    if record["status"] in (Status.RUNNING, Status.PAUSED):
        slot = Slot(private["slot"], private["lender"])
        if not worker:
            return Starting(boot=boot, slot=slot)
        return Running(
            boot=boot,
            slot=slot,
            worker=worker,
            main=main,
            started_at=record["started_at"],
            is_paused=record["status"] == Status.PAUSED,
            agent=_activity(record, private) if record["activity"] else None,
        )
    shown: Queued | Ended
    if record["status"] == Status.QUEUED:
        shown = Queued(
            boot=private["queued_in"],
            awaits=tuple(private["awaits"]),
            restart_at=private["restart_at"],
        )
    else:
        shown = Ended(ending=codec.decode(Ending, record), pid=record["pid"], started_at=record["started_at"])
    return Draining(boot=boot, worker=worker, main=main, then=shown) if boot and worker else shown


def _activity(record: _Stored, private: _Stored) -> AgentActivity:
    return AgentActivity(
        activity=Activity(record["activity"]),
        permission_id=record["request"],
        turn=private["agent"].get("turn"),
        is_connected=private["agent"].get("is_connected", False),
        acknowledged=private["happenings_heard"],
    )
