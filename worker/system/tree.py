"""Finds a task's processes by descent, Unix session and token, for a worker or the supervisor."""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from sup.protocol.home import DAEMON_VARIABLE, TOKEN_VARIABLE
from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.processes import LISTS_CHILDREN, Process, ProcFiles, system

_FREEZE_ROUNDS = 20
_FREEZE_PATIENCE = 1.0


def identity_of(process: Process) -> Identity:
    return Identity(process.pid, process.start)


def _await_stop(identity: Identity, deadline: float) -> None:
    """Waits for a SIGSTOP to take effect.

    A process stops only when it next runs, and until then its `wait` can still see a child stop.
    """
    while time.monotonic() < deadline:
        process = system.process(identity.pid)
        if not process or not identity.matches(process) or process.stopped or process.dead:
            return
        time.sleep(0.0005)


def _own_descendants() -> Iterable[int]:
    return ProcFiles().pids_from(os.getpid())


class Snapshot:
    """Holds one walk of the process table, which any number of trees can share."""

    def __init__(self, list_pids: Callable[[], Iterable[int]] = system.pids) -> None:
        self._list_pids = list_pids
        self.processes: dict[int, Process] = {}
        self.children: dict[int, list[Process]] = defaultdict(list)
        self.sessions: dict[int, list[Process]] = defaultdict(list)
        self._unread: list[Process] = []
        self._tokens: dict[str | None, list[Process]] = defaultdict(list)
        self._daemons: dict[int, str | None] = {}
        self.catch_up()

    @classmethod
    def of_descendants(cls) -> "Snapshot":
        """Reads only this process and those below it, at a cost that no other task adds to."""
        snapshot = cls(_own_descendants)
        # A process that was orphaned during the first pass has moved to a list that was already read.
        snapshot.catch_up()
        return snapshot

    def catch_up(self) -> None:
        """Adds the processes that it has not seen yet, which is quick enough to find one that lives briefly."""
        for pid in self._list_pids():
            if pid not in self.processes and (process := system.process(pid)):
                self.processes[pid] = process
                self.children[process.parent].append(process)
                self.sessions[process.session].append(process)
                self._unread.append(process)
        self._unread.sort(key=lambda process: process.start)

    def carrying(self, token: str, since: float) -> list[Process]:
        """Gives the processes that have the token in their environment."""
        # Reading an environment is costly, and only processes younger than the task can be its own.
        while self._unread and (self._unread[-1].start >= since or not system.is_clock_monotonic):
            process = self._unread.pop()
            carried, self._daemons[process.pid] = system.variable(
                process.pid, TOKEN_VARIABLE, DAEMON_VARIABLE
            )
            self._tokens[carried].append(process)
        return self._tokens[token]

    def serves(self, process: Process, homes: set[str]) -> bool:
        """Says whether the process is the home's supervisor, fork server or one of its workers."""
        if process.pid not in self._daemons:
            self._daemons[process.pid] = system.variable(process.pid, DAEMON_VARIABLE)[0]
        return self._daemons[process.pid] in homes


class Tree:
    """Finds, freezes and thaws the processes that can be proved to belong to one attempt."""

    def __init__(self, home: str, token: str, worker: Identity, main: Identity | None = None) -> None:
        self.homes = {home}  # These are the paths that the home has had.
        self._token = token
        self._worker = worker
        # This is false once the worker has left the attempt, as its children may then be another task's.
        self.has_worker = True
        self.main = main
        # This is the last moment at which the main process is known to have held its pid, the session's id.
        self.session_held_at = main.start if main else 0.0
        self.session_serial: str | None = None
        # A sandbox's own processes are in this Unix session. They end by themselves, after the task's.
        self.outer_session: int | None = None
        self._has_steps = False  # Slurm starts the ranks of an `srun`, so only the token leads to them.
        self._known: set[Identity] = set()
        self._frozen: dict[Identity, None] = {}  # Parents come before their children.

    def _is_all_below(self) -> bool:
        """Says whether this process is the worker, and has every member among its descendants."""
        is_worker = self._worker.pid == os.getpid()
        return is_worker and LISTS_CHILDREN and not self._has_steps and linux.is_subreaper()

    def candidates(self) -> Iterable[int]:
        """Lists the pids among which the members are, without reading those processes."""
        return _own_descendants() if self._is_all_below() else system.pids()

    def _walk(self) -> Snapshot:
        if not self._is_all_below():
            return Snapshot()
        snapshot = Snapshot.of_descendants()
        self._has_steps = any(process.name == "srun" for process in snapshot.processes.values())
        return Snapshot() if self._has_steps else snapshot

    def members(self, snapshot: Snapshot | None = None) -> list[Process]:
        """Gives the live processes of the task, parents before their children."""
        snapshot = snapshot or self._walk()
        seeds = self._seeds(snapshot)
        # Those seen before stay members when the parent that linked them to us has died.
        for known in (self.main, *self._known):
            if known and known.matches(snapshot.processes.get(known.pid)):
                seeds.append(snapshot.processes[known.pid])
        found = self._descend(snapshot, seeds)
        if self.main:
            session = snapshot.sessions[self.main.pid]
            # A session id can be recycled once the session is empty, so it needs one proven member.
            if any(process.pid in found or self._is_of_our_session(process) for process in session):
                leader = snapshot.processes.get(self.main.pid)
                if leader is None or self.main.matches(leader):
                    found = self._descend(snapshot, seeds + session)
        roots = [process for process in found.values() if process.parent not in found]
        ordered = self._descend(snapshot, roots).values()
        members = [
            process for process in ordered if not process.dead and process.session != self.outer_session
        ]
        self._known = set(map(identity_of, members))
        return members

    def _seeds(self, snapshot: Snapshot) -> list[Process]:
        seeds = list(snapshot.carrying(self._token, self._worker.start))
        if self.has_worker and self._worker.matches(snapshot.processes.get(self._worker.pid)):
            seeds += snapshot.children[self._worker.pid]
        return seeds

    def _is_of_our_session(self, process: Process) -> bool:
        if process.start <= self.session_held_at:
            return True
        return self.session_serial is not None and system.session_serial(process.pid) == self.session_serial

    def _descend(self, snapshot: Snapshot, seeds: Iterable[Process]) -> dict[int, Process]:
        found: dict[int, Process] = {}
        stack = sorted(seeds, reverse=True)
        while stack:
            process = stack.pop()
            if process.pid in found or process.pid == os.getpid() or snapshot.serves(process, self.homes):
                continue
            found[process.pid] = process
            stack += reversed(snapshot.children[process.pid])
        return found

    def freeze(self) -> None:
        """Stops parents first, since a shell that sees its job stop would leave it stopped after the thaw."""
        self._frozen = {}
        deadline = time.monotonic() + _FREEZE_PATIENCE
        for _ in range(_FREEZE_ROUNDS):
            # Walk again, for those born while we signalled.
            fresh = [process for process in self.members() if identity_of(process) not in self._frozen]
            if not fresh:
                return
            parents = {process.parent for process in fresh}
            for identity in map(identity_of, fresh):
                self._frozen[identity] = None
                if identity.send(signal.SIGSTOP) and identity.pid in parents:
                    _await_stop(identity, deadline)

    def thaw(self) -> None:
        """Continues children first, so that no parent wakes to find one stopped."""
        # A frozen tree cannot grow, so it needs no walk. One that sup did not freeze may have stopped itself.
        frozen, self._frozen = list(self._frozen), {}
        for identity in reversed(frozen or list(map(identity_of, self.members()))):
            identity.send(signal.SIGCONT)


def describe_survivors(survivors: list[Process]) -> list[str]:
    return [f"{process.pid} ({process.name})" for process in survivors[:20]]
