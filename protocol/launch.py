"""Starts a supervisor, detached from everything that its starter has."""

import json
import os
import sys

from sup.protocol.errors import Code, SupError
from sup.protocol.home import DAEMON_VARIABLE, Home

_PASSED_ON = (
    "HOME",
    "PATH",
    "LD_LIBRARY_PATH",
    "PYTHONHOME",
    "PYTHONPATH",
    "PYTHONUSERBASE",
    "PYTHONPYCACHEPREFIX",
    "SUP_PORTABLE",
)
_LARGEST_LOG = 1024 * 1024


def supervisor_command(home: Home, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The argv and the environment, which has no task's token and none of the caller's secrets."""
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    # One malloc arena, because each further one costs every worker pages of its own.
    environment |= {DAEMON_VARIABLE: home.path, "MALLOC_ARENA_MAX": "1"}
    # -P keeps the working directory off the import path.
    return [
        sys.executable,
        "-P",
        "-X",
        "utf8",
        "-m",
        "sup.supervisor.daemon",
        home.path,
        *arguments,
    ], environment


def launch_supervisor(home: Home, deaths: int = 0, after_crash: bool = False) -> bool:
    """Returns once it answers: True, or False if another supervisor had the lock."""
    import subprocess

    home.create()
    command, environment = supervisor_command(home, "restart" if after_crash else "detached", str(deaths))
    try:
        overgrown = os.path.exists(home.log) and os.path.getsize(home.log) > _LARGEST_LOG
        log = os.open(home.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * overgrown, 0o600)
        with open(log, "wb") as stderr:
            answer = subprocess.run(
                command,
                env=environment,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
            ).stdout
    except OSError as error:
        raise SupError(Code.UNAVAILABLE, f"cannot start the supervisor: {error}") from error
    if not answer:
        raise SupError(Code.UNAVAILABLE, f"the supervisor died while it started; {home.log} may say why")
    verdict = json.loads(answer.splitlines()[-1])
    if "error" in verdict:
        raise SupError(**verdict["error"])
    return bool(verdict["started"])
