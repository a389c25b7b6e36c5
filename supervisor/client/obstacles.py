"""Explains why no supervisor answers or may be started here, and kills one that is stuck."""

import contextlib
import functools
import os
import signal
import stat
import time
from dataclasses import replace

from sup.protocol.errors import Code, SupError, Unanswered, tell_user
from sup.protocol.home import Home, Owner

_DYING_TIME = 3.0
_LOOKS, _PAUSE_BETWEEN_LOOKS = 5, 0.02

# This holds, for each home whose supervisor is silent now, what a wait has said of it.
_told: dict[str, Unanswered] = {}


def unanswered(home: Home) -> Unanswered:
    """Makes the error that names the supervisor, the likely cause of its silence, and the remedy."""
    owner = home.owner() or Owner()
    pid = home.lock_holder() or owner.pid
    stop = f"{home.advice('sup daemon stop')} ends it (tasks run on), and the next command starts another"
    if _is_stopped(pid):
        cause = f"is stopped, and does not answer; {home.advice(f'kill -CONT {pid}')} continues it, or {stop}"
    elif owner.is_starting:
        cause = (
            f"is still opening {home.database}, as it may be for a while after an upgrade with a long "
            f"history; if that goes on for minutes, {stop}"
        )
    elif not _is_usable_socket(home.socket):
        cause = f"cannot be reached, because {home.socket} is not a usable socket; remove that, or {stop}"
    elif _is_busy(pid):
        cause = f"is busy, and has not answered yet; if that goes on for minutes, {stop}"
    else:
        cause = f"does not answer; {stop}"
    return Unanswered(Code.UNAVAILABLE, f"the supervisor (pid {pid}) {cause}")


def is_at_work(home: Home) -> bool:
    """Says whether the supervisor is opening its database or computing, which any request may well wait for."""
    owner = home.owner() or Owner()
    return (
        not _is_stopped(owner.pid)
        if owner.is_starting
        else _is_usable_socket(home.socket) and _is_busy(owner.pid)
    )


def _is_stopped(pid: int) -> bool:
    return _status(pid) in ("stopped", "tracing-stop")


def _is_busy(pid: int) -> bool:
    """Looks several times, since a process that is at work also waits for the disk now and then."""
    for _ in range(_LOOKS):
        if _status(pid) == "running":
            return True
        time.sleep(_PAUSE_BETWEEN_LOOKS)
    return False


def _status(pid: int) -> str | None:
    import psutil  # Few commands need it, and it is slow to import.

    with contextlib.suppress(psutil.Error, OSError):
        return str(psutil.Process(pid).status())
    return None


def _is_usable_socket(path: str) -> bool:
    return os.access(path, os.W_OK) and stat.S_ISSOCK(os.stat(path).st_mode)


def tell_once(home: Home, error: Unanswered) -> None:
    """Logs why a wait is held up, once for all the threads and clients of this process."""
    if _told.setdefault(home.path, error) is error:
        tell_user(f"{error.message}; still waiting")


@functools.lru_cache(maxsize=1024)
def tell_of_worker(warning: str) -> None:
    """Logs why a task holds a wait up. The cache keeps a wait of many requests from repeating it."""
    tell_user(f"{warning}; still waiting")


def note_answer(home: Home) -> None:
    """Notes that the supervisor is alive, so that its next silence is told of again."""
    _told.pop(home.path, None)


def kill_supervisor(home: Home) -> int | None:
    """Kills the supervisor for good, and returns its pid, or None if there was none. Tasks run on."""
    owner, pid = home.owner() or Owner(), home.lock_holder()
    if pid is None:
        return None
    # The kernel's word and the supervisor's own must agree, so that no stranger is signalled.
    if pid <= 0 or (pid, os.uname().nodename) != (owner.pid, owner.host):
        holder = f"process {pid}" if pid > 0 else "a process on another host or in another pid namespace"
        raise SupError(
            Code.UNAVAILABLE,
            f"{holder} holds {home.lock} and does not answer, and sup cannot prove that it is the "
            "supervisor; end it yourself (tasks run on)",
        )
    # Without this note, the fork server and waiting clients would start another.
    with contextlib.suppress(OSError), open(home.lock, "r+b") as lock:
        lock.write(replace(owner, stopped=True).as_note())
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + _DYING_TIME
    while home.lock_holder() == pid:
        if time.monotonic() > deadline:
            raise SupError(
                Code.UNAVAILABLE,
                f"the supervisor (pid {pid}) was sent SIGKILL and is stuck in the kernel; "
                f"check the disk of {home.path}",
                may_take_effect=True,
            )
        time.sleep(0.01)
    return pid


def check_outside_job(home: Home) -> None:
    """Raises inside a job, if the home is one from which jobs are submitted."""
    if os.path.exists(home.slurm_mark) and _is_inside_job():
        raise SupError(
            Code.FOREIGN_HOME,
            f"this runs inside a Slurm job, and {home.path} belongs to a supervisor outside it; "
            "run sup on the login node, or set SUP_HOME to a directory of this job's own",
        )


def _is_inside_job() -> bool:
    # The shell of `salloc` has a job's id too, but stays on the login node, and lacks this variable.
    if "SLURMD_NODENAME" in os.environ:
        return True
    import psutil  # Few commands need it, and each would pay for the import.

    try:
        return any(parent.name().startswith("slurmstepd") for parent in psutil.Process().parents())
    except psutil.Error:
        return False
