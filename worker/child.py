"""Signals a task's main process, and reaps the worker's children."""

import contextlib
import os
import resource
import sys
from collections.abc import Callable

from sup.worker.system.processes import LISTS_CHILDREN, Process, system
from sup.worker.system.tree import Snapshot, Tree

_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Usage:
    """Adds up the resources of one attempt's reaped processes, and of those that they had reaped."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self._maxrss = 0

    def add(self, cpu_seconds: float, maxrss: int) -> None:
        self.cpu_seconds += cpu_seconds
        self._maxrss = max(self._maxrss, maxrss)

    @property
    def peak_memory(self) -> int | None:
        """Gives the largest resident size of any one process in bytes, if that is known."""
        # A child's peak starts at the worker's own, so only a higher one says anything about the task.
        if self._maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            return self._maxrss * _MAXRSS_UNIT
        return None


class Child:
    """Stands for the task's main process, and for its whole tree when a `Stopper` ends that."""

    def __init__(self, pid: int, tree: Tree, usage: Usage, is_subreaper: bool) -> None:
        self.pid = pid
        self.returncode: int | None = None  # A negative one is the signal that ended the process.
        self.is_walk_cheap = is_subreaper and LISTS_CHILDREN
        self._tree = tree
        self._usage = usage
        self._is_subreaper = is_subreaper
        self._reaped = 0
        # These children are not the task's. A callback gets the pid, the wait status and when the pid was still held.
        self.helpers: dict[int, Callable[[int, int, float], None]] = {}

    def reap(self) -> bool:
        """Collects every child of the worker that has ended. Returns False if none is left."""
        while True:
            now = system.clock()
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._reaped += 1
            if on_exit := self.helpers.pop(pid, None):
                on_exit(pid, status, now)
                continue
            self._usage.add(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
            if pid == self.pid:
                self.returncode = os.waitstatus_to_exitcode(status)
                self._tree.session_held_at = now

    def members(self) -> list[Process]:
        """Gives the live processes of the tree. Below a subreaper, an empty answer is certain.

        A walk is not atomic, and misses a process whose parent forked it and exited meanwhile. But the top
        of every branch is a child of the worker, so a walk during which no child ended has missed no branch.
        """
        while True:
            snapshot = self.walk()
            members = self._tree.members(snapshot)
            if members or not self._is_subreaper or not self._has_lost_a_child():
                return members
            snapshot.catch_up()
            if members := self._tree.members(snapshot):
                return members

    def walk(self) -> Snapshot:
        """Reads only the worker's descendants where it can, so that many tasks can be stopped at once."""
        return Snapshot.of_descendants() if self.is_walk_cheap else Snapshot()

    def _has_lost_a_child(self) -> bool:
        before = self._reaped
        self.reap()
        return self._reaped > before

    def is_proved_empty(self) -> bool:
        """Says whether the tree is gone for certain, as it is when a subreaper has no child left."""
        return not self.reap() and self._is_subreaper

    def signal_group(self, *signals: int) -> int | None:
        if not self._is_subreaper:
            # A parent's death would cut the only link to its children, so a walk must come first.
            return None
        return self.pid if self.signal_own_process_group(*signals) else None

    def signal_own_process_group(self, *signals: int) -> bool:
        # The process group's id is safe from reuse only while its leader is not reaped.
        if self.returncode is not None:
            return False
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for number in signals:
                os.killpg(self.pid, number)
        return True

    def process_group_is_empty(self) -> bool:
        try:
            os.killpg(self.pid, 0)
        except OSError:
            return True
        return False
