"""A row comes back from its columns as it was, and the stored format keeps its keys."""

import contextlib
import dataclasses
import json
import sqlite3
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from model_rows import PHASES, agent, make_row

from sup.protocol import codec
from sup.protocol.definition import AgentDefinition
from sup.protocol.jobspec import JobSpec, KeptScript, TerminalSize, ToolServer
from sup.protocol.messages import orders
from sup.protocol.task import Activity
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model.row import Origin
from sup.supervisor.daemon.model.state import (
    AgentActivity,
    Conversation,
    Delivery,
    Slot,
    SlurmJob,
    State,
    StopPlan,
    StopWish,
)
from sup.supervisor.daemon.store.migrations import migrate_rows_of_2
from sup.supervisor.daemon.store.rows import read_row, spec_columns, state_columns

DOING = AgentActivity(
    activity=Activity.NEEDS_INPUT,
    why=Why(Cause.ASKING, quote="rm"),
    permission_id="r1",
    turn="t",
    is_connected=True,
    acknowledged=3,
)
HELD = replace(PHASES["queued"], is_moved=True, is_timed=True)
NEVER_RAN = replace(PHASES["ended"], awaits=(3,), is_attempt_unused=True)
# No field has its default, so that one which the mapping forgets comes back changed.
STATE = {
    "script": KeptScript(name="./job", digest="0", text="#!/bin/sh"),
    "attempt": 2,
    "stop": StopWish("task_9", 1.5),
    "orders": (orders.Prompt("p", "caf\udce9", [{"type": "image"}], True, "the user"), orders.Pause("q")),
    "plan": StopPlan(by="the user", grace=2.0, after=(4,), is_restart=True, awaits=(2,)),
    "is_crash_loop_told": True,
    "seen": False,
    "dropped_bytes": 5,
    "log_end": 9,
    "leftovers": 1,
    "survivors": ("7 (sudo)",),
    "restarts": 1,
    "back_off": 0.5,
    "conversation": Conversation(
        permissions="edits",
        session_id="s",
        can_resume=True,
        turns=2,
        tools_used={"a": 1},
        interrupts=1,
        is_resumed=True,
    ),
    "description": "d",
    "is_foreground": True,
    "terminal_size": TerminalSize(80, 24),
    "name": "renamed",
    "job": SlurmJob(id="12", node="n1", why=Why(Cause.SUSPENDED)),
    "is_set_up": True,
    "is_sandboxed": True,
    "gpus": ("0", "2"),
    "replaced_by": 9,
    "holds_work": True,
    "check": "true",
    "delivery": Delivery("task_9", "main", "origin/w"),
    "priority": 3,
}


def full_row(phase):
    server = ToolServer(name="sup", command="python", args=["-P"], env={"A": "b"})
    spec = agent(
        prompt="p", model="m", mode="o", session="s", tool_server=server, definition=AgentDefinition(mode="o")
    )
    options = {
        "name": "n",
        "description": "d",
        "group": "g",
        "restart": "always",
        "worktree": "w",
        "worktree_path": "/",
    }
    numbers = {"time_limit": 1.0, "memory": 1, "grace": 1.0, "max_output": 1, "max_restarts": 1}
    return make_row(phase, parent=3, state=STATE, agent=spec, pty=TerminalSize(1, 2), **options, **numbers)


@pytest.mark.parametrize(
    "phase",
    [
        *PHASES.values(),
        replace(PHASES["paused"], slot=Slot(1, 4), agent=DOING, is_ready=True),
        HELD,
        NEVER_RAN,
    ],
)
def test_a_row_comes_back_as_it_was(phase):
    for row in (full_row(phase), make_row(phase)):
        read = read_row(*spec_columns(row), state_columns(row, 1)[-2])
        assert (read.number, read.spec, read.origin, read.state) == (
            row.number,
            row.spec,
            row.origin,
            row.state,
        )


@pytest.mark.parametrize("damage", [None, b"", b"\xff{", b"null", b"{}", b"[1]"])
@pytest.mark.parametrize("column", [1, 2, 3])
def test_a_damaged_row_comes_back_as_a_lost_task(column, damage):
    row = full_row("running")
    columns = [*spec_columns(row), state_columns(row, 1)[-2]]
    columns[column] = damage
    task = read_row(*columns).task
    assert (task.id, task.status, task.reason, "damaged" in task.detail) == (row.id, "failed", "lost", True)
    assert task.command == ([] if column == 2 else row.spec.command)


def test_the_round_trip_covers_every_field_of_the_state():
    assert set(STATE) == set(vars(make_row().state)) - {"phase", "parent", "max_running"}


def stored_keys(hint):
    """Gives each dataclass within the type, with its keys."""
    if dataclasses.is_dataclass(hint):
        fields = dataclasses.fields(hint)
        keys = ((codec.marker(each.type, codec.Key) or each).name for each in fields)
        yield from (f"{hint.__name__}.{key}" for key in keys)
    for part in [each.type for each in fields] if dataclasses.is_dataclass(hint) else get_args(hint):
        yield from stored_keys(part)


def test_no_stored_key_is_renamed_or_dropped_without_a_migration():
    keys = {key for kind in (Origin, JobSpec, State) for key in stored_keys(kind)}
    listed = set(Path(__file__).with_name("stored_keys.txt").read_text().split())
    assert not listed - keys, "Rows that users have stored hold these. Keep each with a `Key`, or migrate it."
    assert not keys - listed, "Add these to stored_keys.txt. Each needs a default, for the rows without it."


def test_a_change_of_state_writes_little_of_a_large_spec():
    row = make_row("running", agent=agent(prompt="p" * 2**20))
    row.spec = replace(row.spec, command=["x" * 2**20])
    assert sum(len(str(column)) for column in state_columns(row, 1)) < 20_000


def test_the_answers_that_format_2_stored_as_orders_of_their_own_are_migrated():
    common = {"id": "o", "permission_id": "r1", "option": 2, "by": "the user"}
    stored = [common | {"op": "allow_exactly"}, common | {"op": "deny_with_reason", "reason": "no"}]
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript("CREATE TABLE specs (spec); CREATE TABLE tasks (number, state, active)")
        connection.executemany(
            "INSERT INTO tasks VALUES (?, ?, 1)", [(1, json.dumps({"orders": stored})), (2, "{damaged")]
        )
        migrate_rows_of_2(connection)
        migrated, damaged = (state for (state,) in connection.execute("SELECT state FROM tasks"))
    assert damaged == "{damaged"
    assert codec.decode(list[orders.Order], json.loads(migrated)["orders"]) == [
        orders.AnswerPermission("o", True, "r1", 2, always=True, by="the user", exact=True),
        orders.AnswerPermission("o", False, "r1", 2, always=False, by="the user", reason="no"),
    ]
