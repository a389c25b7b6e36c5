"""Says how sup's own programs start in a task's environment, and how they give way to the task's program."""

import os
import signal
import sys
from collections.abc import Mapping
from typing import NoReturn

SANDBOX_PROGRAM = "sup.supervisor.sandbox.enter"
_FINDING_SUP = ("PYTHONPATH", "PYTHONUSERBASE")
# A reinstall takes sup's files away for some seconds, which must not fail a running agent or its check.
# A package whose folder has come back before its `__init__.py` is imported as an empty one, and must be forgotten.
_ONCE_INSTALLED = """import importlib, runpy, sys, time
module = sys.argv.pop(1)
for _ in range(300):
    try:
        runpy.run_module(module)
        break
    except (ImportError, OSError):
        time.sleep(0.1)
        for name in [name for name in sys.modules if name.partition(".")[0] == "sup"]:
            del sys.modules[name]
        importlib.invalidate_caches()
runpy.run_module(module, run_name="__main__")"""


def own_program(module: str) -> list[str]:
    """Gives the command of one of sup's programs that runs in a task's environment, whose Python is another."""
    # The task's PYTHONPATH may lead to its own code, so the program gets this process's path in its place.
    path = (
        f"import sys; sys.path[:] = {sys.path!r}\n"
        if any(each in os.environ for each in _FINDING_SUP)
        else ""
    )
    isolation = [] if "PYTHONHOME" in os.environ else ["-E"]
    return [sys.executable, *isolation, "-P", "-c", path + _ONCE_INSTALLED, module]


def become(path: str, command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Replaces this process. Python ignores two signals, which the program would otherwise inherit."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(path, command, environment)
