"""Starts a supervisor, detached from everything that its starter has."""

import contextlib
import errno
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field

from sup.protocol import codec
from sup.protocol.environment import FOR_PYTHON
from sup.protocol.errors import Code, Fault, SupError, tell_user
from sup.protocol.files import take_lock
from sup.protocol.home import DAEMON_VARIABLE, Home

# A client speaks up once a supervisor has been out of reach, or has failed to start, for so long.
PATIENCE = 15.0
# Whoever has the turn may have been stopped, so nobody waits for it longer than this.
_TURN_PATIENCE = 3.0
_REMEDIES = {
    errno.EAGAIN: "; end some processes, or raise `ulimit -u`",
    errno.EMFILE: "; close some files, or raise `ulimit -n`",
    errno.ENOENT: "; if sup was reinstalled, start this program again",
}


@dataclass
class LaunchResult:
    """Tells the launcher, as the last line of a new supervisor's stdout, how its start went.

    It has neither started nor an error if another supervisor had the lock.
    """

    started: bool = False
    error: Fault | None = None
    notices: list[str] = field(default_factory=list)


def python_variables() -> dict[str, str]:
    """Gives the variables without which this Python might not start, or might not find this sup."""
    return {name: os.environ[name] for name in FOR_PYTHON if name in os.environ}


def daemon_environment(home: Home) -> dict[str, str]:
    """Gives the environment of a process that belongs to the home. It has no task's token and no caller's secrets."""
    kept = {name: os.environ[name] for name in ("HOME", "PATH") if name in os.environ}
    return kept | python_variables() | {DAEMON_VARIABLE: home.path}


def supervisor_command(home: Home, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """Gives a supervisor's argv and environment."""
    # -P keeps the working directory off the import path.
    return [
        sys.executable,
        "-P",
        "-X",
        "utf8",
        "-m",
        "sup.supervisor.daemon",
        home.path,
        *arguments,
    ], daemon_environment(home)


def launch_supervisor(home: Home, deaths: int = 0, after_crash: bool = False) -> bool:
    """Starts a supervisor and waits until it answers. Returns False if another had the lock, or it is slow."""
    home.create()
    with _turn_to_launch(home):
        return not home.is_locked() and _launch(home, deaths, after_crash)


@contextlib.contextmanager
def _turn_to_launch(home: Home) -> Iterator[None]:
    """Lets one client at a time launch.

    A crash wakes every waiting client at once, and each would start an interpreter that finds the lock taken.
    """
    directory = home.open_file(home.path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Not every file system can lock a directory.
            take_lock(directory, _TURN_PATIENCE, go_on=lambda: not home.is_locked())
        yield
    finally:
        os.close(directory)


def _launch(home: Home, deaths: int, after_crash: bool) -> bool:
    import subprocess  # Few commands start a supervisor, and each would pay for the import.

    command, environment = supervisor_command(home, "restart" if after_crash else "detached", str(deaths))
    check_files(home)
    home.trim_log()
    try:
        with open(home.open_file(home.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), "wb") as stderr:
            answer = subprocess.run(
                command,
                env=environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
                timeout=PATIENCE,
            ).stdout
    except subprocess.TimeoutExpired as error:
        # One that has the lock has left its first process behind, and goes on starting.
        if home.is_locked():
            return False
        raise SupError(
            Code.UNAVAILABLE,
            f"the supervisor did not start within {PATIENCE:g} seconds; {home.log} may say why, or try again",
        ) from error
    except OSError as error:
        raise start_error(error) from error
    try:
        result = codec.decode(LaunchResult, json.loads(answer.rpartition(b"\n")[2]))
    except ValueError as error:
        raise SupError(
            Code.UNAVAILABLE, f"the supervisor died while it started; {home.log} may say why"
        ) from error
    if result.error:
        raise result.error.as_error()
    for notice in result.notices:
        tell_user(notice)
    return result.started


def start_error(error: OSError) -> SupError:
    remedy = _REMEDIES.get(error.errno or 0, "")
    return SupError(Code.UNAVAILABLE, f"cannot start the supervisor: {error}{remedy}")


def check_files(home: Home) -> None:
    """Raises, with the remedy, if the lock or the socket is such that no supervisor could start."""
    if os.path.lexists(home.lock):
        os.close(home.open_file(home.lock, os.O_RDWR))
    if os.path.isdir(home.socket) and not os.path.islink(home.socket):
        raise SupError(Code.STORAGE, f"cannot use {home.socket}: it is a directory; remove it")
