"""Holds what a worker, the supervisor and the programs that serve a check must agree on."""

from dataclasses import dataclass

from sup.protocol.launching import own_program
from sup.protocol.task import ChangeCount, CheckOutcome

# The program of a check or of a host's setup writes its reason to this file of the task's directory, if it gives up.
NOT_RUN_FILE = "not-run"


@dataclass(frozen=True, kw_only=True)
class Look:
    """Holds what was found in an agent's directory at one moment."""

    knows_check: bool = False
    check: str | None = None
    fault: str | None = None  # There is a check, and this says why it cannot be read.
    # Equal fingerprints mean that no file has changed. None is for files that could not be told.
    fingerprint: str | None = None
    changes: ChangeCount | None = None


@dataclass(frozen=True, kw_only=True)
class Tally:
    """Says how an agent's work stands. None is for what is not known."""

    changes: ChangeCount | None = None
    check: CheckOutcome | None = None
    fingerprint: str | None = None
    is_old: bool = False  # Another task has worked in the worktree since.

    @property
    def known_changes(self) -> ChangeCount | None:
        """An old count still shows that there is work, but no longer that there is none."""
        return None if self.is_old and self.changes and not self.changes["files"] else self.changes

    @property
    def known_check(self) -> CheckOutcome | None:
        return CheckOutcome.UNCHECKED if self.is_old and self.check == CheckOutcome.PASSED else self.check


def check_command_for(line: str) -> list[str]:
    """Gives the command in a check's record."""
    return ["bash", "-o", "pipefail", "-c", line]


def git_program(name: str) -> list[str]:
    return own_program(f"sup.supervisor.git.{name}")
