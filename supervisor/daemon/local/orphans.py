"""Ends what can be proved to belong to a task whose worker is gone."""

import time

from sup.worker.system.processes import Process
from sup.worker.system.tree import Snapshot, Tree


class SharedSnapshots:
    """When many workers die at once, one walk serves all their trees."""

    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None
        self._users: set[object] = set()
        self._expiry = 0.0

    def fresh_for(self, user: object) -> Snapshot:
        if not self._snapshot or user in self._users or time.monotonic() > self._expiry:
            self._snapshot, self._users = Snapshot(), set()
            self._expiry = time.monotonic() + 0.05
        self._users.add(user)
        return self._snapshot

    def release(self) -> None:
        self._snapshot, self._users = None, set()


class Orphans:
    """What a `Stopper` needs to know of a tree without a worker: only a walk can tell anything."""

    def __init__(self, tree: Tree, snapshots: SharedSnapshots) -> None:
        self._tree = tree
        self._snapshots = snapshots

    def members(self) -> list[Process]:
        return self._tree.members(self._snapshots.fresh_for(self))

    def is_proved_empty(self) -> bool:
        return False

    def signal_group(self, *signals: int) -> int | None:
        return None
