"""Is the program through which a worker uses a worktree's sandbox. It takes one of these, and the worktree's path:

- `task`, and then the agent's name, the terminal, the first process's script, the program's path and its argv.
- `line`, and then a command that needs no first process of sup's.
- `exchange`.
"""

import os
import signal
import sys
from typing import NoReturn

from sup.protocol.errors import SupError
from sup.protocol.launching import become
from sup.protocol.sandbox import mark_sandboxed
from sup.supervisor.sandbox.box import Sandbox
from sup.supervisor.sandbox.repository import PrivateRepository


def _start_task(worktree: str, agent: str, terminal: str, init: str, *command: str) -> NoReturn:
    mark_sandboxed(worktree)
    PrivateRepository(sandbox := Sandbox(worktree)).exchange()
    options = ["--as-pid-1", "--chdir", os.getcwd()]
    # The sandbox has terminals of its own, among which `tty` would not find the task's.
    options += ["--dev-bind", terminal, "/dev/console"] if terminal else []
    words = [*sandbox.for_task(command, agent, options), sys.executable, "-IS", init, *command]
    os.chdir("/")
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    become(words[0], words, _first_environment())


def _first_environment() -> dict[str, str]:
    """Gives the variables that this process was started with. Python adds one for a locale that it dislikes."""
    with open("/proc/self/environ", "rb") as file:
        return dict(entry.partition("=")[::2] for entry in os.fsdecode(file.read()).split("\0") if entry)


def main(job: str, worktree: str, *rest: str) -> None:
    try:
        if job == "task":
            _start_task(worktree, *rest)
        elif job == "line":
            words = [*Sandbox(worktree).for_task(rest), *rest]
            become(words[0], words, os.environ)
        else:
            PrivateRepository(Sandbox(worktree)).exchange()
    except (SupError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
