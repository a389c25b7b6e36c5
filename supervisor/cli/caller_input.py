"""Gives the pipe or the file on the stdin of `sup run -f` to its task: the descriptor itself, or else a copy."""

import base64
import contextlib
import os
import secrets
import select
import socket
import stat
import threading
import time
from collections.abc import Callable
from typing import Self

from sup.protocol.errors import Code, SupError
from sup.protocol.jobspec import CallerInput
from sup.protocol.messages.control import AbandonInput, WriteInput
from sup.protocol.messages.submit import Submitted
from sup.protocol.stdin import CUT_OFF, HEARTBEAT, has_hung_up, has_input
from sup.protocol.task import Task
from sup.supervisor.cli.terminal.keyboard import thread_without_signals
from sup.supervisor.cli.terminal.streams import complain
from sup.supervisor.cli.waiting import give_up
from sup.supervisor.client.connection import Connection, StartPolicy, deadline_after

_PIECE = 1024 * 1024
_QUICKEST_RETRY, _SLOWEST_RETRY = 0.02, 1.0
# Ctrl-C also ends the program that writes to the pipe. So an end counts only after this long without a Ctrl-C.
_END_DELAY = 0.05
_WRITER_PATIENCE = 0.3
_PARTING_PATIENCE = 3.0


def _is_redirected() -> bool:
    return not os.isatty(0) and not os.path.samestat(os.fstat(0), os.stat(os.devnull))


def _is_readable(timeout: float | None) -> bool:
    return bool(select.select([0], [], [], timeout)[0])


def check_none_for_batch(file: str) -> None:
    """Refuses input that is waiting, unless it is the batch's lines."""
    with contextlib.suppress(OSError):  # A file that cannot be read is reported as it is opened.
        if (
            file != "-"
            and _is_redirected()
            and not os.path.samestat(os.stat(file), os.fstat(0))
            and has_input(0)
        ):
            remedy = "redirect a file, as in 'CMD < FILE', or add </dev/null"
            raise SupError(
                Code.INVALID, f"input is waiting on stdin, but a batch's tasks cannot share it; {remedy}"
            )


class InputOffer:
    """Surrounds the start and the following of one task. It reads nothing, unless the task asks for a copy."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._offer: CallerInput | None = None
        self._cleanup = contextlib.ExitStack()
        self._is_leaving = threading.Event()
        # Each of these is set while the task has yet to get the whole input in that way.
        self._worker: socket.socket | None = None
        self._copying_to: Task | None = None
        self._left_without: Task | None = None

    def __enter__(self) -> Self:
        return self

    def open(self) -> CallerInput | None:
        """Describes stdin, and begins to listen, since a worker may come for it before the task's id is known."""
        if not _is_redirected():
            return None
        # The order matters: input that arrives between the two looks must not be taken for an end.
        is_readable, is_waiting = _is_readable(0), has_input(0)
        name = secrets.token_urlsafe(5)
        listener = self._listen(self._connection.home.input_socket(name))
        self._start(lambda: self._hand_over(listener))
        self._offer = CallerInput(socket=name, is_waiting=is_waiting, is_empty=is_readable and not is_waiting)
        return self._offer

    def _listen(self, path: str) -> socket.socket:
        self._connection.home.create()
        listener = socket.socket(socket.AF_UNIX)
        try:
            listener.bind(path)
        except OSError as error:
            cause = f"cannot offer stdin to the task at {path}: {error.strerror or error}"
            raise SupError(Code.STORAGE, f"{cause}; mend that, or add </dev/null") from error
        self._cleanup.callback(_remove, path)
        listener.listen()
        return listener

    def serve(self, submitted: Submitted) -> None:
        """Does what the supervisor has decided for the input."""
        task = submitted.task
        if not self._offer:
            return
        if not submitted.input:
            self._left_without = task
            self._start(lambda: self._tell_of_late_input(task))
        elif not submitted.input.socket:
            self._copying_to = task
            self._start(lambda: self._copy(task))

    def _start(self, work: Callable[[], None]) -> None:
        def fail(error: Exception) -> None:
            complain(f"the input cannot reach the task: {error}")
            self._abandon_copy()

        thread_without_signals(work, fail).start()

    def _hand_over(self, listener: socket.socket) -> None:
        with listener:
            worker, _ = listener.accept()
        socket.send_fds(worker, [b"0"], [0])
        if stat.S_ISFIFO(os.fstat(0).st_mode) and not has_hung_up(0):
            self._worker = worker
            has_hung_up(0, timeout=None)
            if self._is_leaving.wait(_END_DELAY):
                return
            self._worker = None
        worker.close()

    def _tell_of_late_input(self, task: Task) -> None:
        if _is_readable(None) and has_input(0):
            complain(f"input has arrived on stdin, which {task.id} does not get")

    def _copy(self, task: Task) -> None:
        """Sends each piece as it comes. An empty one tells the worker that more may follow."""
        piece, is_last = b"", False
        while self._send(task, piece, is_last) and not is_last:
            piece, is_last = _next_piece()
            if is_last and self._is_leaving.wait(_END_DELAY):
                return
        self._copying_to = None

    def _send(self, task: Task, piece: bytes, is_last: bool) -> bool:
        """Waits while the task is queued, or behind with its reading. Returns False if it has ended."""
        request, pause = WriteInput(task.id, base64.b64encode(piece).decode(), is_last), _QUICKEST_RETRY
        while True:
            try:
                self._connection.call(request)
                return True
            except SupError as error:
                if error.task and not error.task.live:
                    return False
                if error.code not in (Code.WRONG_STATE, Code.LIMIT) or error.may_take_effect:
                    raise
            time.sleep(pause := min(2 * pause, _SLOWEST_RETRY))

    def _abandon_copy(self) -> None:
        task, self._copying_to = self._copying_to, None
        if task:
            # A worker that this does not reach fails the task by itself, once it has missed the heartbeats.
            with contextlib.suppress(SupError):
                deadline = deadline_after(_PARTING_PATIENCE)
                self._connection.call(AbandonInput(task.id), StartPolicy.NEVER, deadline)

    def __exit__(self, _: object, leaving: BaseException | None, __: object) -> None:
        self._is_leaving.set()
        self._cleanup.close()
        if isinstance(leaving, SystemExit) and not leaving.code:
            if self._left_without and has_input(0):
                remedy = "run it again once the input is in a file, or add </dev/null"
                cause = f"{self._left_without.id} ran without the input that came later"
                give_up(SupError(Code.UNSUPPORTED, f"{cause}; {remedy}"))
            return
        is_interrupted = isinstance(leaving and (leaving.__context__ or leaving), KeyboardInterrupt)
        if (worker := self._worker) and is_interrupted:
            with contextlib.suppress(OSError):  # The task may have ended.
                if has_hung_up(0, _WRITER_PATIENCE):
                    worker.send(CUT_OFF)
                    complain("the task's input was cut off, so it will not count as completed")
        if self._copying_to and is_interrupted:
            complain("the rest of its input cannot be copied now, so the task fails")
        self._abandon_copy()


def _next_piece() -> tuple[bytes, bool]:
    """Gives what there is to read within one heartbeat, and says whether the input has ended."""
    piece = b""
    while len(piece) < _PIECE and _is_readable(0 if piece else HEARTBEAT):
        if not (more := os.read(0, _PIECE)):
            return piece, True
        piece += more
    return piece, False


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):  # The worker removes it as it connects.
        os.unlink(path)
