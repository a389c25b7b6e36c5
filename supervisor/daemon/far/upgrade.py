"""Installs this build of sup on a host, in a process of its own, when the host has another or none."""

import json
import os
import signal
import sys
from collections.abc import Callable

from sup.protocol import codec
from sup.protocol.hosts import Installation
from sup.protocol.launch import python_variables
from sup.supervisor.daemon.process import Process
from sup.supervisor.hosts.ssh.command import Failure
from sup.supervisor.hosts.ssh.install import InstallRequest, InstallResult
from sup.worker.system.loop import Loop


class Upgrade:
    """Calls `done` once, with the installation or the failure. The installer bounds its own time."""

    def __init__(
        self,
        loop: Loop,
        request: InstallRequest,
        environment: dict[str, str],
        done: Callable[[Installation | Failure], None],
    ) -> None:
        self._loop = loop
        self._done = done
        self._printed = b""
        # The installer sends the sup that it imports, which must be this supervisor's.
        installer = [sys.executable, "-P", "-m", "sup.supervisor.hosts.ssh.install"]
        self._process = Process(loop, installer, environment | python_variables())
        self._process.input.write(codec.encode(request).encode())
        self._process.input.close_when_sent()
        loop.on_readable(self._process.output, self._read)

    def close(self) -> None:
        # The installer has an ssh in another Unix session, which it must be given the time to end.
        self._process.close(signal.SIGTERM)

    def _read(self) -> None:
        if data := os.read(self._process.output, 65536):
            self._printed += data
        else:
            self._loop.forget(self._process.output)
            self._process.when_ended(self._ended)

    def _ended(self, returncode: int, stderr: bytes) -> None:
        self.close()
        try:
            result = codec.decode(InstallResult, json.loads(self._printed))
        except ValueError:
            result = InstallResult()
        last_words = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        self._done(result.installation or result.failure or Failure(f"the installer failed: {last_words}"))
