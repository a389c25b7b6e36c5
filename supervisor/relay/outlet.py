"""Writes the relay's side of the link, for all of its threads: whole frames, and the bytes of the tasks' logs."""

import contextlib
import os
import queue
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn, ParamSpec

from sup.protocol.errors import SupError
from sup.protocol.files import Directory
from sup.protocol.log.format import SETTLED_FILE, list_segments, read_end, segment_name
from sup.protocol.log.reader import StoredLog, end_of_kept
from sup.protocol.messages import far
from sup.protocol.taskfiles import INDEXED_ATTEMPTS, History

_Arguments = ParamSpec("_Arguments")
_SIGN_OF_LIFE = 2.0


class Outlet:
    """Sends whole frames. A slow link holds the sender up, so nothing piles up in memory."""

    def __init__(self) -> None:
        # The link gets a descriptor of its own, so that nothing which is printed by accident can reach it.
        self._file = open(os.dup(1), "wb")  # noqa: SIM115
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self._sent_at = 0.0
        self._write(far.MARKER)

    def send(self, message: far.FromRelay, data: bytes = b"") -> None:
        self._write(far.frame(message, data))

    def show_life(self) -> None:
        if time.monotonic() - self._sent_at > _SIGN_OF_LIFE:
            self.send(far.RelayPong())

    def _write(self, data: bytes) -> None:
        with self._lock:
            try:
                self._file.write(data)
                self._file.flush()
            except OSError:
                os._exit(0)  # The link is gone, and the next one begins where the mirror stands.
            self._sent_at = time.monotonic()

    def start(
        self, work: Callable[_Arguments, object], *args: _Arguments.args, **more: _Arguments.kwargs
    ) -> None:
        """Runs a thread, whose failure ends the relay. The other end then opens a new link."""

        def run() -> None:
            try:
                work(*args, **more)
            except Exception as error:
                self.give_up(error)

        threading.Thread(target=run, daemon=True).start()

    def give_up(self, error: Exception) -> NoReturn:
        if not isinstance(error, SupError | OSError):
            with contextlib.suppress(OSError):
                traceback.print_exception(error)
        self.send(far.Remark(str(error) or repr(error)))
        os._exit(1)


class LogSender:
    """Copies one log, from where the mirror stands. A part may be sent twice, since each names its place."""

    def __init__(self, outlet: Outlet, number: int, directory: str, is_new: bool) -> None:
        self._outlet = outlet
        self._number = number
        self._directory = directory
        self._lock = threading.Lock()
        self._sent: dict[str, int] = {}
        # An earlier link may have sent some, and asking may save sending it.
        self._may_have_more = not is_new
        self._attempts_sent = 1
        self.position = 0  # All output before this position has been sent.
        self._state_sent: far.LogState | None = None
        self.sizes = queue.SimpleQueue[dict[str, int]]()

    def _ends(self) -> tuple[int | None, int | None]:
        """Gives the log's end, and for a Slurm job the position up to which this host sees all of it."""
        settled = read_end(self._directory, SETTLED_FILE)
        return read_end(self._directory) if settled is None else settled, settled

    @property
    def has_more(self) -> bool:
        return (self._ends()[0] or 0) != self.position

    def _present(self) -> tuple[int | None, dict[str, int]]:
        """Gives the log's end, and the size of each segment."""
        # The end is read first, so that the mirror is never told of more than it has been sent.
        (end, settled), sizes = self._ends(), {}
        for name in map(segment_name, list_segments(self._directory)):
            with contextlib.suppress(FileNotFoundError):
                sizes[name] = os.path.getsize(os.path.join(self._directory, name))
        if settled is not None:
            # What lies further on may still have holes here, and would never be sent again.
            kept = end_of_kept(StoredLog(self._directory))
            last = segment_name(kept.segment)
            sizes = {
                name: kept.offset if name == last else size for name, size in sizes.items() if name <= last
            }
        return end, sizes

    def send_if_little(self, attempt: int) -> bool:
        """Does what `send` does, unless that would take long. Says whether it did."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            end, present = self._present()
            if sum(size - self._sent.get(name, 0) for name, size in present.items()) > far.LARGEST_DATA:
                return False
            self._send(end, present, attempt)
            return True
        finally:
            self._lock.release()

    def send(self, attempt: int) -> None:
        """Sends all that has been printed by now."""
        with self._lock:
            end, present = self._present()
            if self._may_have_more and sum(present.values()) > far.LARGEST_DATA:
                self._outlet.send(far.AskSizes(self._number))
                self._sent = self.sizes.get()
            self._send(end, present, attempt)

    def _send(self, end: int | None, present: dict[str, int], attempt: int) -> None:
        self._may_have_more = False
        self._sent = {name: min(self._sent.get(name, 0), size) for name, size in present.items()}
        for name, size in present.items():
            # The cap may have deleted it meanwhile, which the mirror's readers then see as a gap.
            with contextlib.suppress(FileNotFoundError):
                self._send_segment(name, size)
        state = far.LogState(self._number, end, list(present), self._new_attempts(attempt))
        if state != self._state_sent and (present or end or state.attempts):
            self._outlet.send(state)
            self._state_sent = state
        self.position = end or 0

    def _send_segment(self, name: str, size: int) -> None:
        if self._sent[name] < size:
            with open(os.path.join(self._directory, name), "rb") as file:
                file.seek(self._sent[name])
                while data := file.read(min(size - self._sent[name], far.LARGEST_DATA)):
                    self._outlet.send(far.LogData(self._number, name, self._sent[name]), data)
                    self._sent[name] += len(data)

    def _new_attempts(self, latest: int) -> list[tuple[int, int]]:
        """Gives where the attempts start. The latest is sent again and again, since it may have just begun."""
        history = History(Directory(self._directory))
        first = max(self._attempts_sent, latest - INDEXED_ATTEMPTS, 2)
        self._attempts_sent = latest
        starts = ((attempt, history.log_start(attempt)) for attempt in range(first, latest + 1))
        return [(attempt, start) for attempt, start in starts if start is not None]
