"""Starts a test's supervisors and `sup` commands as forks of interpreters that have done their imports.

Imports would otherwise be most of the suite's processor time. A fork runs the program's own entry point, with the
streams, directory, arguments and environment that a new interpreter would have. Whatever could show a difference
gets a new interpreter: another locale or import path, a terminal, changed limits, or a start by a task or a script.
So does every start in a test that is marked `cold`, or under SUP_TEST_COLD=1.

sup's own command server takes the place of this in the tests that run both ways, and under SUP_TEST_SERVED=1. It
cannot do so everywhere, since each home would have to start its own, and it runs only short commands.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from sup.protocol import launch

_SUPPORT = Path(__file__).parent
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
# A fork writes its own environment over these bytes.
_ROOM = {"ROOM": " " * 100_000}
_cold_supervisor_command = launch.supervisor_command


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


def _through(address, command):
    return [sys.executable, "-IS", str(_SUPPORT / "warm_call.py"), address, *command]


class Interpreters:
    """Keeps an interpreter for each program, with SUP_PORTABLE and without, from its first use until `close`."""

    def __init__(self, usual_environment):
        self._usual = _read_at_start(usual_environment)
        self._addresses = {}
        self._stack = contextlib.ExitStack()

    def sup_command(self, command, environment):
        if not self._suits(environment):
            return command
        supervisors = self._address("supervisor", environment)
        return _through(self._address("sup", environment, supervisors), command)

    def supervisor_command(self, home, *arguments):
        """Takes the place of the function of this name in `sup.protocol.launch`."""
        command, environment = _cold_supervisor_command(home, *arguments)
        if self._suits(os.environ):
            command = _through(self._address("supervisor", environment), command)
        return command, environment

    def close(self):
        self._stack.close()

    def _suits(self, environment):
        return _read_at_start(environment) == self._usual

    def _address(self, program, environment, supervisors=None):
        portable = {"SUP_PORTABLE": "1"} if environment.get("SUP_PORTABLE") else {}
        key = program, bool(portable)
        if key not in self._addresses:
            self._addresses[key] = self._start(program, self._usual | portable, supervisors)
        return self._addresses[key]

    def _start(self, program, environment, supervisors):
        address = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="sup-warm-")) + "/socket"
        flags = ["-X", "utf8"] if program == "supervisor" else []
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address)
            listener.listen()
            script = [
                str(_SUPPORT / "warm_interpreter.py"),
                str(listener.fileno()),
                program,
                supervisors or address,
            ]
            # It leaves when its stdin closes. A fork keeps its stream objects, so those must be made for pipes.
            interpreter = subprocess.Popen(
                [sys.executable, "-P", *flags, *script],
                env=environment | _ROOM,
                cwd="/",
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[listener.fileno()],
            )
        self._stack.enter_context(interpreter)
        return address
