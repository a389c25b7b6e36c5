"""Carries the messages and files of one transfer, over an `ssh` of its own, so that no link waits behind them."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple, TypeVar

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.text import one_line, shortened
from sup.supervisor.hosts.ssh import cannot_run_ssh, explain_exit, ssh_argv

# The host's start-up files may print anything before this.
GREETING = b"sup-sync-ready\n"
_GREETING_PATIENCE = 60.0
_LONGEST_LINE = 256 << 20
_PIECE = 1 << 20

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class _Refusal:
    refused: str


class Channel:
    """A message is a line of JSON. A file is a run of pieces, each after its size, and ends with an empty one.

    What is sent may wait in a buffer until this side listens, or calls `flush`.
    """

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self._reader, self._writer = reader, writer

    def send(self, value: object) -> None:
        self._writer.write(codec.encode(value).encode() + b"\n")

    def flush(self) -> None:
        self._writer.flush()

    def refuse(self, cause: str) -> None:
        self._writer.write(b"!")
        self.send(_Refusal(cause))
        self.flush()

    def receive(self, kind: type[_Value]) -> _Value:
        return codec.decode(kind, json.loads(self._next_line()))

    def _next_line(self) -> bytes:
        self.flush()
        if not (line := self._reader.readline(_LONGEST_LINE)).endswith(b"\n"):
            raise EOFError
        if line.startswith(b"!"):
            cause = codec.decode(_Refusal, json.loads(line[1:])).refused
            raise SupError(Code.HOST, "\n".join(map(one_line, shortened(cause, 8000).split("\n"))))
        return line

    def send_file(self, file: IO[bytes], on_piece: Callable[[int], object] = int) -> None:
        """Sends as much as the file has now, since a running task may add to it for ever."""
        left = os.fstat(file.fileno()).st_size
        while left and (piece := file.read(min(left, _PIECE))):
            self._writer.write(b"%d\n" % len(piece))
            self._writer.write(piece)
            left -= len(piece)
            on_piece(len(piece))
        self._writer.write(b"0\n")

    def receive_file(self, file: IO[bytes], on_piece: Callable[[int], object] = int) -> None:
        while size := int(self._next_line()):
            if not 0 < size <= _PIECE or len(piece := self._reader.read(size)) < size:
                raise EOFError
            file.write(piece)
            on_piece(size)


class Peer(NamedTuple):
    """Says how this program is started on a host."""

    name: str
    address: str
    control_path: str
    python: str


@contextlib.contextmanager
def open_channel(peer: Peer, operation: str) -> Iterator[Channel]:
    program = [peer.python, "-P", "-X", "utf8", "-m", "sup.supervisor.sync", operation]
    argv = ssh_argv(peer.address, peer.control_path, program)
    ours, theirs = socket.socketpair()
    with ours, ours.makefile("rb") as reader, tempfile.TemporaryFile() as errors:
        try:
            with theirs:
                end = theirs.fileno()
                ssh = subprocess.Popen(argv, stdin=end, stdout=end, stderr=errors, start_new_session=True)
        except OSError as error:
            raise cannot_run_ssh(error) from error
        writer = ours.makefile("wb")
        try:
            ours.settimeout(_GREETING_PATIENCE)
            while not (line := reader.readline(_PIECE)).endswith(GREETING):
                if not line:
                    raise EOFError
            ours.settimeout(None)  # From here on, ssh's own probes notice a dead connection.
            yield Channel(reader, writer)
        except (EOFError, ConnectionError, TimeoutError, ValueError, RecursionError) as error:
            cause = "it gave no answer that sup can read"
            with contextlib.suppress(subprocess.TimeoutExpired):
                code = ssh.wait(2)
                errors.seek(0)
                cause = explain_exit(code, errors.read()).message
            remedy = "`sup host` says whether it is connected, and the command can be repeated"
            raise SupError(
                Code.HOST, f"the transfer with {peer.name} broke off: {cause}; {remedy}"
            ) from error
        finally:
            if ssh.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(ssh.pid, signal.SIGKILL)
                ssh.wait()
            with contextlib.suppress(OSError):
                writer.close()
