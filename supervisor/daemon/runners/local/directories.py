"""Proves that a directory under `tasks/` is a task's own, before its files are believed or deleted.

The number in the path proves nothing, because the table may have been lost or restored, and the home may be a
folder in which the user keeps other things.
"""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from enum import Enum, auto

from sup.protocol.errors import TASK, Code, SupError
from sup.protocol.home import Home
from sup.protocol.messages.reports import Mark
from sup.protocol.taskfiles import TaskFiles
from sup.protocol.wire import WIRE_VERSION, new_id
from sup.supervisor.daemon.model.row import Row
from sup.worker.system.identity import BOOT, Identity
from sup.worker.system.loop import warn

# The token is in the name of an empty file, which is made in one step and needs no block on a full disk.
_TOKEN_PREFIX = "token."
_ATTEMPT_FILE = re.compile(r"(?:started|exit)\.(\d{1,9})")
_OUR_FILE = re.compile(r"lock|written|attempts|(started|exit)\.\d+(\.room)?|(prompt|conversation|log1)\..+")


class _Holder(Enum):
    """Says whose a directory is."""

    NOBODY = auto()  # It is missing or empty.
    TASK = auto()
    # Release 0.1 wrote the token in exit records only, and would use a directory that it had not made.
    TASK_OF_0_1 = auto()
    OTHER_TASK = auto()
    STRANGER = auto()


def free_numbers(home: Home, first: int) -> Iterator[int]:
    """Counts up from a number, and skips those for which files exist already."""
    return (number for number in itertools.count(first) if not os.path.lexists(home.task_directory(number)))


def take_directory(home: Home, row: Row) -> None:
    """Makes sure that the task has a directory of its own, or raises."""
    directory = home.task_directory(row.number)
    try:
        os.mkdir(directory)
    except OSError:
        holder = _holder_after_clearing(directory, row)
        if holder is _Holder.STRANGER:
            raise SupError(
                Code.STORAGE, f"{directory} holds files that sup did not make; move it aside"
            ) from None
        if holder is not _Holder.NOBODY:
            return
        # The home itself is never made here, since it may have been moved or deleted.
        for path in (home.tasks, directory):
            with contextlib.suppress(FileExistsError):
                os.mkdir(path)
    os.close(os.open(f"{directory}/{_TOKEN_PREFIX}{row.origin.token}", os.O_WRONLY | os.O_CREAT, 0o600))


def set_aside_other_task(home: Home, row: Row) -> None:
    """Keeps the output of another task with this number from being read as this one's."""
    # A row that has lost its token cannot prove that the files are another's either.
    if row.origin.token and not row.has_processes:
        # Whoever reads the directory meets the same error, and reports it.
        with contextlib.suppress(OSError):
            _holder_after_clearing(home.task_directory(row.number), row)


def latest_attempt(home: Home, row: Row) -> int:
    """Gives the last attempt that has files, or 0 unless the task's token proves them to be its own."""
    directory = home.task_directory(row.number)
    try:
        names = os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return 0
    attempts = _attempts_in(names)
    is_proved = (
        _TOKEN_PREFIX + row.origin.token in names or _recorded_token(directory, attempts) == row.origin.token
    )
    return max(attempts, default=0) if is_proved else 0


def worker_in_the_way(home: Home, row: Row) -> SupError | None:
    """Names a worker that still serves the files of a task whose row says that it has none."""
    directory = home.task_directory(row.number)
    with contextlib.suppress(OSError, SupError):
        names = os.listdir(directory)
        files = TaskFiles(directory, max(_attempts_in(names), default=1))
        if "lock" not in names:
            return None
        with files.inspection() as is_held:
            if not is_held or (row.origin.token and _holder_of(directory, row) is _Holder.OTHER_TASK):
                return None
        mark = files.read_mark()
        if mark and mark.worker and mark.boot == BOOT and Identity(*mark.worker).is_alive():
            holder = f"a worker still runs a task in {directory}; end it with {home.advice(f'kill {mark.worker.pid}')}"
        else:
            holder = unknown_holder(directory)
        return SupError(Code.STORAGE, f"tasks.db has lost track of {TASK}, and {holder}", row.task)
    return None


def unknown_holder(directory: str) -> str:
    # Deleting the lock is no remedy, since the holder may be a worker.
    return f"an unknown process holds {os.path.join(directory, 'lock')}; find it with `lsof`, and end it"


def delete_directory(home: Home, row: Row) -> None:
    """Deletes the task's files, and leaves whatever is not proved to be its own."""
    if error := worker_in_the_way(home, row):
        raise error
    try:
        _delete_own_files(home, row)
    except OSError as failure:
        raise SupError(Code.STORAGE, f"cannot delete the output of {row.id}: {failure}") from failure


def _delete_own_files(home: Home, row: Row) -> None:
    directory = home.task_directory(row.number)
    holder = _holder_of(directory, row)
    if holder is _Holder.TASK:
        # The token goes last, so that a deletion which is cut short can be finished.
        for entry in sorted(os.scandir(directory), key=lambda entry: entry.name.startswith(_TOKEN_PREFIX)):
            (shutil.rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    elif holder is _Holder.TASK_OF_0_1:
        names = filter(_OUR_FILE.fullmatch, os.listdir(directory))
        for name in sorted(names, key=lambda name: bool(_ATTEMPT_FILE.fullmatch(name))):
            os.unlink(os.path.join(directory, name))
    else:
        return
    with contextlib.suppress(OSError):
        os.rmdir(directory)


def _holder_after_clearing(directory: str, row: Row) -> _Holder:
    holder = _holder_of(directory, row)
    if holder is not _Holder.OTHER_TASK:
        return holder
    aside = f"{directory}.stray-{new_id()[:8]}"
    os.rename(directory, aside)
    warn(f"{directory} belonged to a task that is not in the table, and is now {aside}")
    return _Holder.NOBODY


def _holder_of(directory: str, row: Row) -> _Holder:
    try:
        names = os.listdir(directory)
    except FileNotFoundError:
        return _Holder.NOBODY
    except NotADirectoryError:
        return _Holder.STRANGER
    if not names:
        return _Holder.NOBODY
    if _TOKEN_PREFIX + row.origin.token in names:
        return _Holder.TASK
    if any(re.fullmatch(rf"{re.escape(_TOKEN_PREFIX)}\d+-[0-9a-f]+", name) for name in names):
        return _Holder.OTHER_TASK
    attempts = _attempts_in(names)
    if not attempts:
        return _Holder.TASK_OF_0_1 if names == ["lock"] else _Holder.STRANGER
    if (token := _recorded_token(directory, attempts)) is not None:
        return _Holder.TASK_OF_0_1 if token == row.origin.token else _Holder.OTHER_TASK
    # A mark of 0.1 names no directory, and one that names another was brought here.
    files = TaskFiles(directory, min(attempts))
    mark = files.read_mark()
    is_brought = mark and mark.directory not in (None, files.directory_id())
    return _Holder.OTHER_TASK if is_brought else _Holder.TASK_OF_0_1


def _attempts_in(names: list[str]) -> set[int]:
    return {int(found[1]) for found in map(_ATTEMPT_FILE.fullmatch, names) if found}


def _recorded_token(directory: str, attempts: set[int]) -> str | None:
    records = (TaskFiles(directory, attempt).read_record() for attempt in sorted(attempts, reverse=True))
    return next((record.token for record in records if record), None)


def is_old(mark: Mark | None) -> bool:
    """Says whether the worker that made the mark is of another release, and so can be sent no message."""
    return mark is not None and mark.wire_version not in (None, WIRE_VERSION)
