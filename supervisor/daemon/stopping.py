"""Asks for tasks to be killed together with their descendants."""

from collections.abc import Iterable

from sup.protocol.wire import new_id
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.store.table import Table


def ask_to_stop(table: Table, rows: Iterable[Row], by: str, grace: float | None = None) -> None:
    """Gives each task its own grace period, unless one is named for all."""
    for row in rows:
        table.apply(row, facts.StopAsked(new_id(), by, row.spec.grace_period if grace is None else grace))


def stop_foreground(table: Table, agent: Row) -> None:
    """Kills the commands that an interrupted agent was waiting for."""
    commands = [
        row for row in table.children(agent) if row.state.is_foreground and row.is_live and not row.state.stop
    ]
    ask_to_stop(table, table.with_descendants(commands), f"an interrupt of {agent.id}")
