"""Finds out which variables a shell has exported once it has read its start-up files, or has run a line."""

import contextlib
import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping

_BEGIN, _END = b"\0sup-variables\0", b"\0sup-end\0"
# Every login shell reads this alike. No `sh` stands in between, since dash drops bash's exported functions.
PRINT_VARIABLES = r"printf '\0sup-variables\0'; /usr/bin/env -0 && printf '\0sup-end\0'"
# These describe the shell that was asked, and not the program that gets its variables.
_INCIDENTAL = ("_", "OLDPWD", "PWD", "SHLVL")
_LONGEST_OUTPUT = 16 * 1024 * 1024
_POLL_INTERVAL = 0.1


class NoVariables(Exception):
    """Says that the shell did not get as far as printing them. The text has the shell for its subject."""


def variables_after(
    shell: list[str], environment: Mapping[str, str], patience: float | None = None, cwd: str | None = None
) -> dict[str, str]:
    """Runs a shell whose script ends with `PRINT_VARIABLES`. Its stderr is the caller's, unless it has a `patience`.

    Only a shell with a `patience` leaves the caller's Unix session, so that it can be ended with all its children.
    """
    with subprocess.Popen(
        shell,
        cwd=cwd,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if patience else None,
        start_new_session=bool(patience),
    ) as process:
        printed = _read(process, time.monotonic() + (patience or math.inf))
        if printed is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                (os.killpg if patience else os.kill)(process.pid, signal.SIGKILL)
            raise NoVariables("did not come to an end")
    listing, end, _ = printed.partition(_BEGIN)[2].partition(_END)
    if not end:
        code = process.returncode
        raise NoVariables(
            f"was ended by signal {-code}"
            if code < 0
            else f"exited with code {code}"
            if code
            else "ended early"
        )
    found = dict(entry.partition("=")[::2] for entry in os.fsdecode(listing).split("\0") if "=" in entry[1:])
    return {name: value for name, value in found.items() if name and name not in _INCIDENTAL} | {
        name: environment[name] for name in _INCIDENTAL if name in environment
    }


def _read(process: subprocess.Popen[bytes], deadline: float) -> bytes | None:
    """Gives all that the shell has printed when it exits. What it has left running may hold the pipe for longer."""
    assert process.stdout
    pipe, printed = process.stdout.fileno(), b""
    while time.monotonic() < deadline and len(printed) < _LONGEST_OUTPUT:
        has_exited = process.poll() is not None
        if select.select([pipe], [], [], 0 if has_exited else _POLL_INTERVAL)[0] and (
            data := os.read(pipe, 65536)
        ):
            printed += data
        elif has_exited:
            return printed
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_INTERVAL)
    return printed if process.returncode is not None else None
