"""Keeps a fork ready for the next caller, until the supervisor leaves or no caller has come for long."""

import contextlib
import os
import select
import socket
from collections.abc import Callable
from dataclasses import dataclass

from sup.supervisor.cli.server.fork import OUTDATED, serve_one

IDLE_TIME = 600.0


@dataclass(eq=False)
class _Fork:
    pid: int
    pidfd: int
    channel: socket.socket  # The fork passes the other end on to its caller, who reads the exit status there.


class Server:
    """Never sees a call, so that nothing of one caller can reach the next. A busy fork outlives it."""

    def __init__(
        self, listener: socket.socket, supervisor: int, home: str, is_current: Callable[[], bool]
    ) -> None:
        self._home = home
        self._listener = listener
        self._supervisor = supervisor
        self._is_current = is_current
        self._forks: list[_Fork] = []
        self._spare: _Fork | None = None

    def run(self) -> None:
        self._fork()
        while ready := self._wait():
            if self._supervisor in ready:
                return
            if self._spare and self._spare.channel.fileno() in ready:
                # A spare that died by itself would be followed by another such, without end.
                if not self._spare.channel.recv(1):
                    return
                self._spare = None
            ended = [fork for fork in self._forks if fork.pidfd in ready and fork is not self._spare]
            if OUTDATED in [self._reap(fork) for fork in ended]:
                return
            # A fork that is made while a command runs would only take the processor from it.
            if not self._spare and (ended or self._listener.fileno() in ready):
                self._fork()

    def _wait(self) -> set[int]:
        poller = select.poll()
        for source in (self._supervisor, *(fork.pidfd for fork in self._forks)):
            poller.register(source, select.POLLIN)
        poller.register(self._spare.channel if self._spare else self._listener, select.POLLIN)
        return {descriptor for descriptor, _ in poller.poll(IDLE_TIME * 1000)}

    def _fork(self) -> None:
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            try:
                ours.close()
                for other in self._forks:
                    other.channel.close()
                    os.close(other.pidfd)
                serve_one(self._listener, theirs, self._home, self._is_current)
            finally:
                os._exit(1)
        theirs.close()
        self._spare = _Fork(pid, os.pidfd_open(pid), ours)
        self._forks.append(self._spare)

    def _reap(self, fork: _Fork) -> bytes:
        """Tells the caller how the fork ended, and gives the fork's last word."""
        self._forks.remove(fork)
        os.close(fork.pidfd)
        code = os.waitstatus_to_exitcode(os.waitpid(fork.pid, 0)[1])
        with fork.channel:
            with contextlib.suppress(OSError):
                fork.channel.send(b"%d" % code)
            with contextlib.suppress(OSError):
                return fork.channel.recv(1, socket.MSG_DONTWAIT)
        return b""
