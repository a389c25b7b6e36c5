"""Enforces a task's time and memory limits."""

import os
from collections.abc import Callable

from sup.protocol import USES_LINUX
from sup.protocol.jobspec import JobSpec
from sup.protocol.task import Reason
from sup.protocol.units import format_size
from sup.worker.channel import Outcome
from sup.worker.system.loop import Countdown, Loop
from sup.worker.system.processes import Process, system
from sup.worker.system.tree import Tree

_SAMPLE_INTERVAL = 0.5
_NEAR_LIMIT_INTERVAL = 0.2
# A child between vfork and exec shows its parent's pages as its own, so one sample is not believed.
_CONFIRM_INTERVAL = 0.05
# A task that goes on growing must not get its whole grace period to do so.
_MEMORY_GRACE = 1.0
# A Slurm job must have ended before Slurm's own clock runs out, which began a little sooner.
_SLURM_MARGIN = 10.0


class Limits:
    """Calls `exceeded` with an outcome and a grace period when the task passes a limit."""

    def __init__(
        self,
        loop: Loop,
        spec: JobSpec,
        tree: Tree,
        exceeded: Callable[[Outcome, float], None],
        is_exempt: Callable[[Process], bool] = lambda process: False,
    ) -> None:
        self._is_exempt = is_exempt
        self._spec = spec
        self._census = _Census(tree)
        self._exceeded = exceeded
        self._clock = Countdown(loop, self._out_of_time)
        self._sampler = Countdown(loop, self._sample)
        self._was_over = self._is_paused = self._is_idle = False

    def start(self, used: float = 0.0) -> None:
        if (limit := self._spec.time_limit) is not None:
            lead = min(self._spec.grace_period + _SLURM_MARGIN, limit / 2) if self._spec.is_for_slurm else 0
            self._clock.start(max(limit - lead - used, 0))
        if self._spec.memory is not None:
            self._sampler.start(_NEAR_LIMIT_INTERVAL)

    def set_paused(self, paused: bool) -> None:
        self._is_paused = paused
        self._clock.set_paused(paused or self._is_idle)
        self._sampler.set_paused(paused)

    def set_idle(self, idle: bool) -> None:
        """Stops the clock while a kept agent only waits for a prompt."""
        self._is_idle = idle
        self._clock.set_paused(idle or self._is_paused)

    def cancel(self) -> None:
        self._clock.cancel()
        self._sampler.cancel()

    def _out_of_time(self) -> None:
        detail = f"reached its time limit of {self._spec.time_limit:g} s"
        self._exceeded(Outcome(Reason.TIME_LIMIT, detail), self._spec.grace_period)

    def _sample(self) -> None:
        limit = self._spec.memory or 0
        members = [process for process in self._census.members() if not self._is_exempt(process)]
        # Resident sizes are cheap to read and never too low, so shares are read only past the limit.
        used = sum(process.memory for process in members)
        if used > limit:
            used = sum(map(_proportional_size, members))
        if used > limit and self._was_over:
            detail = f"used {format_size(used)}, over its memory limit of {format_size(limit)}"
            self._exceeded(Outcome(Reason.MEMORY, detail), min(self._spec.grace_period, _MEMORY_GRACE))
            return
        self._was_over = used > limit
        interval = _NEAR_LIMIT_INTERVAL if 2 * used > limit else _SAMPLE_INTERVAL
        self._sampler.start(_CONFIRM_INTERVAL if self._was_over else interval)


class _Census:
    """Lists a tree's processes, and walks the tree only when a new one may belong to it.

    Many tasks may have a memory limit, and each is sampled several times a second.
    """

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._ours: set[int] = set()
        self._strangers: set[int] = set()

    def members(self) -> list[Process]:
        pids = set(self._tree.candidates())
        self._ours &= pids
        self._strangers &= pids
        if all(map(self._is_stranger, sorted(pids - self._ours - self._strangers))):
            return [process for process in map(system.process, self._ours - {os.getpid()}) if process]
        members = self._tree.members()
        self._ours = {os.getpid(), *(process.pid for process in members)}
        self._strangers = pids - self._ours
        return members

    def _is_stranger(self, pid: int) -> bool:
        # Only below a subreaper does a member always have a member, or the worker, for its parent.
        process = system.process(pid)
        if process and not (USES_LINUX and process.parent in self._strangers):
            return False
        self._strangers.add(pid)
        return True


def _proportional_size(process: Process) -> int:
    """Gives the process's memory with each shared page split among its users, where the system can say."""
    if not USES_LINUX:
        return process.memory
    try:
        with open(f"/proc/{process.pid}/smaps_rollup", "rb") as file:
            return next((int(line.split()[1]) * 1024 for line in file if line.startswith(b"Pss:")), 0)
    except OSError:
        return process.memory if system.process(process.pid) else 0
