"""Starts a supervisor, detached from everything that its starter has."""

import contextlib
import fcntl
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

from sup.protocol import codec
from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.home import DAEMON_VARIABLE, Home

_PASSED_ON = (
    "HOME",
    "PATH",
    "LD_LIBRARY_PATH",
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONUSERBASE",
    "PYTHONPYCACHEPREFIX",
    "SUP_PORTABLE",
)
_LARGEST_LOG = 1024 * 1024
# Whoever has the turn may have been stopped, so nobody waits for it longer than this.
_TURN_PATIENCE = 3.0


@dataclass
class LaunchResult:
    """Tells the launcher, as the last line of a new supervisor's stdout, how its start went.

    It has neither started nor an error if another supervisor had the lock.
    """

    started: bool = False
    error: Fault | None = None


def supervisor_command(home: Home, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """Gives a supervisor's argv and environment, which has no task's token and none of the caller's secrets."""
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    environment[DAEMON_VARIABLE] = home.path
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
    ], environment


def launch_supervisor(home: Home, deaths: int = 0, after_crash: bool = False) -> bool:
    """Starts a supervisor and waits until it answers. Returns False if another one had the lock."""
    home.create()
    with _turn_to_launch(home):
        return not home.is_locked() and _launch(home, deaths, after_crash)


@contextlib.contextmanager
def _turn_to_launch(home: Home) -> Iterator[None]:
    """Lets one client at a time launch.

    A crash wakes every waiting client at once, and each would start an interpreter that finds the lock taken.
    """
    directory = os.open(home.path, os.O_RDONLY)
    try:
        deadline = time.monotonic() + _TURN_PATIENCE
        while time.monotonic() < deadline and not home.is_locked():
            try:
                fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.02)
            except OSError:
                break  # Not every file system can lock a directory.
        yield
    finally:
        os.close(directory)


def _launch(home: Home, deaths: int, after_crash: bool) -> bool:
    command, environment = supervisor_command(home, "restart" if after_crash else "detached", str(deaths))
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        if os.path.exists(home.log) and os.path.getsize(home.log) > _LARGEST_LOG:
            flags |= os.O_TRUNC
        with open(os.open(home.log, flags, 0o600), "wb") as stderr:
            answer = subprocess.run(
                command,
                env=environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            ).stdout
    except OSError as error:
        raise SupError(Code.UNAVAILABLE, f"cannot start the supervisor: {error}") from error
    if not answer:
        raise SupError(Code.UNAVAILABLE, f"the supervisor died while it started; {home.log} may say why")
    result = codec.decode(LaunchResult, json.loads(answer.splitlines()[-1]))
    if result.error:
        raise result.error.as_error()
    return result.started
