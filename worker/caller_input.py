"""Takes in the stdin of `sup run -f`, and knows whether the command has read any of it, and whether it came whole."""

import contextlib
import os
import socket
from collections.abc import Callable
from typing import NamedTuple

from sup.protocol.home import Home
from sup.protocol.messages.orders import Start
from sup.protocol.stdin import CUT_OFF, has_hung_up, is_stream, unread_bytes
from sup.protocol.task import Reason
from sup.worker.channel import Outcome
from sup.worker.system import linux
from sup.worker.system.loop import Callback, Loop, Timer

# A copy counts as cut off after this long without a piece. A shared file system may be a minute late with one.
_COPY_PATIENCE, _SLURM_COPY_PATIENCE = 20.0, 120.0
_VERDICT_PATIENCE = 2.0


class _InputState(NamedTuple):
    """Holds what changes as input passes through."""

    position: int  # This is a file's offset, or the number of bytes in a pipe.
    has_ended: bool = False


def _state_of(descriptor: int) -> _InputState | None:
    with contextlib.suppress(OSError):
        if is_stream(descriptor):
            return _InputState(unread_bytes(descriptor), has_hung_up(descriptor))
        return _InputState(os.lseek(descriptor, 0, os.SEEK_CUR))
    return None


class Intake:
    """Serves an attempt that gets no input from a caller. `on_lost` is given the outcome of one that must fail."""

    descriptor: int | None = None  # This takes the place of the stdin that the command would have had.

    def __init__(self, on_lost: Callable[[Outcome], None]) -> None:
        self._on_lost = on_lost
        self._is_lost = False

    def fetch(self, then: Callback) -> None:
        """Calls back once the command may be spawned."""
        then()

    def lose(self, cause: str = "was cut off before its end") -> None:
        self._is_lost = True
        detail = f"its input {cause}; give it again with `sup rerun -f`"
        self._on_lost(Outcome(Reason.LOST, detail, keeps_status=False))

    def note_piece(self, size: int, is_last: bool) -> None:
        """Takes note of input that has come as an order."""

    def abandon(self) -> None:
        """Takes note that no more pieces will come."""

    def is_in_doubt(self) -> bool:
        """Says whether the exit of the command must wait for word on its input."""
        return False

    @property
    def is_needed(self) -> bool | None:
        """Says whether another run of the command would miss the input."""
        return self._is_lost or None

    def close(self) -> None:
        """Releases every descriptor and timer."""


class CopyIntake(Intake):
    """Fails the attempt if the pieces stop coming before the last. The command's stdin stays open until it is gone."""

    def __init__(self, loop: Loop, order: Start, on_lost: Callable[[Outcome], None]) -> None:
        super().__init__(on_lost)
        self._patience = _SLURM_COPY_PATIENCE if order.spec.is_for_slurm else _COPY_PATIENCE
        self._silence = Timer(loop, self.lose)
        self._has_any = False

    def fetch(self, then: Callback) -> None:
        self._silence.set(self._patience)
        then()

    def note_piece(self, size: int, is_last: bool) -> None:
        self._has_any |= size > 0
        if is_last:
            self._silence.cancel()
        elif self._silence.deadline:
            self._silence.set(self._patience)

    def abandon(self) -> None:
        if self._silence.deadline:
            self.lose()

    @property
    def is_needed(self) -> bool | None:
        return self._is_lost or self._has_any or None

    def close(self) -> None:
        self._silence.cancel()


class DescriptorIntake(Intake):
    """Fetches the descriptor from the caller's socket. `look_again` is called when a doubt is over."""

    def __init__(
        self, loop: Loop, on_lost: Callable[[Outcome], None], path: str, look_again: Callback
    ) -> None:
        super().__init__(on_lost)
        self._loop = loop
        self._path = path
        self._look_again = look_again
        self._caller: socket.socket | None = None
        self._is_cut_off = False
        self._first_state: _InputState | None = None
        self._reads: int | None = None
        self._may_miss_reads = False
        self._verdict = Timer(loop, self._end_doubt)

    def fetch(self, then: Callback) -> None:
        """Waits for as long as the caller lives, since it may only be suspended."""
        self._caller = caller = socket.socket(socket.AF_UNIX)
        caller.setblocking(False)
        is_connected = caller.connect_ex(self._path) == 0
        with contextlib.suppress(OSError):  # A caller that was killed would leave it behind.
            os.unlink(self._path)
        if is_connected:
            self._loop.on_readable(caller.fileno(), lambda: self._receive(caller, then))
        else:
            self._lose_caller()

    def _lose_caller(self) -> None:
        self._hang_up()
        self.lose("was lost, as `sup run -f` ended before the task began")

    def _receive(self, caller: socket.socket, then: Callback) -> None:
        with contextlib.suppress(ConnectionError):
            self.descriptor = next(iter(socket.recv_fds(caller, 1, 1)[1]), None)
        if self.descriptor is None:
            self._lose_caller()
            return
        os.set_inheritable(self.descriptor, False)
        self._first_state = _state_of(self.descriptor)
        if is_stream(self.descriptor) and not has_hung_up(self.descriptor):
            # A pipe that is written to and then read dry looks as it did before.
            self._reads = linux.watch_for_reads(self.descriptor)
            self._may_miss_reads = self._reads is None
        self._loop.forget(caller.fileno())
        self._loop.on_readable(caller.fileno(), lambda: self._hear_verdict(caller))
        then()

    def _hear_verdict(self, caller: socket.socket) -> None:
        with contextlib.suppress(ConnectionError):
            self._is_cut_off = caller.recv(1) == CUT_OFF
        self._end_doubt()

    def _end_doubt(self) -> None:
        self._hang_up()
        self._look_again()

    def is_in_doubt(self) -> bool:
        """Keeps a command from completing on an input that only ended because Ctrl-C ended its writer."""
        if self.descriptor is None or not self.is_needed:
            return False
        if self._is_lost:
            return True  # The stop that follows a loss looks at the exit once more.
        if self._is_cut_off:
            self.lose()
        elif self._caller and is_stream(self.descriptor) and has_hung_up(self.descriptor):
            self._verdict.set_within(_VERDICT_PATIENCE)
        else:
            return False
        return True

    @property
    def is_needed(self) -> bool | None:
        if self._is_lost or self.descriptor is None:
            return self._is_lost or None
        state = _state_of(self.descriptor)
        if state != self._first_state or self._may_miss_reads or (self._reads and unread_bytes(self._reads)):
            return True
        # An open pipe may have been read and refilled, and a file may have been read without moving its offset.
        return False if state and state.has_ended else None

    def _hang_up(self) -> None:
        self._verdict.cancel()
        if self._caller:
            self._loop.forget(self._caller.fileno())
            self._caller.close()
            self._caller = None

    def close(self) -> None:
        self._hang_up()
        for descriptor in filter(None, (self.descriptor, self._reads)):
            os.close(descriptor)
        self.descriptor = self._reads = None


def intake_for(
    loop: Loop, home: str, order: Start, on_lost: Callable[[Outcome], None], look_again: Callback
) -> Intake:
    if not (given := order.spec.input) or order.attempt > 1:
        return Intake(on_lost)
    if given.socket is None:
        return CopyIntake(loop, order, on_lost)
    return DescriptorIntake(loop, on_lost, Home(home).input_socket(given.socket), look_again)
