"""Proves that a directory under `tasks/` is a task's own, before its files are believed or deleted.

The number in the path proves nothing, because the table may have been lost or restored, and the home may be a
folder in which the user keeps other things.
"""

import contextlib
import os
import re
import shutil
from enum import Enum, auto

from sup.protocol.errors import Code, SupError
from sup.protocol.home import Home
from sup.protocol.taskfiles import TaskFiles
from sup.protocol.wire import new_id
from sup.supervisor.daemon.model.row import Row
from sup.worker.system.diagnostics import warn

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


def take_directory(home: Home, row: Row) -> None:
    """Makes sure that the task has a directory of its own, or raises."""
    directory = home.task_directory(row.number)
    holder = _holder_after_clearing(directory, row)
    if holder is _Holder.STRANGER:
        raise SupError(Code.STORAGE, f"{directory} holds files that sup did not make; move it aside")
    if holder is _Holder.NOBODY:
        # The home itself is never made here, since it may have been moved or deleted.
        for path in (home.tasks, directory):
            with contextlib.suppress(FileExistsError):
                os.mkdir(path)
        open(os.path.join(directory, _TOKEN_PREFIX + row.origin.token), "wb").close()


def set_aside_other_task(home: Home, row: Row) -> None:
    """Keeps the output of another task with this number from being read as this one's."""
    with contextlib.suppress(OSError):  # Whoever reads the directory meets the same error, and reports it.
        _holder_after_clearing(home.task_directory(row.number), row)


def delete_directory(home: Home, row: Row) -> None:
    """Deletes the task's files, and leaves whatever is not proved to be its own."""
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
    attempts = {int(found[1]) for found in map(_ATTEMPT_FILE.fullmatch, names) if found}
    if not attempts:
        return _Holder.TASK_OF_0_1 if names == ["lock"] else _Holder.STRANGER
    records = (TaskFiles(directory, attempt).read_record() for attempt in sorted(attempts, reverse=True))
    record = next(filter(None, records), None)
    return _Holder.OTHER_TASK if record and record.token != row.origin.token else _Holder.TASK_OF_0_1
