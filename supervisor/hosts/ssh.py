"""Calls the user's `ssh`: with which options, through which master, and how it ended."""

import contextlib
import hashlib
import os
import re
import shlex
import signal
import socket
import stat
import subprocess
import time
from dataclasses import dataclass
from typing import Self

from sup.protocol.errors import Code, SupError
from sup.protocol.home import TOKEN_VARIABLE, Home, make_private
from sup.protocol.screen import plain
from sup.protocol.text import one_line, shortened

# This much of the end of stderr explains a failure, so a reader need keep no more.
_STDERR_KEPT = 4096
# A master whose connection is dead makes ssh wait for ever, in spite of its own timeouts.
MASTER_PATIENCE = 10.0
_EXIT_PATIENCE = 2.0
_LONGEST_ANSWER = 1024 * 1024
_PIECE = 65536
_SSH_FAILED = 255
_NOT_FOUND = 127
# A socket's path has 103 bytes on macOS, and ssh first listens on a name that is 17 longer.
_LONGEST_CONTROL_PATH = 86
# An option on the command line overrules the user's configuration. ConnectTimeout is left to that, since it also
# bounds a proxy's start and a jump host's questions. Each caller has a time limit of its own.
_ALWAYS = (
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    "RequestTTY=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
)
_UNATTENDED = (
    "BatchMode=yes",
    "ControlMaster=no",
    "LogLevel=ERROR",
    # OpenSSH before 8.7 lacks the next three. A list of just those would replace the user's own list.
    "IgnoreUnknown=*",
    "SessionType=default",
    "StdinNull=no",
    "ForkAfterAuthentication=no",
)
_NEEDS_LOGIN = re.compile(
    r"Permission denied \([\w,@.-]*\)|Too many authentication failures|Host key verification failed"
    r"|Password change required"
)


@dataclass(frozen=True)
class Failure:
    """Says why a host could not be used. The message is one line, and safe to show.

    It has no remedy where a field gives the cause, since whoever shows it knows the host's name.
    """

    message: str
    needs_login: bool = False  # Trying again will not help, and may lock the account.
    is_missing: bool = False  # The host answered, but the program is not there.


class SshEnded(Exception):
    """Says that ssh ended before the answer came."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def ssh_argv(address: str, control_path: str, remote: list[str], keeps_shell: bool = False) -> list[str]:
    """Gives the command that runs `remote` on a host, with no questions and with nothing else on its pipes.

    Start it in a new Unix session, since ssh does not pass BatchMode on to the ssh for a jump host.
    With `keeps_shell`, the login shell stays as the command's parent.
    """
    master = ["-S", control_path] if _is_own_socket(control_path) else []
    return [
        "ssh",
        *_options(*_ALWAYS, *_UNATTENDED),
        *master,
        "--",
        _checked(address),
        f"{_for_any_shell(remote)} && exit 0" if keeps_shell else f"exec {_for_any_shell(remote)}",
    ]


def _options(*settings: str) -> list[str]:
    return [word for setting in settings for word in ("-o", setting)]


def _checked(address: str) -> str:
    if not address or address.startswith("-") or " " in address or not address.isprintable():
        raise SupError(
            Code.INVALID,
            f"'{one_line(address)}' is not an ssh destination; give HOST, USER@HOST or ssh://USER@HOST:PORT, "
            "and put options in ~/.ssh/config",
        )
    return address


def _for_any_shell(words: list[str]) -> str:
    """Writes a command that every login shell reads alike, although each has its own rules for quoting.

    Between single quotes they all leave letters and octal escapes alone, and `sh` then decodes those.
    """
    script = os.fsencode(f"exec {shlex.join(words)}")
    escaped = re.sub(rb"[^\w ./,:=@+-]", lambda match: b"\\%03o" % match[0][0], script).decode()
    return f"""/bin/sh -c 'eval "$(printf "$1")"' sh '{escaped}'"""


class Ssh:
    """Runs one `ssh` for a caller that may wait, within bounds of time and of size. The supervisor may not."""

    def __init__(self, argv: list[str]) -> None:
        # Unlike a pipe, a socket has time limits of its own.
        self._socket, theirs = socket.socketpair()
        self._output = b""
        with theirs:
            end = theirs.fileno()
            try:
                self._process = subprocess.Popen(
                    argv, stdin=end, stdout=end, stderr=end, start_new_session=True
                )
            except OSError as error:
                self._socket.close()
                raise cannot_run_ssh(error) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._process.returncode is None:
            # The group has the ssh for a jump host too. Its id is ours for as long as its leader is not reaped.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._socket.close()
        self._process.wait()

    def exit_code(self, patience: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        return self._process.returncode

    def ask(self, data: bytes, marker: bytes, patience: float) -> bytes:
        """Sends the data, and gives the rest of the next line that has the marker. Other lines are ignored.

        Raises TimeoutError once the host has neither taken data nor answered for `patience` seconds, ValueError if
        the answer has no end, and SshEnded if ssh ends first.
        """
        self._socket.settimeout(patience)
        with contextlib.suppress(ConnectionError):  # The host may have said why before it stopped reading.
            for start in range(0, len(data), _PIECE):
                self._socket.sendall(data[start : start + _PIECE])
        deadline = time.monotonic() + patience
        while b"\n" not in (rest := self._output.partition(marker)[2]):
            if len(rest) > _LONGEST_ANSWER:
                raise ValueError("it is over a megabyte long")
            if marker not in self._output:
                self._output = self._output[-_STDERR_KEPT:]
            self._output += self._receive(deadline - time.monotonic())
        answer, _, self._output = rest.partition(b"\n")
        return answer

    def _receive(self, patience: float) -> bytes:
        if patience <= 0:
            raise TimeoutError
        self._socket.settimeout(patience)
        try:
            if data := self._socket.recv(_PIECE):
                return data
        except ConnectionResetError:
            pass  # It ended with input left unread.
        except TimeoutError:
            # What a proxy command has left running may hold the socket after ssh has ended.
            if self._process.poll() is None:
                raise
        if (code := self.exit_code(_EXIT_PATIENCE)) is None:
            raise SshEnded(Failure("the program on the host closed its output"))
        raise SshEnded(explain_exit(code, self._output))


def connect_timeout(address: str) -> float:
    """Asks ssh how many seconds the user's configuration allows for connecting. Gives 0 if it does not say."""
    with (
        contextlib.suppress(SshEnded, TimeoutError, ValueError),
        Ssh(["ssh", "-G", "--", _checked(address)]) as ssh,
    ):
        return float(int(ssh.ask(b"", b"\nconnecttimeout ", MASTER_PATIENCE)))
    return 0.0


def control_path(home: Home, name: str) -> str:
    """Says where the socket of sup's own master for this host is, if there is one."""
    digest = hashlib.sha256(os.fsencode(f"{home.path}\0{name}")).hexdigest()
    path = os.path.join(home.path, f"ssh-{digest[:12]}")
    # ssh would expand a % or a $ in the path.
    if len(path) <= _LONGEST_CONTROL_PATH and re.fullmatch(r"[\w./@+-]+", path, re.ASCII):
        return path
    return f"/tmp/sup-{os.getuid()}/ssh-{digest[:24]}"


def _is_own_socket(path: str) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISSOCK(status.st_mode) and status.st_uid == os.getuid()


def login(address: str, control_path: str) -> bool:
    """Opens a master, which may ask questions on the terminal. Returns False if one was open and works."""
    if TOKEN_VARIABLE in os.environ:
        raise SupError(
            Code.FORBIDDEN,
            "a login inside a task would end with that task; log in from a terminal of your own",
        )
    probe = ssh_argv(address, control_path, ["true"])
    if _is_own_socket(control_path) and _tell_master(control_path, "check") and _succeeds(probe):
        return False
    close_master(control_path)
    try:
        make_private(os.path.dirname(control_path))
    except OSError as error:
        raise SupError(Code.STORAGE, f"cannot use {error.filename}: {error.strerror}") from error
    # With ControlPersist the master leaves the terminal's session, and lets go of its stdout and stderr.
    options = _options(*_ALWAYS, "BatchMode=no", "ControlMaster=yes", "ControlPersist=yes")
    try:
        done = subprocess.run(["ssh", *options, "-S", control_path, "-f", "-N", "--", address])
    except OSError as error:
        raise cannot_run_ssh(error) from error
    if done.returncode or not _is_own_socket(control_path):
        raise SupError(
            Code.UNAVAILABLE,
            f"could not log in to {address}; check that `ssh {address}` works, and try again",
        )
    return True


def close_master(control_path: str) -> None:
    """Ends sup's own master, and with it the connections that go through it, if there is one."""
    if _is_own_socket(control_path):
        _tell_master(control_path, "exit")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(control_path)


def _tell_master(control_path: str, order: str) -> bool:
    # ssh insists on a destination, but uses only the socket.
    return _succeeds(["ssh", "-F", os.devnull, "-S", control_path, "-O", order, "master"])


def _succeeds(argv: list[str]) -> bool:
    try:
        with Ssh(argv) as ssh:
            return ssh.exit_code(MASTER_PATIENCE) == 0
    except SupError:
        return False


def cannot_run_ssh(error: OSError) -> SupError:
    remedy = "; install OpenSSH's client, and put it on PATH" if isinstance(error, FileNotFoundError) else ""
    return SupError(Code.UNAVAILABLE, f"cannot run ssh: {error.strerror}{remedy}")


def explain_exit(returncode: int, stderr: bytes) -> Failure:
    """Explains the end of an `ssh` that should have gone on, from its exit code and the end of its stderr."""
    text = plain(stderr[-_STDERR_KEPT:].decode(errors="replace"))
    lines = [shortened(one_line(line.strip()), 200) for line in text.split("\n") if line.strip()]
    if returncode == _SSH_FAILED:
        if refusal := next((line for line in lines if _NEEDS_LOGIN.search(line)), None):
            if re.search(r"IDENTIFICATION HAS CHANGED|[Hh]ost key for \S+ has changed", text):
                refusal = "its host key has changed"
            elif refusal.startswith("Host key"):
                refusal = "its host key is not known yet"
            return Failure(refusal.rstrip("."), needs_login=True)
        # The far program's own 255, and its death by a signal, look just the same.
        return Failure(lines[-1].rstrip(".") if lines else "the connection ended")
    if returncode < 0:
        return Failure(f"ssh was ended by signal {-returncode}")
    last_words = f": {lines[-1].rstrip('.')}" if lines else ""
    if returncode == _NOT_FOUND or (returncode == 1 and re.search(r"No module named '?sup\b", text)):
        return Failure(f"the program is not on the host{last_words}", is_missing=True)
    return Failure(f"the program on the host exited with code {returncode}{last_words}")
