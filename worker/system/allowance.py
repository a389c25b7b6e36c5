"""Gives a task its caller's niceness, CPU set and resource limits, as far as the system lets sup's processes."""

import contextlib
import os
import resource
from typing import NamedTuple

from sup.protocol import USES_LINUX
from sup.protocol.jobspec import UNLIMITED, JobSpec

LIMITS: dict[str, int] = {name: kind for name, kind in vars(resource).items() if name.startswith("RLIMIT_")}
_REFUSALS = (OSError, ValueError)


class Allowance(NamedTuple):
    """Holds what a task is to have and this process has not. The limits are soft and hard values, by kind."""

    niceness: int | None
    cpus: set[int] | None
    limits: dict[int, tuple[int, int]]

    @classmethod
    def of(cls, spec: JobSpec) -> "Allowance":
        limits = {}
        for name, kind in _known_limits(spec):
            soft, hard = present = resource.getrlimit(kind)
            if present == (spec.limits.get(name), spec.hard_limits.get(name)):
                continue
            hard = _native(spec.hard_limits[name]) if name in spec.hard_limits else hard
            soft = _lesser(_native(spec.limits[name]) if name in spec.limits else soft, hard)
            if (soft, hard) != present:
                limits[kind] = soft, hard
        cpus = set(spec.cpus) if spec.cpus and _cpus() not in (None, set(spec.cpus)) else None
        return cls(None if spec.niceness == _niceness() else spec.niceness, cpus, limits)

    @property
    def is_in_effect(self) -> bool:
        return self.niceness is None and self.cpus is None and not self.limits

    def apply(self) -> None:
        """Changes this process for good, and leaves as it is what the system will not change."""
        if self.niceness is not None:
            _set_niceness(self.niceness)
        if self.cpus:
            _set_cpus(self.cpus)
        for kind, (soft, hard) in self.limits.items():
            try:
                resource.setrlimit(kind, (soft, hard))
            except _REFUSALS:
                hard = _lesser(hard, resource.getrlimit(kind)[1])
                resource.setrlimit(kind, (_lesser(soft, hard), hard))


def shortfalls(spec: JobSpec) -> list[str]:
    """Words each thing that a worker forked from this process could not give the task.

    Who may have more depends on privileges, limits and cgroups, so this tries for it, and then gives it back.
    """
    wanted, found = Allowance.of(spec), []
    if wanted.niceness is not None and wanted.niceness < (niceness := _niceness()):
        _set_niceness(wanted.niceness)
        if _niceness() != wanted.niceness:
            found.append(f"niceness {niceness} instead of {wanted.niceness}")
        _set_niceness(niceness)
    if wanted.cpus and (cpus := _cpus()):
        _set_cpus(wanted.cpus)
        if (granted := _cpus() or cpus) != wanted.cpus:
            found.append(f"the CPUs {_ranges(granted)} instead of {_ranges(wanted.cpus)}")
        _set_cpus(cpus)
    for name, kind in _known_limits(spec):
        soft, hard = resource.getrlimit(kind)
        if kind in wanted.limits and _lesser(hard, higher := wanted.limits[kind][1]) != higher:
            try:
                resource.setrlimit(kind, (soft, higher))
                resource.setrlimit(kind, (soft, hard))
            except _REFUSALS:
                yours = "unlimited" if higher == resource.RLIM_INFINITY else higher
                found.append(f"a hard {name} of {hard} instead of {yours}")
    return found


def _known_limits(spec: JobSpec) -> list[tuple[str, int]]:
    # The caller's Python may know limits that this one does not.
    return [(name, LIMITS[name]) for name in spec.limits | spec.hard_limits if name in LIMITS]


def _native(limit: int) -> int:
    return resource.RLIM_INFINITY if limit == UNLIMITED else limit


def _lesser(first: int, second: int) -> int:
    if resource.RLIM_INFINITY in (first, second):
        return second if first == resource.RLIM_INFINITY else first
    return min(first, second)


def _niceness() -> int:
    return os.getpriority(os.PRIO_PROCESS, 0)


def _set_niceness(niceness: int) -> None:
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, niceness)


def _cpus() -> set[int] | None:
    """Gives this process's CPU set, on a system that has such sets."""
    return os.sched_getaffinity(0) if USES_LINUX else None


def _set_cpus(cpus: set[int]) -> None:
    if USES_LINUX:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, cpus)


def _ranges(numbers: set[int]) -> str:
    """Writes a CPU set as `taskset` does, as in 0-3,8."""
    firsts = sorted(number for number in numbers if number - 1 not in numbers)
    lasts = sorted(number for number in numbers if number + 1 not in numbers)
    spans = zip(firsts, lasts, strict=True)
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in spans)
