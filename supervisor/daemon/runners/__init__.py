"""Declares what all runners share: the supervisor's interface to them, and the message that starts an attempt."""

import os
from abc import ABC, abstractmethod
from dataclasses import replace

from sup.protocol.checks import NOT_RUN_FILE, git_program
from sup.protocol.errors import SupError
from sup.protocol.gpus import variables_for
from sup.protocol.home import TOKEN_HOME_VARIABLE, TOKEN_VARIABLE, Home, without_ours
from sup.protocol.jobspec import JobSpec, ToolServer
from sup.protocol.launching import own_program
from sup.protocol.messages import orders
from sup.protocol.messages.tools import OWN_SHELL_VARIABLE
from sup.protocol.task import Role
from sup.protocol.template import with_slot
from sup.supervisor.daemon.budgets import bounds_of
from sup.supervisor.daemon.model.attempts import spec_for_attempt, starts_afresh
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Starting
from sup.supervisor.daemon.settings import guarded_definition
from sup.supervisor.daemon.store.table import Table


class Runner(ABC):
    """Runs attempts: on this machine, in Slurm, or through another host. No method waits.

    A runner applies what it learns to the table, as facts.
    """

    @abstractmethod
    def recover(self, is_new_place: bool) -> None:
        """Finds out what became of the tasks that an earlier supervisor had launched.

        If the home is at a new place it may be a copy, and then nothing that it had launched may start.
        """

    @abstractmethod
    def launch(self, row: Row) -> None:
        """Takes on an attempt, which is to run at most once."""

    @abstractmethod
    def deliver(self, row: Row) -> None:
        """Sends what the row has stored for its worker or its host, again and again until that is answered."""

    @abstractmethod
    def flush(self) -> None:
        """Starts and sends what had to wait for a commit, since a row that a crash forgets must not run."""

    @abstractmethod
    def stop(self, row: Row, grace: float) -> None:
        """Sees to a kill that no worker is there to carry out."""

    @abstractmethod
    def watch_log(self, row: Row, position: int) -> bool:
        """Has the row woken once its log is past the position. Gives False if it is past it already."""

    @abstractmethod
    def obstacle(self, row: Row) -> SupError | None:
        """Says what keeps the task out of reach, if anything does. A kill overcomes only `unavailable`."""


def start_notice(home: Home, table: Table, row: Row, may_report_late: bool) -> orders.Start:
    assert isinstance(row.state.phase, Starting)
    ours = {
        "SUP_TASK": row.id,
        "SUP_HOME": home.path,
        "SUP_SLOT": str(row.state.phase.slot.number),
        TOKEN_VARIABLE: row.origin.token,
        TOKEN_HOME_VARIABLE: home.path,
    }
    ours |= variables_for(row.state.gpus) if row.state.gpus else {}
    children = table.children(row) if row.is_agent else []
    directory, spec = (
        home.task_directory(row.number),
        with_slot(spec_for_attempt(row), row.state.phase.slot.number),
    )
    if spec.role == Role.CHECK:
        arguments = [os.path.join(directory, NOT_RUN_FILE), spec.worktree_path or "", spec.command[-1]]
        spec = replace(spec, command=[*git_program("check"), *arguments])
    if spec.agent:
        definition = guarded_definition(spec.agent, row.origin.config)
        spec = replace(spec, agent=replace(spec.agent, definition=definition))
    return orders.Start(
        directory=directory,
        attempt=row.state.attempt,
        token=row.origin.token,
        spec=_with_this_sup(spec, row.origin.config),
        environment=table.environment_of(row) | (without_ours(spec.env) if spec.fills_slot else {}) | ours,
        dropped_bytes=row.state.dropped_bytes,
        log_end=row.state.log_end or 0,
        started_by=row.origin.started_by,
        starts_afresh=starts_afresh(row),
        awaited_children=[child.id for child in children if child.is_awaited],
        bounds=bounds_of(table, row),
        may_report_late=may_report_late,
        config=row.origin.config,
    )


def _with_this_sup(spec: JobSpec, config: str | None) -> JobSpec:
    """Has sup's own programs run as this supervisor's release, whichever installation stored the task."""
    match spec.command:
        case [_, "-P", "-m", module, *arguments] if module.startswith("sup.supervisor."):
            spec = replace(spec, command=[*own_program(module), *arguments])
    if not (spec.agent and spec.agent.tools):
        return spec
    variables = {"SUP_CONFIG": config} if config else {}
    if spec.agent.definition.has_shell and spec.agent.permissions == "allow":
        variables[OWN_SHELL_VARIABLE] = "1"
    python, *arguments = own_program("sup.supervisor.tools")
    server = ToolServer(name="sup", command=python, args=arguments, env=variables)
    return replace(spec, agent=replace(spec.agent, tool_server=server))
