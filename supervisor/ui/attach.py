"""Hands the terminal to a task, by running `sup attach` in the window's place."""

import contextlib
import os
import signal
import subprocess
import sys
from typing import Any

from textual.app import App

from sup.protocol.errors import Code, SupError

_SUP = (sys.executable, "-P", "-c", "from sup.supervisor.cli.main import main; main()")


def attach(app: App[Any], home: str, id: str) -> None:
    """Returns when the user has detached or the task has ended. Until then the window does nothing.

    It takes another process, because `sup attach` leaves a thread behind that reads the terminal.
    """
    child: subprocess.Popen[bytes] | None = None
    fault: OSError | None = None

    def pass_on(number: int, _: object) -> None:
        if child:
            child.send_signal(number)

    with contextlib.ExitStack() as handlers:
        # Keys send two of these while neither program has the terminal raw. The loop hears of SIGTERM afterwards.
        for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
            handlers.callback(signal.signal, number, signal.signal(number, pass_on))
        with app.suspend():
            try:
                child = subprocess.Popen([*_SUP, "attach", id], env=os.environ | {"SUP_HOME": home})
                child.wait()
            except OSError as error:  # If it left `suspend`, that would not restore the window.
                fault = error
    if fault:
        raise SupError(Code.UNAVAILABLE, f"cannot attach to {id}: {fault}")
