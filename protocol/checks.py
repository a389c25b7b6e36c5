"""Holds what a worker, the supervisor and the programs that serve a check must agree on."""

from dataclasses import dataclass

from sup.protocol.launching import own_program

# The program that runs a check writes its reason to this file of the task's directory, if it cannot run the line.
NOT_RUN_FILE = "not-run"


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
    return own_program(f"sup.supervisor.git.{name}")
