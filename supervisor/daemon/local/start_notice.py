"""Builds the message that gives a worker one attempt of a task."""

import os
import sys
from dataclasses import replace

from sup.protocol.home import TOKEN_VARIABLE, Home
from sup.protocol.jobspec import JobSpec, ToolServer
from sup.protocol.messages import orders
from sup.supervisor.daemon.model.attempts import spec_for_attempt, starts_afresh
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Starting
from sup.supervisor.daemon.store.table import Table


def start_notice(home: Home, table: Table, row: Row, may_report_late: bool) -> orders.Start:
    assert isinstance(row.state.phase, Starting)
    ours = {
        "SUP_TASK": row.id,
        "SUP_HOME": home.path,
        "SUP_SLOT": str(row.state.phase.slot.number),
        TOKEN_VARIABLE: row.origin.token,
    }
    children = table.children(row) if row.is_agent else []
    return orders.Start(
        directory=home.task_directory(row.number),
        attempt=row.state.attempt,
        token=row.origin.token,
        spec=_with_this_sup(spec_for_attempt(row), row.origin.config),
        environment=table.environment_of(row) | ours,
        dropped_bytes=row.state.dropped_bytes,
        log_end=row.state.log_end or 0,
        started_by=row.origin.started_by,
        starts_afresh=starts_afresh(row),
        awaited_children=[child.id for child in children if child.is_awaited],
        may_report_late=may_report_late,
    )


def _with_this_sup(spec: JobSpec, config: str | None) -> JobSpec:
    """Has sup's own programs run as this supervisor's release, whichever installation stored the task."""
    _, *options = spec.command or [""]
    if options[:2] == ["-P", "-m"] and options[2:] and options[2].startswith("sup.supervisor."):
        spec = replace(spec, command=[sys.executable, *options])
    if not (spec.agent and spec.agent.tools):
        return spec
    variables = {name: os.environ[name] for name in ("PYTHONPATH", "PYTHONUSERBASE") if name in os.environ}
    variables |= {"SUP_CONFIG": config} if config else {}
    server = ToolServer(
        name="sup", command=sys.executable, args=["-P", "-m", "sup.supervisor.tools"], env=variables
    )
    return replace(spec, agent=replace(spec.agent, tool_server=server))
