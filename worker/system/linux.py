"""Wraps the calls that only Linux has. Each has a fallback for other systems, which SUP_PORTABLE=1 selects."""

import contextlib
import ctypes
import fcntl
import os
import sys

from sup.protocol import USES_LINUX

_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_PR_GET_CHILD_SUBREAPER = 37
_RT_SIGACTION = {"x86_64": 13, "aarch64": 134}
_IOPRIO_GET = {"x86_64": 252, "aarch64": 31}
_IOPRIO_WHO_PROCESS = 1
# Some builds of Python, such as conda-forge's, lack these two calls, so they are made by number.
_PIDFD_SEND_SIGNAL = 424
_PIDFD_OPEN = 434
_RUNNABLE_PER_CORE = 32
_IN_ACCESS, _IN_ONESHOT = 0x1, 0x80000000
_ON = ctypes.c_ulong(1)
libc = ctypes.CDLL(None, use_errno=True)
_prctl = libc.prctl if USES_LINUX else None


def reset_reserved_signals() -> None:
    """Gives libc's two reserved signals their default action. Call it just before an exec.

    A process that came from posix_spawn ignores them, and libc refuses to change that, so this asks the kernel.
    """
    if sys.platform == "linux" and (call := _RT_SIGACTION.get(os.uname().machine)):
        for number in (32, 33):
            libc.syscall(call, number, bytes(32), None, ctypes.c_size_t(8))


def become_subreaper() -> bool:
    """Makes orphans below this process its children, so that none leaves the tree. Says if that worked."""
    return bool(_prctl and _prctl(_PR_SET_CHILD_SUBREAPER, _ON, 0, 0, 0) == 0)


def is_subreaper() -> bool:
    answer = ctypes.c_int()
    return bool(
        _prctl and _prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(answer), 0, 0, 0) == 0 and answer.value
    )


def name_process(name: str) -> None:
    if _prctl:
        _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def io_priority() -> int | None:
    """Gives this process's class and level as `ionice` sets them, where that can be asked."""
    if USES_LINUX and (call := _IOPRIO_GET.get(os.uname().machine)):
        with contextlib.suppress(OSError):
            return _system_call(call, _IOPRIO_WHO_PROCESS, 0)
    return None


def is_overloaded() -> bool:
    """Says whether far more threads want to run at this moment than the machine has cores for."""
    if USES_LINUX:
        with contextlib.suppress(OSError), open("/proc/loadavg", "rb") as file:
            runnable = int(file.read().split()[3].partition(b"/")[0])
            return runnable > _RUNNABLE_PER_CORE * (os.cpu_count() or 1)
    return False


def open_pidfd(pid: int) -> int | None:
    if USES_LINUX:
        with contextlib.suppress(OSError):
            return _system_call(_PIDFD_OPEN, pid, 0)
    return None


def send_signal(pid: int, pidfd: int | None, number: int) -> None:
    if pidfd is None:
        os.kill(pid, number)
    else:
        _system_call(_PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)


def _system_call(*words: int) -> int:
    result: int = libc.syscall(*map(ctypes.c_long, words))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def grow_pipe(descriptor: int, size: int) -> None:
    if USES_LINUX:
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size)


def watch_for_reads(descriptor: int) -> int | None:
    """Gives a descriptor that has something to read once any process has read from this one, if it can."""
    if not USES_LINUX or (watch := libc.inotify_init1(os.O_CLOEXEC)) < 0:
        return None
    events = ctypes.c_uint32(_IN_ACCESS | _IN_ONESHOT)
    if libc.inotify_add_watch(watch, b"/proc/self/fd/%d" % descriptor, events) < 0:
        os.close(watch)
        return None
    return int(watch)


def signal_on_removal(directory_descriptor: int) -> bool:
    """Asks for SIGIO whenever an entry of the directory is deleted or renamed. Says if that worked."""
    if USES_LINUX:
        with contextlib.suppress(OSError):
            events = fcntl.DN_DELETE | fcntl.DN_RENAME | fcntl.DN_MULTISHOT
            fcntl.fcntl(directory_descriptor, fcntl.F_NOTIFY, events)
            return True
    return False
