"""Ends what can be proved to belong to a task whose worker is gone."""

import time
from collections.abc import Callable, Iterable

from sup.protocol.home import Home
from sup.protocol.messages.queries import ProcessInfo
from sup.protocol.text import shortened
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import Draining, Running
from sup.worker.system.identity import BOOT, Identity
from sup.worker.system.loop import Loop
from sup.worker.system.processes import Process, system
from sup.worker.system.stopper import Stopper
from sup.worker.system.tree import Snapshot, Tree

_LONGEST_COMMAND = 500
_SNAPSHOT_LIFE = 0.05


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


class _SharedSnapshots:
    """Lets one walk of the process table serve many trees, for when many workers die at once."""

    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None
        self._users: set[object] = set()
        self._expiry = 0.0

    def fresh_for(self, user: object) -> Snapshot:
        if not self._snapshot or user in self._users or time.monotonic() > self._expiry:
            self._snapshot, self._users = Snapshot(), set()
            self._expiry = time.monotonic() + _SNAPSHOT_LIFE
        self._users.add(user)
        return self._snapshot

    def release(self) -> None:
        self._snapshot, self._users = None, set()


class _Orphans:
    """Presents a tree without a worker to a `Stopper`. Only a walk can tell anything about such a tree."""

    is_walk_cheap = False

    def __init__(self, tree: Tree, snapshots: _SharedSnapshots) -> None:
        self._tree = tree
        self._snapshots = snapshots

    def members(self) -> list[Process]:
        return self._tree.members(self._snapshots.fresh_for(self))

    def is_proved_empty(self) -> bool:
        return False

    def signal_group(self, *signals: int) -> int | None:
        return None


class Sweeper:
    """Stops the trees of tasks without a worker, in the same way as a worker would."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._stoppers: dict[Row, Stopper] = {}
        self._snapshots = _SharedSnapshots()

    def sweep(
        self, row: Row, tree: Tree, done: Callable[[list[Process]], None], grace: float | None = None
    ) -> None:
        """Begins to stop the tree. `done` is given the processes that could not be ended."""

        def finish(survivors: list[Process]) -> None:
            del self._stoppers[row]
            if not self._stoppers:
                self._snapshots.release()
            done(survivors)

        # An older walk may have been made before this task's processes were.
        self._snapshots.release()
        self.cancel(row)
        alone = tree.main if row.spec.stop_main and tree.has_worker and row.is_live else None
        if grace is None:
            grace = row.state.stop.grace if row.state.stop else row.spec.grace_period
        orphans = _Orphans(tree, self._snapshots)
        self._stoppers[row] = Stopper(self._loop, orphans, row.spec.stop_signal, grace, finish, alone)

    def shorten(self, row: Row, grace: float) -> None:
        if stopper := self._stoppers.get(row):
            stopper.shorten(grace)

    def cancel(self, row: Row) -> None:
        if stopper := self._stoppers.pop(row, None):
            stopper.cancel()
