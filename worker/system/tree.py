"""Finds a task's processes by descent, Unix session and token, and ends them, for a worker or the supervisor."""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Protocol

from sup.protocol.home import DAEMON_VARIABLE, TOKEN_VARIABLE
from sup.worker.system import linux
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.processes import LISTS_CHILDREN, Process, ProcFiles, system

_FREEZE_ROUNDS = 20
_FREEZE_PATIENCE = 1.0
# The process group gets this long to exit before the costly search for processes outside it.
_PROCESS_GROUP_HEAD_START = 0.1
# A process that outlasts SIGKILL for this long is stuck in the kernel.
KILL_PATIENCE = 5.0
# A process that stands for work elsewhere gets this long to end that work, which its SIGKILL would leave running.
_PROXY_PATIENCE = 2.0

# This passes a signal on to the work that some of these processes stand for, and gives those processes.
Forward = Callable[[int, list[Process]], list[Identity]]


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


def _by_identity(processes: list[Process]) -> dict[Identity, Process]:
    return {identity_of(process): process for process in processes}


class Stoppable(Protocol):
    """Tells a `Stopper` about the processes that it is to end."""

    is_walk_cheap: bool  # A cheap walk reads only the tree's own processes.

    def members(self) -> list[Process]:
        """Walks the process table for the live processes."""

    def is_proved_empty(self) -> bool:
        """Says whether it is certain, without a walk, that none is left."""

    def signal_group(self, *signals: int) -> int | None:
        """Signals the main process group, if that can be done safely without a walk, and returns its id."""


class Stopper:
    """Sends the stop signal, waits out the grace period, and then freezes and kills until none is left.

    `done` is given the processes that could not be ended. If `alone` is given, only that process gets the stop
    signal, and the others have the grace period to follow it. The stop signal comes after `delay`, which is a part
    of the grace period, or as soon as `signal_now` is called. The proxies that `forward` names get no stop signal,
    but a SIGTERM when the grace period is over.
    """

    def __init__(
        self,
        loop: Loop,
        target: Stoppable,
        stop_signal: int,
        grace: float,
        done: Callable[[list[Process]], None],
        alone: Identity | None = None,
        delay: float = 0.0,
        forward: Forward | None = None,
    ) -> None:
        self._forward = forward
        self._proxies: list[Identity] = []
        self._proxies_due = 0.0
        self._target = target
        self._stop_signal = stop_signal
        self._done = done
        self._began = time.monotonic()
        self._grace = grace
        self._timer = Timer(loop, self._look)
        self._interval = 0.01
        self._all_asked = alone is not None
        self._looked_empty = False
        self._forced_at: float | None = None
        self.forced_after: float | None = None  # This is the grace that had passed when SIGKILL was needed.
        self._alone = alone
        self._is_delayed = True
        if delay:
            self._timer.set(delay)
        else:
            self.signal_now()

    def signal_now(self) -> None:
        """Sends the stop signal, unless that has been done."""
        if not self._is_delayed:
            return
        self._is_delayed, target, alone, stop_signal = False, self._target, self._alone, self._stop_signal
        # A walk comes before the first signal, since a later one can miss the children of a parent that has died.
        members = target.members() if alone or self._forward or target.is_walk_cheap else []
        self._first_members = _by_identity(members)
        if self._forward:
            asked = [process for process in members if not alone or alone.matches(process)]
            self._proxies = self._forward(stop_signal, asked)
        if alone and not self._proxies:
            alone.send(stop_signal, signal.SIGCONT)
        is_for_group = not (alone or self._proxies)
        self._asked_process_group = target.signal_group(stop_signal, signal.SIGCONT) if is_for_group else None
        left = max(self._began + self._grace - time.monotonic(), 0)
        self._timer.set(min(left, _PROCESS_GROUP_HEAD_START) if self._asked_process_group else 0)

    def cancel(self) -> None:
        self._is_delayed = False
        self._timer.cancel()

    def shorten(self, grace: float) -> None:
        """Ends the grace period at most this many seconds from now."""
        self._grace = min(self._grace, round(time.monotonic() - self._began + grace, 1))
        self._timer.set_within(grace)

    def child_ended(self, process_group_is_empty: bool) -> None:
        """Looks again early, because a child of this process has just been reaped."""
        if self._target.is_proved_empty():
            self._finish([])
        elif process_group_is_empty and not self._all_asked:
            self._timer.set(0)

    def _look(self) -> None:
        if self._target.is_proved_empty():
            return self._finish([])
        if self._is_delayed:
            return self.signal_now()
        if (delay := self._delay_of_walk()) > 0:
            return self._timer.set(delay)
        members = self._target.members()
        if not members:
            # Without a subreaper a walk can miss a process that was forked during it, so it is repeated.
            if self._looked_empty:
                return self._finish([])
            self._looked_empty = True
            return self._timer.set(0.002)
        self._looked_empty = False
        remaining = self._began + self._grace - time.monotonic()
        if remaining <= 0:
            return self._timer.set(0.05) if self._awaits_proxies(members) else self._force(members)
        if not self._all_asked:
            self._ask_the_others(members)
        return self._timer.set(min(remaining, self._next_interval()))

    def _ask_the_others(self, members: list[Process]) -> None:
        """Signals those outside the process group once, and spares what a handler has started in order to clean up."""
        self._all_asked = True
        spared: set[int] = set()
        for identity, process in (self._first_members | _by_identity(members)).items():
            # Without a first walk, a cleanup cannot be told from a process that was there before.
            is_new = bool(self._first_members) and identity not in self._first_members
            is_asked = process.process_group == self._asked_process_group or identity in self._proxies
            if is_asked or (is_new and process.parent in spared):
                spared.add(process.pid)
            else:
                identity.send(self._stop_signal, signal.SIGCONT)

    def _awaits_proxies(self, members: list[Process]) -> bool:
        """Has the proxies end their work by force, with the others frozen so that they start no more."""
        proxies = [each for each in map(identity_of, members) if each in self._proxies]
        if proxies and not self._proxies_due:
            self._proxies_due, self.forced_after = time.monotonic() + _PROXY_PATIENCE, self._grace
            for identity in map(identity_of, members):
                identity.send(
                    *((signal.SIGTERM, signal.SIGCONT) if identity in proxies else (signal.SIGSTOP,))
                )
        return bool(proxies) and time.monotonic() < self._proxies_due

    def _delay_of_walk(self) -> float:
        """Says how long to put a walk off, while the process group may only be waiting for a processor.

        When many tasks are stopped at once, each costly walk would slow the other tasks' exits, and so cause more.
        """
        # The processes outside the group must still get the stop signal in good time.
        share = 1.0 if self._all_asked else 0.5
        spare = self._began + share * self._grace - time.monotonic()
        if (
            self._asked_process_group
            and spare > 0
            and not self._target.is_walk_cheap
            and linux.is_overloaded()
        ):
            return min(spare, self._next_interval())
        return 0

    def _force(self, members: list[Process]) -> None:
        # On a busy machine the walks may take longer than the patience, which counts only from the first SIGKILL.
        is_last_try = self._forced_at is not None and time.monotonic() - self._forced_at > KILL_PATIENCE
        self._target.signal_group(signal.SIGSTOP)
        for process in members:
            identity_of(process).send(signal.SIGSTOP)
        # Walk again while all are frozen: a child born a moment ago still has its parent.
        members = self._target.members()
        self._target.signal_group(signal.SIGKILL)
        refused = [process for process in members if not identity_of(process).send(signal.SIGKILL)]
        if self._forced_at is None:
            self._forced_at = time.monotonic()
            self.forced_after = self._grace
            self._interval = 0.002
        if members and (refused == members or is_last_try):
            self._finish(members)
        else:
            self._timer.set(self._next_interval())

    def _next_interval(self) -> float:
        self._interval = min(self._interval * 2, 1.0)
        return self._interval

    def _finish(self, survivors: list[Process]) -> None:
        self.cancel()
        self._done(survivors)
