"""The task's main process as the worker's child: reaping and signalling it."""

import contextlib
import os

from sup.protocol.spec import Spec
from sup.worker.spawn import Stdio, spawn
from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.processes import Process, system
from sup.worker.system.tree import Tree


class Child:
    def __init__(self, tree: Tree, spec: Spec, environment: dict[str, str], stdio: Stdio) -> None:
        self.tree = tree
        self.is_subreaper = linux.become_subreaper()
        self.pid = spawn(spec, environment, stdio)
        self.returncode: int | None = None  # negative for a signal
        tree.main = Identity.of(self.pid)

    def reap(self) -> bool:
        """Collects every child that has ended. False if none is left."""
        while True:
            now = system.clock()
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid == self.pid:
                self.returncode = os.waitstatus_to_exitcode(status)
                self.tree.session_held_at = now

    def members(self) -> list[Process]:
        return self.tree.members()

    def is_proved_empty(self) -> bool:
        return not self.reap() and self.is_subreaper

    def signal_group(self, *signals: int) -> int | None:
        if not self.is_subreaper:
            return None  # a parent's death would cut the only link to its children, so walk first
        return self.pid if self.signal_own_process_group(*signals) else None

    def signal_own_process_group(self, *signals: int) -> bool:
        # The group's id is safe from recycling only while its leader is not reaped.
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
