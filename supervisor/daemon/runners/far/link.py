"""Runs one `ssh` process to a host's relay, and notices when it falls silent. It never blocks the loop."""

import math
import os
import time
from collections.abc import Callable

from sup.protocol.messages import far
from sup.protocol.text import one_line, shortened
from sup.supervisor.daemon.program import Invocation, Program
from sup.supervisor.daemon.runners.far.mirror import NoRoom
from sup.supervisor.hosts.ssh import Failure, explain_exit
from sup.worker.system.linux import grow_pipe
from sup.worker.system.loop import Loop, Timer

# A cause may have two commands in it, each with long paths.
LONGEST_CAUSE = 1000
_READ_SIZE = 1 << 20
_USUAL_PIPE = 1 << 16
_LONGEST_GREETING = 1 << 20
# The loop gets a turn after this much work on a host's messages.
_SLICE = 0.005
_PAUSE_FOR_ROOM = 0.25
_PING_INTERVAL = 10.0
# Silence is counted in ticks, and not in seconds, because this process may have stood still itself.
_TICK = 2.0
_SILENT_TICKS = 5
_TICKS_TO_OPEN = 12


class SshLink:
    """Calls `on_open` once the relay runs, `on_message` for each message, and `on_down` once, as it ends.

    `on_message` raises ValueError for a message that makes no sense, which ends the link. If it raises NoRoom,
    the link waits and gives it that message again, since the host still has the output that would be lost here.
    """

    def __init__(
        self,
        loop: Loop,
        argv: list[str],
        environment: dict[str, str],
        connect_timeout: float,
        on_open: Callable[[], None],
        on_message: Callable[[far.FromRelay, bytes], None],
        on_down: Callable[[Failure], None],
    ) -> None:
        self._loop = loop
        self._on_open, self._on_message, self._on_down = on_open, on_message, on_down
        self._process = Program(loop, Invocation(argv, environment))
        self._frames = far.Frames(far.FromRelay)
        self._is_open = self._is_closed = self._has_grown = False
        self._remark: str | None = None
        self._held: tuple[far.FromRelay, bytes] | None = None
        # This is None while no sign of life is awaited.
        self._ticks_left: int | None = _TICKS_TO_OPEN + math.ceil(connect_timeout / _TICK)
        self._heartbeat = Timer(loop, self._beat)
        self._heartbeat.set(_TICK)
        self._rest = Timer(loop, self._go_on)
        loop.on_readable(self._process.output, self._read)

    def send(self, message: far.ToRelay) -> None:
        self._process.input.write(far.frame(message))

    def check_now(self) -> None:
        """Asks for a sign of life, so that a request does not wait long on a link that is dead."""
        if self._ticks_left is None:
            self._ticks_left = _SILENT_TICKS
            self._heartbeat.set(_TICK)
            self.send(far.RelayPing())

    def close(self) -> None:
        self._is_closed = True
        self._heartbeat.cancel()
        self._rest.cancel()
        self._process.close()

    def _beat(self) -> None:
        if self._ticks_left is None:
            self.check_now()
        elif self._ticks_left > 1:
            self._ticks_left -= 1
            self._heartbeat.set(_TICK)
        elif self._held:
            self._fail("this machine's disk has no room for its output; free some")
        else:
            self._fail("it has stopped answering" if self._is_open else "it does not answer")

    def _read(self) -> None:
        try:
            data = os.read(self._process.output, _READ_SIZE)
        except BlockingIOError:
            return
        if not data:
            self._loop.forget(self._process.output)
            self._process.when_ended(self._ended)
            return
        if len(data) >= _USUAL_PIPE and not self._has_grown:
            # A flood then costs fewer turns of the loop. Only a full pipe grows, since a user has only so much room.
            grow_pipe(self._process.output, _READ_SIZE)
            self._has_grown = True
        self._frames.buffer += data
        if not self._is_open:
            self._look_for_marker()
        if self._is_open:
            # The ping must go out even while data comes in, or the relay would take this side for dead.
            if self._ticks_left is not None:
                self._ticks_left = None
                self._heartbeat.set(_PING_INTERVAL)
            self._take_messages()

    def _look_for_marker(self) -> None:
        _, marker, rest = self._frames.buffer.partition(far.MARKER)
        if marker:
            self._frames.buffer, self._is_open = rest, True
            self._on_open()
        elif len(self._frames.buffer) > _LONGEST_GREETING:
            self._fail("its login prints without end; make its shell's start-up files quiet")

    def _take_messages(self) -> None:
        began = time.monotonic()
        try:
            while not self._is_closed and (taken := self._held or self._frames.take()):
                self._held = None
                if isinstance(taken[0], far.Remark):
                    self._remark = one_line(shortened(taken[0].text, LONGEST_CAUSE))
                else:
                    self._on_message(*taken)
                if (spent := time.monotonic() - began) > _SLICE and not self._is_closed:
                    # A message that took long earns a rest, so that no host gets more than a share of the loop.
                    self._loop.forget(self._process.output)
                    self._rest.set(4 * spent if spent > 10 * _SLICE else 0)
                    return
        except NoRoom:
            self._held = taken
            self._loop.forget(self._process.output)
            self._rest.set(_PAUSE_FOR_ROOM)
        except ValueError as error:
            self._fail(f"it sent nonsense ({one_line(shortened(str(error), 200))})")

    def _go_on(self) -> None:
        self._loop.on_readable(self._process.output, self._read)
        self._take_messages()

    def _ended(self, returncode: int, stderr: bytes) -> None:
        failure = Failure(self._remark) if self._remark else explain_exit(returncode, stderr)
        self.close()
        self._on_down(failure)

    def _fail(self, message: str) -> None:
        self.close()
        self._on_down(Failure(message))
