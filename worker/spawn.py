"""Starts a task's main process as its caller would have: directory, umask, limits, default signals."""

import errno
import fcntl
import os
import resource
import signal
import termios
from collections.abc import Iterator
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.spec import Spec
from sup.worker.fastspawn import spawn_in_session
from sup.worker.system import linux
from sup.worker.system.diagnostics import explain_shortage

# Python ignores these two, and an ignored signal would be inherited.
_IGNORED = (int(signal.SIGPIPE), int(signal.SIGXFSZ))


class Stdio(NamedTuple):
    stdin: int
    stdout: int
    stderr: int


def spawn(spec: Spec, environment: dict[str, str], stdio: Stdio) -> int:
    """The pid. Every other descriptor of the worker's is closed on exec."""
    here, mask = os.open(".", os.O_RDONLY), os.umask(spec["umask"])
    try:
        os.chdir(spec["cwd"])
        path = _find_program(spec["command"][0], environment)
        if (limits := _limits_to_set(spec["limits"])) or spec["pty"] or not linux.ENABLED:
            return _fork_and_exec(path, spec, environment, stdio, limits)
        # Several times faster than a fork, but it can set neither limits nor a terminal.
        return spawn_in_session(path, spec["command"], environment, stdio)
    except OSError as error:
        raise SupError(Code.START_FAILED, _explain(error, spec, environment)) from error
    except ValueError as error:
        raise SupError(Code.START_FAILED, f"cannot start {spec['command'][0]}: {error}") from error
    finally:
        os.umask(mask)
        os.fchdir(here)
        os.close(here)


def _candidates(program: str, environment: dict[str, str]) -> Iterator[str]:
    if "/" in program:
        return iter([program])
    return (f"{folder or '.'}/{program}" for folder in environment.get("PATH", os.defpath).split(":"))


def _find_program(program: str, environment: dict[str, str]) -> str:
    denied = None
    for path in _candidates(program, environment):
        if os.access(path, os.F_OK):
            if os.access(path, os.X_OK) and not os.access(path + "/", os.F_OK):  # and not a directory
                return path
            denied = errno.EACCES
    raise OSError(denied or errno.ENOENT, os.strerror(denied or errno.ENOENT))


def _fork_and_exec(
    path: str, spec: Spec, environment: dict[str, str], stdio: Stdio, limits: dict[int, tuple[int, int]]
) -> int:
    ours, theirs = os.pipe()
    with open(ours, "rb") as failure:
        try:
            if not (pid := os.fork()):
                try:
                    signal.set_wakeup_fd(-1)  # a signal to this process is not one to the worker
                    os.setsid()
                    for target, descriptor in enumerate(stdio):
                        os.dup2(descriptor, target)
                    if spec["pty"]:
                        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
                    for number in _IGNORED:
                        signal.signal(number, signal.SIG_DFL)
                    linux.reset_reserved_signals()
                    for kind, pair in limits.items():
                        resource.setrlimit(kind, pair)
                    os.execve(path, spec["command"], environment)
                except BaseException as error:
                    os.write(theirs, bytes([getattr(error, "errno", None) or errno.EINVAL]))
                finally:
                    os._exit(127)
        finally:
            os.close(theirs)
        if code := failure.read():
            os.waitpid(pid, 0)
            raise OSError(code[0], os.strerror(code[0]))
    return pid


def _limits_to_set(wanted: dict[str, int]) -> dict[int, tuple[int, int]]:
    limits = {}
    for name, soft in wanted.items():
        kind = getattr(resource, name)
        current, hard = resource.getrlimit(kind)
        if hard != resource.RLIM_INFINITY and (soft == resource.RLIM_INFINITY or soft > hard):
            soft = hard
        if soft != current:
            limits[kind] = (soft, hard)
    return limits


def _explain(error: OSError, spec: Spec, environment: dict[str, str]) -> str:
    program, cwd = spec["command"][0], spec["cwd"]
    if not os.path.isdir(cwd):
        return f"not a directory: {cwd}" if os.path.exists(cwd) else f"no such directory: {cwd}"
    if error.errno == errno.EACCES and not os.access(cwd, os.X_OK):
        return f"cannot enter {cwd}: {error.strerror}"
    path = next(
        filter(os.path.exists, (os.path.join(cwd, path) for path in _candidates(program, environment))), None
    )
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES) and not path:
        if program.partition("=")[0].isidentifier() and "=" in program:
            return f"command not found: {program}; to set a variable, use --env {program}"
        return f"no such file: {program}" if "/" in program else f"command not found: {program}"
    if error.errno == errno.ENOENT:
        return f"the interpreter of {program} is missing; check its #! line, also for a Windows line ending"
    if error.errno == errno.EACCES and path:
        if os.path.isdir(path):
            return f"{program} is a directory, not a command"
        return f"permission denied: {program} is not executable; chmod +x it"
    if error.errno == errno.ENOEXEC:
        return f"{program} is not a program; a script must begin with #!, with no byte order mark before it"
    return explain_shortage(error, f"cannot start {program}")
