"""Starts a task's main process in its caller's surroundings, or says why that failed."""

import ctypes
import errno
import fcntl
import functools
import os
import signal
import sys
import termios
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from sup.protocol import USES_LINUX
from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import JobSpec
from sup.worker.system import linux
from sup.worker.system.allowance import Allowance
from sup.worker.system.linux import libc
from sup.worker.system.loop import explain_shortage

_SET_DEFAULT_SIGNALS, _SET_SESSION = 0x04, 0x80
_ENCODING = sys.getfilesystemencoding()
_EVERY_SIGNAL = b"\xff" * 128
_Opaque = ctypes.c_uint64 * 64  # This is larger than either of libc's structures.
# Python ignores these two, and an ignored signal would be inherited.
_IGNORED = (int(signal.SIGPIPE), int(signal.SIGXFSZ))


@functools.cache
def _attributes() -> ctypes.Array[ctypes.c_uint64]:
    attributes = _Opaque()
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setflags(attributes, _SET_DEFAULT_SIGNALS | _SET_SESSION)
    libc.posix_spawnattr_setsigdefault(attributes, _EVERY_SIGNAL)
    return attributes


def spawn_in_session(path: str, command: list[str], environment: dict[str, str], stdio: Sequence[int]) -> int:
    """Starts the program in a new Unix session, and returns its pid. No string may hold a NUL.

    It calls Linux's posix_spawn directly. Through `os.posix_spawn`, glibc leaves its two reserved signals ignored in
    the child, and Python cannot name them among those to reset.
    """
    program, arguments = os.fsencode(path), _string_array(command)
    variables = _string_array([f"{name}={value}" for name, value in environment.items()])
    pid, actions = ctypes.c_int(), _Opaque()
    libc.posix_spawn_file_actions_init(actions)
    try:
        for target, descriptor in enumerate(stdio):
            _check(libc.posix_spawn_file_actions_adddup2(actions, descriptor, target))
        _check(libc.posix_spawn(ctypes.byref(pid), program, actions, _attributes(), arguments, variables))
    finally:
        libc.posix_spawn_file_actions_destroy(actions)
    return pid.value


def _string_array(strings: list[str]) -> ctypes.Array[ctypes.c_char_p]:
    """Builds a C array of strings that ends with a null pointer."""
    array = (ctypes.c_char_p * (len(strings) + 1))()
    array[:-1] = [string.encode(_ENCODING, "surrogateescape") for string in strings]
    return array


def _check(code: int) -> None:
    if code:
        raise OSError(code, os.strerror(code))


class CommandNotFoundError(SupError):
    """Says that no directory on the task's PATH holds its program."""


class Stdio(NamedTuple):
    """Holds the descriptors that become the child's 0, 1 and 2."""

    stdin: int
    stdout: int
    stderr: int


def spawn(spec: JobSpec, environment: dict[str, str], stdio: Stdio, launcher: Sequence[str] = ()) -> int:
    """Returns the child's pid. It inherits no descriptor but those in `stdio`."""
    # posix_spawn has no portable way to set a directory or a umask, so the worker takes them on for a moment.
    here = os.open(os.curdir, os.O_RDONLY)
    mask = os.umask(spec.umask)
    try:
        os.chdir(spec.working_directory)
        path = find_program(spec.command[0], environment)
        if launcher:
            path, spec = launcher[0], replace(spec, command=[*launcher, path, *spec.command])
        allowance = Allowance.of(spec)
        if not allowance.is_in_effect or spec.pty or not USES_LINUX:
            return _fork_and_exec(path, spec, environment, stdio, allowance)
        # This is several times faster than a fork, but it can set neither an allowance nor a terminal.
        return spawn_in_session(path, spec.command, environment, stdio)
    except OSError as error:
        raise explain_failed_spawn(error, spec, environment) from error
    except ValueError as error:
        raise SupError(Code.START_FAILED, f"cannot start {spec.command[0]}: {error}") from error
    finally:
        os.umask(mask)
        os.fchdir(here)
        os.close(here)


def _candidates(program: str, environment: dict[str, str]) -> Iterator[str]:
    if "/" in program:
        return iter([program])
    return (f"{folder or '.'}/{program}" for folder in environment.get("PATH", os.defpath).split(":"))


def find_program(program: str, environment: dict[str, str]) -> str:
    denied = None
    for path in _candidates(program, environment):
        if os.access(path, os.F_OK):
            if os.access(path, os.X_OK) and not os.path.isdir(path):
                return path
            denied = errno.EACCES
    raise OSError(denied or errno.ENOENT, os.strerror(denied or errno.ENOENT))


def _fork_and_exec(
    path: str, spec: JobSpec, environment: dict[str, str], stdio: Stdio, allowance: Allowance
) -> int:
    """Returns the pid once the exec has succeeded, or raises the error that the child sends back."""
    ours, theirs = os.pipe()
    with open(ours, "rb") as failure:
        try:
            if not (pid := os.fork()):
                try:
                    signal.set_wakeup_fd(-1)  # A signal to this process must not wake the worker.
                    os.setsid()
                    for target, descriptor in enumerate(stdio):
                        os.dup2(descriptor, target)
                    if spec.pty:
                        fcntl.ioctl(1, termios.TIOCSCTTY, 0)
                    for number in _IGNORED:
                        signal.signal(number, signal.SIG_DFL)
                    linux.reset_reserved_signals()
                    allowance.apply()
                    os.execve(path, spec.command, environment)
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


def explain_failed_spawn(error: OSError, spec: JobSpec, environment: dict[str, str]) -> SupError:
    """Finds out why the spawn failed, since one errno has many causes."""
    program, cwd = spec.command[0], spec.working_directory
    if not os.path.isdir(cwd):
        problem = "not a directory" if os.path.exists(cwd) else "no such directory"
        return SupError(Code.START_FAILED, f"{problem}: {cwd}")
    if error.errno == errno.EACCES and not os.access(cwd, os.X_OK):
        return SupError(Code.START_FAILED, f"cannot enter {cwd}: {error.strerror}")
    paths = (os.path.join(cwd, path) for path in _candidates(program, environment))
    path = next(filter(os.path.exists, paths), None)
    if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES) and not path:
        if program.partition("=")[0].isidentifier() and "=" in program:
            message = f"command not found: {program}; to set a variable, use --env {program}"
            return CommandNotFoundError(Code.START_FAILED, message)
        if "/" in program:
            return SupError(Code.START_FAILED, f"no such file: {program}")
        return CommandNotFoundError(Code.START_FAILED, f"command not found: {program}")
    return SupError(Code.START_FAILED, _explain_failed_exec(error, program, path))


def _explain_failed_exec(error: OSError, program: str, path: str | None) -> str:
    if error.errno == errno.ENOENT:
        return f"the interpreter of {program} is missing; check its #! line, also for a Windows line ending"
    if error.errno == errno.EACCES and path:
        if os.path.isdir(path):
            return f"{program} is a directory, not a command"
        return f"permission denied: {program} is not executable; chmod +x it"
    if error.errno == errno.ENOEXEC:
        return f"{program} is not a program; a script must begin with #!, with no byte order mark before it"
    return explain_shortage(error, f"cannot start {program}")
