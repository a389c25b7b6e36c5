"""Signals and watches processes by pid and start time, so that a reused pid is never taken for one."""

import os

from sup.protocol.home import pid_namespace
from sup.protocol.messages.reports import ProcessId
from sup.worker.system import linux
from sup.worker.system.loop import Callback, Loop, Timer
from sup.worker.system.processes import Process, system

# Pids and start times mean something only within one boot and one pid namespace.
BOOT = f"{system.boot_id()} {pid_namespace()}"


_POLL_INTERVAL = 0.2


class Identity(ProcessId):
    """Adds to a `ProcessId` the means to look at the process and to signal it."""

    @classmethod
    def of(cls, pid: int) -> "Identity":
        """Identifies this process or an unreaped child of it. Any other pid may have been reused already."""
        start = system.start_of(pid)
        return cls(pid, -1 if start is None else start)

    def matches(self, process: Process | None) -> bool:
        return process is not None and (process.pid, process.start) == self

    def is_alive(self) -> bool:
        process = system.process(self.pid)
        return process is not None and self.matches(process) and not process.dead

    def send(self, *signals: int) -> bool:
        """Sends the signals if the process is alive. Returns False if it is alive but may not be signalled."""
        # The pidfd is opened before the check, so that the process which is checked is the one signalled.
        pidfd = linux.open_pidfd(self.pid)
        try:
            if self.is_alive():
                for number in signals:
                    linux.send_signal(self.pid, pidfd, number)
        except ProcessLookupError:
            pass
        except PermissionError:
            return False
        finally:
            if pidfd is not None:
                os.close(pidfd)
        return True


class ExitWatch:
    """Calls back once, from the loop, when a process that is not our child has ended."""

    def __init__(self, loop: Loop, identity: Identity, callback: Callback) -> None:
        self._loop = loop
        self._identity = identity
        self.callback = callback
        self._timer = Timer(loop, self._poll)
        self._pidfd = linux.open_pidfd(identity.pid)
        if self._pidfd is not None and identity.is_alive():
            loop.on_readable(self._pidfd, self._fire)
        else:
            self._timer.set(0)

    def cancel(self) -> None:
        self._timer.cancel()
        if self._pidfd is not None:
            self._loop.close(self._pidfd)
            self._pidfd = None

    def _poll(self) -> None:
        if self._identity.is_alive():
            self._timer.set(_POLL_INTERVAL)
        else:
            self._fire()

    def _fire(self) -> None:
        self.cancel()
        self.callback()
