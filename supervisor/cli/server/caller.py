"""Hands a command to a server, and stands for it until it ends. Each import here slows every short command."""

import os
import select
import signal
import socket
import sys

from sup.protocol.environment import named_home
from sup.supervisor.cli.server.circumstances import FOLDER, address_of, name_for, own_circumstances
from sup.supervisor.cli.server.messages import DECLINED, READY, Call, peer_of

# A silent server is looked at so often, and is given up at once if it is stopped. One that is busy gets longer.
_LOOK_INTERVAL = 0.05
_PATIENCE = 1.0
_STOPPING = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


class NoServer(Exception):
    """Says that no server has answered, so that nothing has been sent."""


def hand_over() -> int | None:
    """Gives the command's exit code, or None if it is to run here, in which case nothing has been done."""
    try:
        if (circumstances := own_circumstances()) is None:
            return None
        link, fork, ending = _reach_fork(name_for(circumstances))
    except OSError as error:
        raise NoServer from error
    with link, ending, _Relay(fork) as relay:
        try:
            _send_call(link, circumstances)
        except OSError:
            answer = DECLINED  # A fork acts only on a whole call.
        else:
            answer = _last_words(link)
        if answer.isdigit():
            return int(answer)
        if relay.was_interrupted:
            raise KeyboardInterrupt
        return None if answer == DECLINED else _end_as_fork(ending)


def _reach_fork(name: str) -> tuple[socket.socket, int, socket.socket]:
    """Gives a link to a fork that is ready, its pidfd, and the socket on which the server will say how it ended.

    Nothing is sent before the fork has spoken. A stopped server would hold the caller's pipes open, and act later.
    """
    link = socket.socket(socket.AF_UNIX)
    try:
        link.settimeout(_LOOK_INTERVAL)
        folder = os.open(os.path.join(named_home(), FOLDER), os.O_PATH)
        try:
            link.connect(address_of(folder, name))
        finally:
            os.close(folder)
        server = peer_of(link)
        os.stat(f"/proc/{server}/root")  # This fails if Landlock confines the caller more than the server.
        _await_greeting(link, server)
        greeting, descriptors, _, _ = socket.recv_fds(link, len(READY), 2)
        if greeting != READY or len(descriptors) != 2:
            raise ConnectionError
        link.settimeout(None)
        return link, descriptors[0], socket.socket(fileno=descriptors[1])
    except OSError:
        link.close()
        raise


def _await_greeting(link: socket.socket, server: int) -> None:
    poller = select.poll()
    poller.register(link, select.POLLIN)
    for _ in range(round(_PATIENCE / _LOOK_INTERVAL)):
        if poller.poll(_LOOK_INTERVAL * 1000):
            return
        with open(f"/proc/{server}/stat", "rb") as file:
            if file.read().rpartition(b") ")[2][:1] in b"Tt":
                break
    raise TimeoutError


def _send_call(link: socket.socket, circumstances: bytes) -> None:
    mask = os.umask(0o077)
    os.umask(mask)
    streams = [
        f"{stream.encoding} {stream.errors} {stream.line_buffering:d} {stream.write_through:d}".encode()  # type: ignore[union-attr]
        for stream in (sys.stdin, sys.stdout, sys.stderr)
    ]
    environment = [b"%s=%s" % variable for variable in os.environb.items()]
    call = Call(circumstances, [b"%d" % mask, *streams], [*map(os.fsencode, sys.argv)], environment)
    directory = os.open(os.curdir, os.O_PATH)
    try:
        call.send(link, [0, 1, 2, directory])
    finally:
        os.close(directory)


def _last_words(link: socket.socket) -> bytes:
    try:
        return link.recv(64)
    except OSError:
        return b""


def _end_as_fork(ending: socket.socket) -> int:
    """Dies of the signal that has ended the fork. The command may have acted, so it must not run again."""
    ending.settimeout(_PATIENCE)
    code = int(_last_words(ending) or -signal.SIGKILL)
    if code >= 0:
        return code
    if -code != signal.SIGKILL:
        signal.signal(-code, signal.SIG_DFL)
    signal.raise_signal(-code)
    return 128 - code


class _Relay:
    """Passes on Ctrl-C and Ctrl-Z. A signal that ends this process closes the link, which ends the fork."""

    def __init__(self, fork: int) -> None:
        self.was_interrupted = False
        self._fork = fork
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, *_STOPPING)}
        self._handlers = {number: was for number, was in handlers.items() if was != signal.SIG_IGN}

    def __enter__(self) -> "_Relay":
        for number in self._handlers:
            signal.signal(number, self._interrupt if number == signal.SIGINT else self._suspend)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        os.close(self._fork)

    def _interrupt(self, number: int, _: object) -> None:
        self.was_interrupted = True
        self._send(number)

    def _suspend(self, number: int, _: object) -> None:
        self._send(signal.SIGSTOP)  # The fork's process group is orphaned, so it would ignore the others.
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, self._suspend)
        self._send(signal.SIGCONT)

    def _send(self, number: int) -> None:
        try:
            signal.pidfd_send_signal(self._fork, number)
        except ProcessLookupError:
            return
