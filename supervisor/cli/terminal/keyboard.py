"""Passes what is typed on to a task's terminal, for `sup attach` and `sup run --follow --pty`."""

import contextlib
import os
import queue
import re
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from sup.protocol.errors import Code, SupError
from sup.protocol.task import Task
from sup.supervisor.client import agents
from sup.supervisor.client.connection import Connection

_LEAVING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)
_HANDLED_SIGNALS = (*_LEAVING_SIGNALS, signal.SIGCONT, signal.SIGWINCH)
# No signal tells a running job that the shell has brought it to the foreground.
_FOREGROUND_CHECK = 0.1
# What was typed before the detach key gets this long to arrive.
_LAST_KEYS_PATIENCE = 1.0


class DetachKey(NamedTuple):
    """Holds the spellings of the key that detaches, and what to call once it has been pressed."""

    pattern: re.Pattern[bytes]
    on_press: Callable[[], None]


class Keyboard:
    """Turns off the terminal's echo and line editing, and sends its keys and its size to the task.

    With a detach key, the terminal is raw, and every other key reaches the task. Without, the keys that send signals
    keep their meaning, and the terminal is left to the shell while this command is in the background.
    """

    def __init__(
        self,
        connection: Connection,
        task: Task,
        on_error: Callable[[Exception], None],
        detach_key: DetachKey | None = None,
    ) -> None:
        self._connection, self._task = connection, task
        self._on_error, self._detach_key = on_error, detach_key
        # No keys stand for a change of size, and None for the end. A thread sends these, so that a stuck
        # supervisor cannot trap the user.
        self._typed: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._sender = thread_without_signals(self._send_keys, on_error)
        self._changing = threading.RLock()
        self._users_settings: list[Any] | None = None  # These are kept while ours are in force.
        self._is_over = False

    def __enter__(self) -> Self:
        self._handlers = {number: signal.getsignal(number) for number in _HANDLED_SIGNALS}
        for number in _LEAVING_SIGNALS:
            # An attachment answers the signals that it handles by leaving this context.
            handler = self._handlers[number]
            if handler == signal.SIG_DFL or (callable(handler) and not self._detach_key):
                signal.signal(number, self._leave_by_signal)
        signal.signal(signal.SIGCONT, lambda *_: self._take_terminal())
        signal.signal(signal.SIGWINCH, lambda *_: self.send_size())
        try:
            self._take_terminal()
            self._sender.start()
            thread_without_signals(self._read_keys, self._on_error).start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._restore_terminal()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def send_size(self) -> None:
        self._typed.put(b"")

    def _may_use_terminal(self) -> bool:
        """In the background, the terminal is the shell's. An attachment takes it all the same, and is stopped."""
        try:
            return bool(self._detach_key) or os.tcgetpgrp(0) == os.getpgrp()
        except OSError:
            return False  # The terminal is gone, or is not the one that controls this job.

    def _take_terminal(self) -> None:
        with self._changing, contextlib.suppress(termios.error):  # The terminal may be gone.
            if self._is_over or not self._may_use_terminal():
                return
            self._users_settings = self._users_settings or termios.tcgetattr(0)
            if self._detach_key:
                tty.setraw(0, termios.TCSANOW)
                return
            settings = termios.tcgetattr(0)
            settings[0] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
            settings[3] &= ~(termios.ECHO | termios.ECHONL | termios.ICANON | termios.IEXTEN)
            settings[6][termios.VMIN], settings[6][termios.VTIME] = 1, 0
            termios.tcsetattr(0, termios.TCSANOW, settings)

    def _restore_terminal(self) -> None:
        with self._changing, contextlib.suppress(termios.error):
            if self._users_settings and self._may_use_terminal():
                termios.tcsetattr(0, termios.TCSANOW, self._users_settings)
            self._users_settings = None

    def _leave_by_signal(self, number: int, _: object) -> None:
        """Restores the terminal, and lets the signal end or stop this process as it would have."""
        with self._changing:
            self._restore_terminal()
            signal.signal(number, self._handlers[signal.Signals(number)])
            signal.raise_signal(number)
            signal.signal(number, self._leave_by_signal)
            self._take_terminal()

    def _read_keys(self) -> None:
        key = self._detach_key
        while keys := self._next_keys():
            typed, *after_key = key.pattern.split(keys, maxsplit=1) if key else [keys]
            if typed:
                self._typed.put(typed)
            if after_key:
                break
        if key:
            self._typed.put(None)
            self._sender.join(_LAST_KEYS_PATIENCE)
            key.on_press()

    def _next_keys(self) -> bytes:
        """Waits for keys, and gives none once the terminal is gone."""
        while os.isatty(0) and not self._is_over:
            if self._may_use_terminal():
                if not self._users_settings:
                    self._take_terminal()
                with contextlib.suppress(OSError):  # A read fails once the job has gone to the background.
                    return os.read(0, 65536)
            time.sleep(_FOREGROUND_CHECK)
        return b""

    def _send_keys(self) -> None:
        while (keys := self._typed.get()) is not None:
            try:
                agents.type_keys(
                    self._connection, self._task, keys, None if keys else os.get_terminal_size(0)
                )
            except OSError:
                return  # The terminal is gone.
            except SupError as error:
                if error.code != Code.WRONG_STATE:  # A task that has ended or is queued takes no keys.
                    self._on_error(error)


def thread_without_signals(
    work: Callable[[], None], on_error: Callable[[Exception], None]
) -> threading.Thread:
    """Leaves the signals to the main thread. Without SIGTTIN, a read in the background fails and stops nothing."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [*_HANDLED_SIGNALS, signal.SIGINT, signal.SIGTTIN])
        try:
            work()
        except Exception as error:
            on_error(error)

    return threading.Thread(target=run, daemon=True)
