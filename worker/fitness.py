"""Decides whether a worker's process is still as good as a new one, so that it may run another task."""

import os
import resource

from sup.protocol.portability import USES_LINUX
from sup.worker.limits import oom_score
from sup.worker.system.allowance import LIMITS

# A child's peak memory starts at the worker's own, so a worker that has grown would hide that of later tasks.
_MOST_GROWTH_KIB = 8 * 1024


class Fitness:
    """Remembers what a new worker passes on to its task. A task or a user can change that from outside."""

    def __init__(self) -> None:
        self._inheritance = _inheritance() if USES_LINUX else None
        self._first_peak: int | None = None
        # Under a limit on processor time, the work for earlier tasks would count against the worker.
        self.is_retired = resource.getrlimit(resource.RLIMIT_CPU)[0] != resource.RLIM_INFINITY

    def note_first_task(self) -> None:
        self._first_peak = self._first_peak or _peak()

    def retire(self) -> None:
        self.is_retired = True

    def is_as_new(self) -> bool:
        if self.is_retired or not self._inheritance or not self._first_peak:
            return False
        return _peak() <= self._first_peak + _MOST_GROWTH_KIB and _inheritance() == self._inheritance


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _inheritance() -> tuple[object, ...]:
    return (
        os.getpriority(os.PRIO_PROCESS, 0),
        os.sched_getscheduler(0),
        os.sched_getaffinity(0),
        oom_score(),
        *map(resource.getrlimit, LIMITS.values()),
    )
