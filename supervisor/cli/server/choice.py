"""Says which calls a command server may run. Whatever is not listed here runs in the caller's own process."""

import os
import sys

from sup.protocol import USES_LINUX
from sup.supervisor.cli.names import ALIASES, COMMANDS

# These are the parameters with which a command follows nothing, reads no input and needs no terminal.
SERVED = {
    "run": "words name description no_parent json cwd env shell stdin time_limit memory max_output stop_signal "
    "stop_main grace group priority after at ready ready_cmd restart max_restarts each grid parallel fail_fast "
    "agent keep permissions check max_checks max_steps max_cost model mode session no_tools",
    "tasks": "everything live status task_type group on here search limit quiet json",
    "kill": "ids everything group status grace signal",
    "show": "id json",
    "output": "ids group status stdout stderr tail cursor attempt timestamps result no_prefix json",
    "group": "name parallel pause resume remove on json",
}
# `sup pause` could not freeze a task's command in a server, and a preloaded library may change any system call.
_AGAINST = ("SUP_NO_SERVER", "SUP_TASK", "LD_PRELOAD", "LD_AUDIT")
# Such a path means something else in each process.
_OWN_PATHS = ("/dev/fd", "/proc/self", "/proc/thread-self")


def may_be_served(arguments: list[str]) -> bool:
    """Says whether to ask a server. It knows no option, because the server's parser has the last word on those."""
    if not USES_LINUX or any(map(os.environ.get, _AGAINST)) or not is_short(arguments):
        return False
    paths = "\0".join([*arguments, os.environ.get("SUP_HOME", ""), os.environ.get("SUP_CONFIG", "")])
    if any(path in paths for path in _OWN_PATHS):
        return False
    return all((sys.stdin, sys.stdout, sys.stderr)) and not any(map(_is_in_background, (1, 2)))


def is_short(arguments: list[str]) -> bool:
    match arguments:
        case [] | ["--help" | "-h"]:  # Tab has no arguments.
            return True
        case [name, "--help" | "-h"] if name in COMMANDS:
            return True
    return ALIASES.get(arguments[0], arguments[0]) in SERVED


def _is_in_background(descriptor: int) -> bool:
    """Says whether the terminal may stop this process for a write, which it would not do to a server."""
    try:
        return os.tcgetpgrp(descriptor) != os.getpgrp()
    except OSError:
        return False
