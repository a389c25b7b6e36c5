"""Processes of no task. They block every signal, so one that was sent stays there to be seen."""

import contextlib
import os
import signal
from pathlib import Path

from campaign.processes import Process, find

_SLEEP = ["/bin/sleep", "infinity"]


class Bystanders:
    def __init__(self) -> None:
        self.roles: dict[Process, str] = {}

    def add(self, role: str, **environment: str) -> None:
        self._watch(_spawn(environment, own_session=False), role)

    def inherit(self, pid: int, then_leave: bool) -> None:
        """Has the kernel give out this pid again, for a session whose leader stays, or leaves as a daemon's does."""
        with contextlib.suppress(OSError):  # without this file, it is one more plain bystander
            Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        if not then_leave:
            return self._watch(_spawn({}, own_session=True), f"the heir of pid {pid}")
        ours, theirs = os.pipe()
        if not (leader := os.fork()):
            os.setsid()
            os.write(theirs, b"%d" % _spawn({}, own_session=False))
            os._exit(0)
        os.close(theirs)
        os.waitpid(leader, 0)
        with open(ours) as pipe:
            return self._watch(int(pipe.read()), f"an heir of session {pid}")

    def _watch(self, pid: int, role: str) -> None:
        self.roles[find(pid) or Process(pid, "")] = role

    def harmed(self) -> list[str]:
        found = []
        for process, role in self.roles.items():
            if not process.is_alive:
                found.append(f"{role} was killed")
            elif process.status("State").startswith("T"):
                found.append(f"{role} was stopped")
            elif pending := int(process.status("ShdPnd"), 16) | int(process.status("SigPnd"), 16):
                names = [number.name for number in signal.Signals if pending >> (number - 1) & 1]
                found.append(f"{role} was sent {', '.join(names)}")
        return found


def _spawn(environment: dict[str, str], own_session: bool) -> int:
    return os.posix_spawn(
        _SLEEP[0], _SLEEP, environment, setsid=own_session, setsigmask=signal.valid_signals()
    )
