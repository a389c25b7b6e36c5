"""Implements `sup attach`."""

import contextlib
import os
import queue
import re
import signal
import sys
import threading
from enum import Enum, auto
from typing import Annotated

import typer

from sup.protocol.errors import Code, SupError
from sup.protocol.lifecycle import Status
from sup.protocol.screen import DRAWING, TerminalFilter
from sup.protocol.task import Task
from sup.supervisor.cli.keyboard import DetachKey, Keyboard, thread_without_signals
from sup.supervisor.cli.parameters import TaskArgument
from sup.supervisor.cli.screenmodes import ScreenModes, last_picture
from sup.supervisor.cli.terminal import complain
from sup.supervisor.cli.waiting import exit_as
from sup.supervisor.client import agents, queries
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log import task_log
from sup.supervisor.client.log.task_log import open_log

_MODE_SEARCH = 1024 * 1024
_REPLAYED_BYTES = 16 * 1024
_PICTURE_BYTES = 256 * 1024
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)


class _Parting(Enum):
    """Says why an attachment is over, if neither a signal nor an error ended it."""

    DETACHED = auto()
    TASK_ENDED = auto()


def attach(
    id: TaskArgument,
    detach_key: Annotated[str, typer.Option(metavar="KEY", help="The key that detaches.")] = "ctrl-\\",
) -> None:
    """Connect this terminal to a task that was run with --pty.

    \b
    Example:
      sup run --pty --name py python
      sup attach py
    """
    key = _key_pattern(detach_key)
    connection = Connection()
    task = queries.get(connection, id)
    try:
        agents.type_keys(connection, task)  # This fails unless the task has a terminal.
    except SupError as error:
        if not (error.task and error.task.live):
            raise
        task = error.task
    if not (os.isatty(0) and os.isatty(1)):
        raise SupError(Code.UNSUPPORTED, "attach needs a terminal; `sup send` and `sup output -f` do not")
    state = "" if task.status == Status.RUNNING else f", which is {task.detail or task.status}"
    complain(f"attached to {task.id}{state}; {detach_key} detaches")
    ending = _Attachment(connection, task, key).run()
    if not os.isatty(1):  # The terminal hung up, so nothing more can be said.
        sys.exit(128 + signal.SIGHUP)
    if isinstance(ending, Exception):
        raise ending
    if ending is _Parting.TASK_ENDED:
        queries.mark_seen(connection, task)
        exit_as([queries.get(connection, task)])
    complain(f"detached from {task.id}; nothing was stopped")
    sys.exit(0 if isinstance(ending, _Parting) else 128 + ending)


def _key_pattern(name: str) -> re.Pattern[bytes]:
    match = re.fullmatch(r"(?:ctrl[-+]|\^)([a-z\\\]^_])", name.lower())
    if not match:
        raise SupError(Code.INVALID, f"{name!r} is not a key to detach with; write it like ctrl-q or ctrl-]")
    code = ord(match[1])
    # A program may have asked the terminal for one of two longer spellings.
    return re.compile(re.escape(bytes([code & 0x1F])) + rb"|\x1b\[(?:27;5;%d~|%d;5u)" % (code, code))


def _show(data: bytes) -> None:
    while data:
        data = data[os.write(1, data) :]


class _Attachment:
    """Passes output to this terminal and keys to the task, until it ends or the user detaches."""

    def __init__(self, connection: Connection, task: Task, key: re.Pattern[bytes]) -> None:
        self._connection = connection
        self._task = task
        self._key = key
        self._modes = ScreenModes()
        self._endings: queue.SimpleQueue[_Parting | int | Exception] = queue.SimpleQueue()
        self._showing = threading.Lock()

    def run(self) -> _Parting | int | Exception:
        for number in _ENDING_SIGNALS:
            signal.signal(number, lambda number, _: self._endings.put(number))
        picture, cursor = self._replay()
        key = DetachKey(self._key, lambda: self._endings.put(_Parting.DETACHED))
        try:
            with Keyboard(self._connection, self._task, self._endings.put, key) as keyboard:
                _show(picture)
                keyboard.send_size()
                thread_without_signals(lambda: self._show_output(cursor), self._endings.put).start()
                return self._endings.get()
        finally:
            # The lock is never released, because none of the task's output may follow.
            self._showing.acquire(timeout=1)
            with contextlib.suppress(OSError):  # The terminal may be gone.
                _show(self._modes.undoing() + b"\r\n")

    def _replay(self) -> tuple[bytes, str]:
        """Draws where things stand, but not the program's old questions, which the terminal would answer."""
        first, last, cursor = open_log(self._connection, self._task).both_ends(_MODE_SEARCH)
        self._modes.feed(first + last)
        if self._modes.is_full_screen:
            # It is asked to redraw too, but will not if it is paused, busy, or vim at a prompt.
            picture = TerminalFilter(DRAWING, colour=True).feed(last_picture(last[-_PICTURE_BYTES:]))
            return self._modes.setting() + picture.encode(), cursor
        return TerminalFilter(colour=True).feed(
            last[-_REPLAYED_BYTES:]
        ).encode() + self._modes.setting(), cursor

    def _show_output(self, cursor: str) -> None:
        for chunk in task_log.stream(self._connection, self._task, cursor=cursor, follow=True):
            with self._showing:
                self._modes.feed(chunk.data)
                _show(chunk.data)
        self._endings.put(_Parting.TASK_ENDED)
