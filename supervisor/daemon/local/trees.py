"""Finds the processes of a task from its row."""

from collections.abc import Iterable

from sup.protocol.home import Home
from sup.protocol.messages.queries import ProcessInfo
from sup.protocol.text import shortened
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Draining, Running
from sup.worker.system.identity import BOOT, Identity
from sup.worker.system.processes import Process, system
from sup.worker.system.tree import Snapshot, Tree

_LONGEST_COMMAND = 500


def tree_of(home: Home, row: Row) -> Tree | None:
    """Gives the task's tree, unless no worker has it or its pids are those of another boot or a node."""
    phase = row.state.phase
    if not isinstance(phase, Running | Draining) or phase.boot != BOOT or row.spec.is_for_slurm:
        return None
    return Tree(
        home.path, row.origin.token, Identity(*phase.worker), Identity(*phase.main) if phase.main else None
    )


def describe_processes(home: Home, rows: Iterable[Row], with_commands: bool) -> dict[str, list[ProcessInfo]]:
    """Lists the processes of any number of tasks from one walk of the process table."""
    trees = {row.id: tree for row in rows if (tree := tree_of(home, row))}
    snapshot = Snapshot() if trees else None
    return {
        id: [_describe(process, with_commands) for process in tree.members(snapshot)]
        for id, tree in trees.items()
    }


def _describe(process: Process, with_command: bool) -> ProcessInfo:
    words = system.command(process.pid) if with_command else []
    return ProcessInfo(
        pid=process.pid,
        parent=process.parent,
        command=shortened(" ".join(words or [process.name]), _LONGEST_COMMAND),
        cpu_seconds=process.cpu_seconds,
        memory=process.memory,
        age=system.clock() - process.start,
    )
