"""Looks after what a task inherits from its worker, so that nothing passes from one task to the next."""

import contextlib
import functools
import os
import resource
from collections.abc import Iterator

from sup.protocol import USES_LINUX
from sup.worker.system import linux
from sup.worker.system.allowance import LIMITS

_OOM_PENALTY = 200
# A child's peak memory starts at the worker's own, so a worker that has grown would hide that of later tasks.
_MOST_GROWTH_KIB = 8 * 1024


@contextlib.contextmanager
def first_for_oom_killer() -> Iterator[None]:
    """Makes the kernel kill what is spawned in this block before sup's own processes, if memory runs out."""
    if (own := oom_score()) is None:
        yield
        return
    _set_oom_score(min(own + _OOM_PENALTY, 1000))
    try:
        yield
    finally:
        _set_oom_score(own)


def oom_score() -> int | None:
    try:
        return int(os.pread(_oom_score_file(os.getpid()), 16, 0)) if USES_LINUX else None
    except OSError:
        return None


def _set_oom_score(score: int) -> None:
    with contextlib.suppress(OSError):
        os.pwrite(_oom_score_file(os.getpid()), b"%d" % score, 0)


@functools.cache
def _oom_score_file(pid: int) -> int:
    """Opens the file once for the life of the process with this pid, since each task needs it four times."""
    return os.open("/proc/self/oom_score_adj", os.O_RDWR)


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
        linux.io_priority(),
        oom_score(),
        *map(resource.getrlimit, LIMITS.values()),
    )
