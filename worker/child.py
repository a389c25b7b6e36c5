"""The task's main process as the worker's child: spawning, reaping and signalling it."""

import contextlib
import errno
import fcntl
import os
import resource
import subprocess
import termios
from typing import NamedTuple

from sup.protocol.errors import Code, SupError
from sup.protocol.spec import Spec
from sup.worker import linux
from sup.worker.identity import Identity
from sup.worker.proctable import Process, system
from sup.worker.tree import Tree


class Stdio(NamedTuple):
    stdin: int
    stdout: int
    stderr: int


class Child:
    def __init__(self, tree: Tree, spec: Spec, environment: dict[str, str], stdio: Stdio) -> None:
        self.tree = tree
        self.is_subreaper = linux.become_subreaper()
        self._process = _spawn(spec, environment, stdio)
        self.pid = self._process.pid
        tree.main = Identity.of(self.pid)

    @property
    def returncode(self) -> int | None:
        """Negative for a signal; None while the main process lives."""
        return self._process.returncode

    def reap(self) -> bool:
        """Collects every child that has ended. False if none is left."""
        while True:
            now = system.clock()
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            if pid == self.pid:
                self._process.returncode = os.waitstatus_to_exitcode(status)
                self.tree.session_held_at = now

    def members(self) -> list[Process]:
        return self.tree.members()

    def is_proved_empty(self) -> bool:
        return not self.reap() and self.is_subreaper

    def signal_group(self, *signals: int) -> int | None:
        if not self.is_subreaper:
            return None  # a parent's death would cut the only link to its children, so walk first
        return self.pid if self.signal_own_group(*signals) else None

    def signal_own_group(self, *signals: int) -> bool:
        # The group's id is safe from recycling only while its leader is not reaped.
        if self.returncode is not None:
            return False
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for number in signals:
                os.killpg(self.pid, number)
        return True

    def group_is_empty(self) -> bool:
        try:
            os.killpg(self.pid, 0)
        except OSError:
            return True
        return False


def _spawn(spec: Spec, environment: dict[str, str], stdio: Stdio) -> subprocess.Popen[bytes]:
    limits = _limits_to_set(spec["limits"])

    def prepare() -> None:
        if spec["pty"]:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        for kind, pair in limits.items():
            resource.setrlimit(kind, pair)

    try:
        return subprocess.Popen(
            spec["command"],
            stdin=stdio.stdin,
            stdout=stdio.stdout,
            stderr=stdio.stderr,
            cwd=spec["cwd"],
            env=environment,
            umask=spec["umask"],
            start_new_session=True,
            # Without a hook, Popen can use vfork, which is several times faster.
            preexec_fn=prepare if limits or spec["pty"] else None,
        )
    except OSError as error:
        raise SupError(Code.START_FAILED, _explain(error, spec, environment)) from error
    except (ValueError, subprocess.SubprocessError) as error:
        raise SupError(Code.START_FAILED, f"cannot start {spec['command'][0]}: {error}") from error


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
    if error.filename == cwd and not os.access(cwd, os.X_OK):
        return f"cannot enter {cwd}: {error.strerror}"
    folders = [""] if "/" in program else os.get_exec_path(environment)
    path = next(filter(os.path.exists, (os.path.join(cwd, folder, program) for folder in folders)), None)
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


def explain_shortage(error: OSError, action: str) -> str:
    hints = {
        errno.EAGAIN: "out of processes; end some, or raise `ulimit -u`",
        errno.EMFILE: "out of file descriptors; end some tasks, or raise `ulimit -Hn`",
    }
    return f"{action}: {hints.get(error.errno or 0, error.strerror)}"
