"""Says where things are in a home directory, and which supervisor is using it."""

import contextlib
import errno
import fcntl
import json
import os
import stat
import struct
import sys
import time
from dataclasses import dataclass, replace

from sup.protocol import codec
from sup.protocol.environment import named_home, xdg_directory
from sup.protocol.errors import Code, SupError
from sup.protocol.hosts import Route

TOKEN_VARIABLE = "SUP_TOKEN"
# This is set in the supervisor, its fork server and its workers, so that tree walks can skip them.
DAEMON_VARIABLE = "SUP_DAEMON"
# This is set in each try of `--ready-cmd`, whose processes it tells from the task's own.
PROBE_VARIABLE = "SUP_PROBE"
# A task may set SUP_HOME for a sup of its own, so this names the home that its token belongs to.
TOKEN_HOME_VARIABLE = "SUP_TOKEN_HOME"
# The lock file is always this long, so that rewriting it needs no new block on a full disk.
NOTE_SIZE = 1024
# `rm -r` must be able to finish before a file is put back into the directory it is emptying.
SETTLE_TIME = 0.2
_LONGEST_SOCKET_PATH = 100
_LARGEST_LOG = 1024 * 1024
# This is the layout of C's `struct flock`, and the places of the lock's type and its holder's pid in it.
_FLOCK, _TYPE, _PID = ("hhqqi4x", 0, 4) if sys.platform == "linux" else ("qqihh", 3, 2)


def config_path() -> str:
    default = os.path.join(xdg_directory("XDG_CONFIG_HOME", "~/.config"), "sup", "config.toml")
    return os.path.normpath(_absolute(os.environ.get("SUP_CONFIG") or default))


def _absolute(path: str | os.PathLike[str]) -> str:
    path = os.path.expanduser(path)
    try:
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except FileNotFoundError as error:
        raise SupError(
            Code.STORAGE, f"{path} is a relative path, and the current directory was deleted; cd to another"
        ) from error


def pid_namespace() -> str:
    path = "/proc/self/ns/pid"
    return os.readlink(path) if os.path.islink(path) else ""


@dataclass(frozen=True, kw_only=True)
class Owner:
    """Holds what a supervisor writes about itself in the lock file. It has no pid if that cannot be read."""

    pid: int = 0
    version: str = ""
    host: str = ""
    pid_namespace: str = ""
    init_start: float | None = None  # The first process of that namespace began then.
    started_at: str = ""
    is_starting: bool = False  # It is still opening the database, which takes long during a migration.
    stopped: bool = False  # A supervisor that was stopped on purpose is not replaced by itself.
    python: str = ""  # A supervisor whose interpreter is no longer at this path is replaced.

    def has_namesake_of(self, other: "Owner") -> bool:
        """Says whether this one's pid namespace is a later one with the same number as the other's."""
        starts = self.init_start, other.init_start
        return self.pid_namespace == other.pid_namespace and None not in starts and starts[0] != starts[1]

    def as_note(self) -> bytes:
        """Gives the contents of the lock file."""
        note = codec.encode(self).encode()
        if len(note) > NOTE_SIZE and self.python:
            return replace(self, python="").as_note()
        return note.ljust(NOTE_SIZE)


class Home:
    """Names the files of one home directory."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = os.path.realpath(_absolute(path or named_home()))
        self.database = os.path.join(self.path, "tasks.db")
        self.lock = os.path.join(self.path, "supervisor.lock")
        self.log = os.path.join(self.path, "supervisor.log")
        self.tasks = os.path.join(self.path, "tasks")
        # A home with this file belongs to a sup on another machine, which mirrors it. The file holds a `Route`.
        self.mirror_mark = os.path.join(self.path, "mirrored")
        # A home with this file has had a Slurm job, and so is taken to be shared between hosts.
        self.slurm_mark = os.path.join(self.path, "shared")
        self.socket = os.path.join(self.path, "socket")
        if len(os.fsencode(self.socket)) > _LONGEST_SOCKET_PATH or not self.socket.isascii():
            import hashlib  # Few homes need it, and each command would pay for the import.

            # TMPDIR and XDG_RUNTIME_DIR will not do, because they differ between the callers of one home.
            digest = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:24]
            self.socket = f"/tmp/sup-{os.getuid()}/{digest}"

    def route(self) -> Route | None:
        """Says how the user reaches this home, if another machine mirrors it."""
        try:
            with open(self.mirror_mark, "rb") as file:
                return codec.decode(Route, json.load(file))
        except (OSError, ValueError):
            return None

    def advice(self, command: str) -> str:
        """Words a command that must run on this machine, as the user is to type it."""
        return route.advice(command.split()) if (route := self.route()) else f"`{command}`"

    def task_directory(self, number: int) -> str:
        return os.path.join(self.tasks, str(number))

    def input_socket(self, name: str) -> str:
        """Places a caller's socket beside the supervisor's, where only the user can reach it. Seven letters fit."""
        return os.path.join(os.path.dirname(self.socket), "in" + os.path.basename(name))

    def create(self) -> None:
        if os.environ.get(TOKEN_HOME_VARIABLE) == self.path and not os.path.lexists(self.path):
            # A new home would know nothing of the task, nor of an agent's limits, and hide its children from a kill.
            raise SupError(
                Code.NOT_FOUND,
                f"{self.path}, the home of the task that this runs in, was moved or deleted; "
                f"set SUP_HOME to its new path, or unset {TOKEN_HOME_VARIABLE} to make a new one",
            )
        for directory in (self.path, self.tasks, os.path.dirname(self.socket)):
            try:
                make_private(directory)
            except OSError as error:
                if isinstance(error, FileExistsError):
                    cause = "it is not a directory; move it away, or set"
                else:
                    cause = f"{error.strerror}; set"
                raise SupError(
                    Code.STORAGE, f"cannot use {directory}: {cause} SUP_HOME to a directory of your own"
                ) from error

    def trim_log(self) -> None:
        """Cuts the log down to its end once it is large. It stays the same file, which others append to."""
        with contextlib.suppress(OSError):
            if os.path.getsize(self.log) > _LARGEST_LOG:
                with open(self.log, "a+b") as file:
                    file.seek(-_LARGEST_LOG // 4, os.SEEK_END)
                    kept = file.read().partition(b"\n")[2]
                    file.truncate(0)
                    file.write(kept)

    def open_file(self, path: str, flags: int) -> int:
        """Opens the lock or the log, without waiting should it be a FIFO, or raises with the remedy."""
        try:
            return os.open(path, flags | os.O_NONBLOCK, 0o600)
        except OSError as error:
            raise self._file_error(path, error) from error

    def _file_error(self, path: str, error: OSError) -> SupError:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            remedy = "close some files, or raise `ulimit -n`"
        elif error.errno in (errno.ENOSPC, errno.EDQUOT):
            remedy = "free some space"
        elif error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
            remedy = "its disk has no locks, so set SUP_HOME to a directory on another"
        elif error.errno == errno.EROFS or not os.path.lexists(path):
            remedy = f"make {self.path} a directory that you can write to, or set SUP_HOME to another"
        elif os.path.isfile(path):
            remedy = "make it yours to read and write, as with `chmod u+rw`"
        else:
            return SupError(Code.STORAGE, f"cannot use {path}: it is not a regular file; remove it")
        return SupError(Code.STORAGE, f"cannot use {path}: {error.strerror}; {remedy}")

    def check_socket_directory(self) -> None:
        """Refuses a socket directory that another user made, because a request carries the environment."""
        directory = os.path.dirname(self.socket)
        if os.path.lexists(directory):
            _check_owner(directory)

    def owner(self) -> Owner | None:
        """Reads what the latest supervisor wrote about itself, or gives None if the lock file is gone."""
        try:
            with open(self._open_lock(), "rb") as file:
                return codec.decode(Owner, json.loads(file.read(NOTE_SIZE)))
        except (ValueError, RecursionError):
            return Owner()
        except OSError:
            return None

    def is_locked(self) -> bool:
        """Says whether a supervisor runs. The supervisor must not ask, as closing the file drops its lock."""
        return self.lock_holder() is not None

    def lock_holder(self) -> int | None:
        """Asks the kernel for the pid that holds the lock. One that cannot be seen from here is 0 or less."""
        try:
            with open(self._open_lock(), "rb", buffering=0) as file:
                return holder_of_lock(file.fileno())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise self._file_error(self.lock, error) from error

    def _open_lock(self) -> int:
        # Opening a FIFO would wait for a writer.
        if not stat.S_ISREG(os.stat(self.lock).st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        return os.open(self.lock, os.O_RDONLY)

    def has_lost_only_its_lock(self) -> bool:
        """Tells a deleted lock file from an `rm -r` that is under way, by watching the home for a moment."""

        def changed_at() -> list[int]:
            return [os.stat(path).st_mtime_ns for path in (self.path, self.tasks) if os.path.exists(path)]

        with contextlib.suppress(OSError):
            if os.path.exists(self.database):
                before = changed_at()
                time.sleep(SETTLE_TIME)
                return changed_at() == before
        return False

    def deleted_error(self) -> SupError:
        return SupError(Code.NOT_FOUND, f"{self.path} was deleted")

    def foreign_error(self, owner: Owner, is_held: bool = False) -> SupError:
        """Refuses the home. Unless a lock `is_held`, the other host may be this one under an earlier name."""
        is_here = owner.host == os.uname().nodename
        place = f"on host {owner.host}" + f" in pid namespace {owner.pid_namespace}" * is_here
        message = f"{self.path} is in use {place}; run sup there, or set SUP_HOME to another directory"
        if not (is_held or is_here):
            message += (
                f". If {owner.host} is this machine's earlier name, or is gone for good, delete {self.lock} "
                "to take the home over; the tasks that ran there then count as lost"
            )
        return SupError(Code.FOREIGN_HOME, message)


def holder_of_lock(descriptor: int) -> int | None:
    query = [fcntl.F_WRLCK if place == _TYPE else 0 for place in range(5)]
    found = struct.unpack(_FLOCK, fcntl.fcntl(descriptor, fcntl.F_GETLK, struct.pack(_FLOCK, *query)))
    return None if found[_TYPE] == fcntl.F_UNLCK else int(found[_PID])


def _check_owner(directory: str) -> os.stat_result:
    status = os.lstat(directory)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        raise SupError(
            Code.FORBIDDEN, f"{directory} is not a directory of yours; remove it, or set SUP_HOME to another"
        )
    return status


def make_private(directory: str) -> None:
    os.makedirs(directory, 0o700, exist_ok=True)
    mode = _check_owner(directory).st_mode
    if mode & stat.S_ISVTX:
        raise SupError(Code.FORBIDDEN, f"{directory} is shared; set SUP_HOME to a directory inside it")
    if stat.S_IMODE(mode) != 0o700:
        os.chmod(directory, 0o700)


def without_ours(variables: dict[str, str]) -> dict[str, str]:
    """Leaves out the variables that say which of sup's processes or tasks a process is."""
    ours = (DAEMON_VARIABLE, TOKEN_VARIABLE, TOKEN_HOME_VARIABLE, PROBE_VARIABLE, "SUP_TASK", "SUP_SLOT")
    return {name: value for name, value in variables.items() if name not in ours}
