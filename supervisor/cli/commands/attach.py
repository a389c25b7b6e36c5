"""Implements `sup attach`, and follows a new task to its end for `sup run -f` and `sup rerun -f`."""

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
from sup.protocol.screen import DRAWING, TerminalFilter
from sup.protocol.task import Status, Task
from sup.protocol.text import one_line
from sup.protocol.wire import new_id
from sup.supervisor.cli.parameters import TaskArgument
from sup.supervisor.cli.terminal.keyboard import DetachKey, Keyboard, thread_without_signals
from sup.supervisor.cli.terminal.modes import ScreenModes
from sup.supervisor.cli.terminal.printer import Printer
from sup.supervisor.cli.terminal.streams import complain, is_terminal
from sup.supervisor.cli.waiting import detached_words, exit_as, parting_with, speaking_for
from sup.supervisor.client import agents, queries, waiting
from sup.supervisor.client.connection import Connection
from sup.supervisor.client.log.attempts import ALL
from sup.supervisor.client.log.output import REMARK
from sup.supervisor.client.log.task_log import TaskLog, open_log

_MODE_SEARCH = 1024 * 1024
_REPLAYED_BYTES = 16 * 1024
_PICTURE_BYTES = 256 * 1024
# Python handles a signal that comes just before a wait only once that wait is over.
_SIGNAL_CHECK = 0.5
_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_UNSHIFTED = {"^": "6", "_": "-"}
_BLANKINGS = (b"\x1b[2J", b"\x1b[H\x1b[J", b"\x1b[?1049h")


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
        if not (error.task and (error.task.live or error.code == Code.WRONG_STATE)):
            raise
        task = error.task
    if not (os.isatty(0) and os.isatty(1)):
        raise SupError(Code.UNSUPPORTED, "attach needs a terminal; `sup send` and `sup output -f` do not")
    state = "" if task.status == Status.RUNNING else f", which is {task.detail or task.status}"
    if task.live:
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
    # A program may have asked the terminal for xterm's or kitty's longer spelling. In kitty's, a key may come with
    # its shifted form and its place on a US keyboard, and Caps Lock and Num Lock add 64 and 128 to the modifiers.
    held = rb"(?:5|69|133|197)"
    keys = rb"(?:%d(?::\d*){0,2}|\d+:\d*:%d);%s" % (code, code, held)
    xterm = rb"5;(?:%d|%d)" % (code, ord(match[1].upper()))
    if unshifted := _UNSHIFTED.get(match[1]):
        keys += rb"|(?:(?:%d|%d)(?::\d*){0,2}|\d+:%d(?::\d*)?);(?:6|70|134|198)" % (
            code,
            ord(unshifted),
            code,
        )
        xterm += rb"|6;%d" % code
    longer = rb"|\x1b\[(?:27;(?:%s)~|(?:%s)(?::[12])?(?:;[\d:]*)?u)" % (xterm, keys)
    return re.compile(re.escape(bytes([code & 0x1F])) + longer)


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
        # Terminals ignore this. If the task prints it, then the task is showing this very terminal, by whatever way.
        self._probe = b"\x1b_sup %s\x1b\\" % new_id().encode() if "SUP_TASK" in os.environ else b""

    def run(self) -> _Parting | int | Exception:
        for number in _ENDING_SIGNALS:
            signal.signal(number, lambda number, _: self._endings.put(number))
        log = open_log(self._connection, self._task)
        picture, cursor = self._replay(log)
        key = DetachKey(self._key, lambda: self._endings.put(_Parting.DETACHED))
        try:
            with Keyboard(self._connection, self._task, self._endings.put, key) as keyboard:
                _show(self._probe + picture)
                keyboard.send_size()
                thread_without_signals(lambda: self._show_output(log, cursor), self._endings.put).start()
                while True:
                    with contextlib.suppress(queue.Empty):
                        return self._endings.get(timeout=_SIGNAL_CHECK)
        finally:
            # The lock is never released, because none of the task's output may follow.
            self._showing.acquire(timeout=1)
            with contextlib.suppress(OSError):  # The terminal may be gone.
                _show(self._modes.undoing() + b"\r\n")

    def _replay(self, log: TaskLog) -> tuple[bytes, str]:
        """Draws where things stand, but not the program's old questions, which the terminal would answer."""
        first, last, cursor = log.both_ends(_MODE_SEARCH)
        self._modes.feed(first + last)
        if self._modes.is_full_screen:
            # It is asked to redraw too, but will not if it is paused, busy, or vim at a prompt.
            picture = TerminalFilter(DRAWING, colour=True).feed(last_picture(last[-_PICTURE_BYTES:]))
            return self._modes.setting() + picture.encode(), cursor
        return TerminalFilter(colour=True).feed(
            last[-_REPLAYED_BYTES:]
        ).encode() + self._modes.setting(), cursor

    def _show_output(self, log: TaskLog, cursor: str) -> None:
        recent = b""
        for chunk in log.chunks(log.read(cursor=cursor), follow=True):
            if self._probe and self._probe in (recent := recent[-len(self._probe) :] + chunk.data):
                cause = (
                    f"{self._task.id} is attached to this terminal, so the two would echo each other for ever"
                )
                raise SupError(Code.WRONG_STATE, f"{cause}; detach there first")
            with self._showing:
                if chunk.stream == REMARK:
                    # The next attempt has a fresh terminal.
                    _show(self._modes.undoing() + b"\r\nsup: %s\r\n" % one_line(chunk.data.decode()).encode())
                    self._modes = ScreenModes()
                else:
                    self._modes.feed(chunk.data)
                    _show(chunk.data)
        self._endings.put(_Parting.TASK_ENDED)


def last_picture(output: bytes) -> bytes:
    """Gives what was drawn since the screen was last blank, or nothing if that was before this output."""
    start = max(map(output.rfind, _BLANKINGS))
    return b"" if start < 0 else b"\x1b[H" + output[start:]


def follow_to_end(connection: Connection, task: Task) -> None:
    def warn(error: Exception) -> None:
        complain(f"what was typed may not have reached {task.id}: {error}")

    parting = parting_with(detached_words([task.id]), lambda: queries.get(connection, task).live)
    with speaking_for(connection, [task.id]), parting:
        with contextlib.ExitStack() as terminal:
            details = queries.details(connection, task) if os.isatty(0) else None
            if details and details.has_terminal and details.sbatch is None:
                terminal.enter_context(Keyboard(connection, task, warn))
            printer = Printer(timestamps=False, keeps_streams_apart=True)
            log = TaskLog(connection, task, ALL)
            printer.print(log.chunks(log.read(), follow=True), promptly=True)
        task = waiting.wait(connection, task)
        if is_terminal():
            queries.mark_seen(connection, task)
    exit_as([task])
