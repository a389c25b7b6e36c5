"""Passes what is typed during `sup run --follow --pty` on to the task."""

import contextlib
import os
import queue
import signal
import termios
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task
from sup.supervisor.cli.terminal import complain
from sup.supervisor.client import agents
from sup.supervisor.client.connection import Connection

_LEAVING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)
_HANDLED_SIGNALS = (*_LEAVING_SIGNALS, signal.SIGCONT, signal.SIGWINCH)
# No signal tells a running job that the shell has brought it to the foreground.
_FOREGROUND_CHECK = 0.1


class Keyboard:
    """Turns off the terminal's echo and line editing while this command is in its foreground.

    The keys that send signals keep their meaning, so Ctrl-C ends this command and never reaches the task.
    """

    def __init__(self, connection: Connection, task: Task) -> None:
        self._connection = connection
        self._task = task
        # None stands for a change of size.
        self._typed: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._changing = threading.RLock()
        self._users_settings: list[Any] | None = None  # These are kept while ours are in force.
        self._is_over = False

    def __enter__(self) -> Self:
        self._handlers = {number: signal.getsignal(number) for number in _HANDLED_SIGNALS}
        for number in _LEAVING_SIGNALS:
            if self._handlers[number] == signal.SIG_DFL:
                signal.signal(number, self._leave_by_signal)
        signal.signal(signal.SIGCONT, lambda *_: self._take_terminal())
        signal.signal(signal.SIGWINCH, lambda *_: self._typed.put(None))
        try:
            self._take_terminal()
            for work in (self._read_keys, self._send_keys):
                threading.Thread(target=_without_signals, args=[work], daemon=True).start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._restore_terminal()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _take_terminal(self) -> None:
        with self._changing, contextlib.suppress(termios.error):  # The terminal may be gone.
            if self._is_over or not _is_in_foreground():
                return
            settings = termios.tcgetattr(0)
            self._users_settings = self._users_settings or termios.tcgetattr(0)
            settings[0] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
            settings[3] &= ~(termios.ECHO | termios.ECHONL | termios.ICANON | termios.IEXTEN)
            settings[6][termios.VMIN], settings[6][termios.VTIME] = 1, 0
            termios.tcsetattr(0, termios.TCSANOW, settings)

    def _restore_terminal(self) -> None:
        with self._changing, contextlib.suppress(termios.error):
            # In the background, the terminal's settings are the shell's.
            if self._users_settings and _is_in_foreground():
                termios.tcsetattr(0, termios.TCSANOW, self._users_settings)
            self._users_settings = None

    def _leave_by_signal(self, number: int, _: object) -> None:
        """Restores the terminal, and lets the signal end or stop this process as it would have."""
        with self._changing:
            self._restore_terminal()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, self._leave_by_signal)
            self._take_terminal()

    def _read_keys(self) -> None:
        with contextlib.suppress(OSError):  # The terminal is gone, or is not the one that controls this job.
            while not self._is_over:
                if os.tcgetpgrp(0) != os.getpgrp():
                    time.sleep(_FOREGROUND_CHECK)
                    continue
                if not self._users_settings:
                    self._take_terminal()
                try:
                    keys = os.read(0, 65536)
                except OSError:
                    time.sleep(_FOREGROUND_CHECK)  # A read fails once the job has gone to the background.
                    continue
                if not keys:
                    return
                self._typed.put(keys)

    def _send_keys(self) -> None:
        while True:
            keys = self._typed.get()
            try:
                agents.type_keys(
                    self._connection, self._task, keys or b"", None if keys else os.get_terminal_size(0)
                )
            except OSError:
                return  # The terminal is gone.
            except SupError as error:
                if error.code != Code.WRONG_STATE:  # A task that has ended or is queued takes no keys.
                    complain(f"what was typed may not have reached {self._task.id}: {error.message}")


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def _without_signals(work: Callable[[], None]) -> None:
    """Leaves the signals to the main thread. Without SIGTTIN, a read in the background fails and stops nothing."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [*_HANDLED_SIGNALS, signal.SIGINT, signal.SIGTTIN])
    work()
