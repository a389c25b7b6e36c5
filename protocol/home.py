"""Says where things are in a home directory, and which supervisor is using it."""

import hashlib
import json
import os
import stat
from dataclasses import dataclass

from sup.protocol import codec
from sup.protocol.errors import Code, SupError

TOKEN_VARIABLE = "SUP_TOKEN"
# This is set in the supervisor, its fork server and its workers, so that tree walks can skip them.
DAEMON_VARIABLE = "SUP_DAEMON"
_LONGEST_SOCKET_PATH = 100


def _xdg(variable: str, fallback: str) -> str:
    value = os.environ.get(variable, "")
    return value if os.path.isabs(value) else os.path.expanduser(fallback)


def config_path() -> str:
    default = os.path.join(_xdg("XDG_CONFIG_HOME", "~/.config"), "sup", "config.toml")
    return os.path.abspath(os.path.expanduser(os.environ.get("SUP_CONFIG") or default))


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
    started_at: str = ""
    is_starting: bool = False  # It is still opening the database, which takes long during a migration.
    stopped: bool = False  # A supervisor that was stopped on purpose is not replaced by itself.


class Home:
    """Names the files of one home directory."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        default = os.path.join(_xdg("XDG_STATE_HOME", "~/.local/state"), "sup")
        self.path = os.path.realpath(os.path.expanduser(path or os.environ.get("SUP_HOME") or default))
        self.database = os.path.join(self.path, "tasks.db")
        self.lock = os.path.join(self.path, "supervisor.lock")
        self.log = os.path.join(self.path, "supervisor.log")
        self.tasks = os.path.join(self.path, "tasks")
        self.socket = os.path.join(self.path, "socket")
        if len(os.fsencode(self.socket)) > _LONGEST_SOCKET_PATH or not self.socket.isascii():
            # TMPDIR and XDG_RUNTIME_DIR will not do, because they differ between the callers of one home.
            digest = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:24]
            self.socket = f"/tmp/sup-{os.getuid()}/{digest}"

    def task_directory(self, number: int) -> str:
        return os.path.join(self.tasks, str(number))

    def create(self) -> None:
        for directory in (self.path, self.tasks, os.path.dirname(self.socket)):
            try:
                _make_private(directory)
            except OSError as error:
                raise SupError(
                    Code.STORAGE,
                    f"cannot use {directory}: {error.strerror}; set SUP_HOME to a directory of your own",
                ) from error

    def check_socket_directory(self) -> None:
        """Refuses a socket directory that another user made, because a request carries the environment."""
        directory = os.path.dirname(self.socket)
        if os.path.lexists(directory):
            _check_owner(directory)

    def owner(self) -> Owner | None:
        """Reads what the latest supervisor wrote about itself, or gives None if the lock file is gone."""
        try:
            with open(self.lock, "rb") as file:
                return codec.decode(Owner, json.load(file))
        except ValueError:
            return Owner()
        except OSError:
            return None

    def is_locked(self) -> bool:
        """Says whether a supervisor runs. The supervisor must not ask, as closing the file drops its lock."""
        try:
            with open(self.lock, "r+b") as file:
                os.lockf(file.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
        except OSError:
            return False
        return False

    def foreign_error(self, owner: Owner) -> SupError:
        return SupError(
            Code.FOREIGN_HOME,
            f"{self.path} is in use on host {owner.host} in pid namespace "
            f"{owner.pid_namespace}; run sup there, or set SUP_HOME to another directory",
        )


def _check_owner(directory: str) -> os.stat_result:
    status = os.lstat(directory)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        raise SupError(
            Code.FORBIDDEN, f"{directory} is not a directory of yours; remove it, or set SUP_HOME to another"
        )
    return status


def _make_private(directory: str) -> None:
    os.makedirs(directory, 0o700, exist_ok=True)
    mode = _check_owner(directory).st_mode
    if mode & stat.S_ISVTX:
        raise SupError(Code.FORBIDDEN, f"{directory} is shared; set SUP_HOME to a directory inside it")
    if stat.S_IMODE(mode) != 0o700:
        os.chmod(directory, 0o700)
