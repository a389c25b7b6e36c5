"""Writes the relay's side of the link, for all of its threads."""

import contextlib
import os
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn, ParamSpec

from sup.protocol.errors import SupError
from sup.protocol.messages import far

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
            self.send(far.Pong())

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
