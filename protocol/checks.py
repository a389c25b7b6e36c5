"""Holds what a worker, the supervisor and the programs that serve a check must agree on."""

import os
import sys
from dataclasses import dataclass

# The program that runs a check writes its reason to this file of the task's directory, if it cannot run the line.
NOT_RUN_FILE = "not-run"
_FINDING_SUP = ("PYTHONPATH", "PYTHONUSERBASE", "PYTHONHOME")


@dataclass(frozen=True, kw_only=True)
class Look:
    """Holds what was found in an agent's directory at one moment."""

    knows_check: bool = False
    check: str | None = None
    fault: str | None = None  # There is a check, and this says why it cannot be read.
    # Equal fingerprints mean that no file has changed. None is for files that could not be told.
    fingerprint: str | None = None


def check_command_for(line: str) -> list[str]:
    """Gives the command in a check's record."""
    return ["bash", "-o", "pipefail", "-c", line]


def git_program(name: str) -> list[str]:
    """Gives the command of one of sup's programs that runs in a task's environment, whose Python is another."""
    isolation = [] if any(variable in os.environ for variable in _FINDING_SUP) else ["-E"]
    return [sys.executable, *isolation, "-P", "-m", f"sup.supervisor.git.{name}"]
