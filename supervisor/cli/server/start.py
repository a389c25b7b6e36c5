"""Starts a command server for a caller that found none.

Each server has a note in the home's folder of servers, which it keeps locked and has as its stderr. A note that is
not empty stands for a start that has not come to its end.
"""

import contextlib
import fcntl
import os
import resource
import sys
import time
from pathlib import Path

from sup.protocol.errors import SupError
from sup.protocol.files import take_lock
from sup.protocol.launch import daemon_environment
from sup.supervisor.cli.server.circumstances import (
    FOLDER,
    READ_AT_START,
    interpreter_options,
    name_for,
    own_circumstances,
    view_of,
)
from sup.supervisor.client.connection import Connection

_MOST_SERVERS = 8
_BATCH_OPTIONS = ("--each", "--grid")
_MOST_NOTES = 32
_RETRY_TIME = 60.0
_DEPARTURE_TIME = 2.0
_FEWEST_DESCRIPTORS = 64


def start_if_missing() -> None:
    """Starts a server for this process's circumstances, and does not wait for it. A failure costs only speed."""
    if any(word.startswith(_BATCH_OPTIONS) for word in sys.argv):
        return  # A batch needs the processors for its tasks.
    with contextlib.suppress(OSError, SupError):
        connection, circumstances = Connection(), own_circumstances()
        supervisor = connection.usable_supervisor()
        if not circumstances or not supervisor or connection.token or _has_tight_limits():
            return
        # A server must keep no mount and no sandbox alive that the supervisor does not.
        if view_of(supervisor) != view_of("self"):
            return
        folder, name = Path(connection.home.path, FOLDER), name_for(circumstances)
        folder.mkdir(0o700, exist_ok=True)
        is_new = not (folder / name).exists()
        with open(connection.home.open_file(str(folder / name), os.O_RDWR | os.O_CREAT), "wb", 0) as note:
            if take_lock(note.fileno()) and _is_due(folder / name, is_new):
                note.write(b"starting\n")
                _spawn(connection, supervisor, name, note.fileno())


def await_departure(home: str) -> None:
    """Gives the servers a moment to leave, which they do once the supervisor has."""
    deadline = time.monotonic() + _DEPARTURE_TIME
    for note in _notes(Path(home, FOLDER)):
        _is_free(note, deadline - time.monotonic())


def _has_tight_limits() -> bool:
    """Says whether a limit is set that a fork would reach at another point than a new process."""
    used_up = (resource.RLIMIT_CPU, resource.RLIMIT_AS, resource.RLIMIT_DATA)
    return (
        any(resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in used_up)
        or resource.getrlimit(resource.RLIMIT_NOFILE)[0] < _FEWEST_DESCRIPTORS
    )


def _is_due(note: Path, is_new: bool) -> bool:
    status = note.stat()
    if status.st_size and abs(time.time() - status.st_mtime) < _RETRY_TIME:
        return False
    others = [other for other in _notes(note.parent) if other != note]
    unused = sorted(filter(_is_free, others), key=os.path.getmtime)
    for old in unused[:-_MOST_NOTES]:
        old.with_suffix(".socket").unlink(missing_ok=True)
        old.unlink()
    # Some circumstances never come again, such as the session of each `ssh HOST sup tasks`.
    return not (is_new and others) and len(others) - len(unused) < _MOST_SERVERS


def _notes(folder: Path) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if not path.suffix]
    except OSError:
        return []


def _is_free(note: Path, patience: float = 0.0) -> bool:
    with contextlib.suppress(OSError), note.open("rb") as file:
        return take_lock(file.fileno(), patience, kind=fcntl.LOCK_SH)
    return False


def _spawn(connection: Connection, supervisor: int, name: str, note: int) -> None:
    import subprocess  # Few commands start a server, and each would pay for the import.

    kept = {variable: os.environ[variable] for variable in READ_AT_START if variable in os.environ}
    program = [sys.executable, *interpreter_options(), "-P", "-m", "sup.supervisor.cli.server"]
    watched = os.pidfd_open(supervisor)
    subprocess.Popen(
        [*program, connection.home.path, name, str(watched), str(time.time_ns())],
        env=daemon_environment(connection.home) | kept,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=note,
        pass_fds=[watched],
        start_new_session=True,
    )
