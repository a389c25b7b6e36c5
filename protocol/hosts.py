"""Declares what sup knows of another machine."""

import re
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from sup.protocol.errors import Code, SupError
from sup.protocol.task import SLURM

# Wherever a host is named, this stands for the machine that the command runs on.
LOCAL = "local"
# A task has the same number on its host as in the mirror. Those that begin on the host are numbered from this on.
FIRST_OWN_NUMBER = 1_000_000_001
# A relay's requests have this in place of a task's token.
RELAY = "relay"
# Below the user's home directory on a host, this holds a directory for each local home.
FAR_ROOT = ".sup-far"
_RESERVED = (LOCAL, SLURM)


def far_host(on: str | None) -> str | None:
    """Gives the host that `--on` names, or None for a place whose tasks and groups this supervisor has itself."""
    if on == "":
        raise SupError(Code.INVALID, "the host's name is empty; give one, or leave out --on for this machine")
    return None if on in _RESERVED else on


def check_host_name(name: str) -> str:
    if name.lower() in _RESERVED:
        raise SupError(
            Code.INVALID,
            f"a host's name cannot be {name}, which is reserved for `--on {name.lower()}`; choose another",
        )
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,59}", name, re.ASCII):
        raise SupError(
            Code.INVALID,
            "a host's name has up to 60 letters, digits, dots, dashes and underscores; "
            "give the destination after it, as in `sup host add box me@gpu7`",
        )
    return name


@dataclass(frozen=True, kw_only=True)
class Destination:
    """Says how to reach a host, as the user gave it."""

    address: str  # This is anything that `ssh` takes as its destination.
    python: str | None = None
    slurm: bool = False  # The host is a login node, and runs its tasks as Slurm jobs.


@dataclass(frozen=True, kw_only=True)
class HostSettings:
    """Holds what the user's settings give each task on one host."""

    setup: str | None = None
    sbatch: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Installation:
    """Says where sup is on a host. The paths are absolute ones of that host."""

    build: str  # This changes whenever sup's code does.
    python: str  # This interpreter imports that build, and has a program named `sup` beside it.
    home: str
    connect_timeout: float = (
        0.0  # The user's ssh configuration allowed so many seconds then, or named no limit.
    )


@dataclass(frozen=True)
class Route:
    """Says how the user, who sits at the machine that mirrors a home, reaches that home's host."""

    name: str
    address: str
    sup: list[str]  # These words run the `sup` command for that home there.

    @classmethod
    def to(cls, name: str, address: str, home: str) -> "Route":
        return cls(name, address, ["env", f"SUP_HOME={home}", f"{home}/commands/sup"])

    def advice(self, words: list[str]) -> str:
        """Aims a command at the host. As it stood, a `kill` would signal a stranger."""
        there = [*self.sup, *words[1:]] if words[0] == "sup" else words
        return f"`{shlex.join(['ssh', self.address, shlex.join(there)])}`"


# This is told how many bytes are to go to or come from a host, and gives a function for each piece that has.
Progress = Callable[[int], AbstractContextManager[Callable[[int], object]]]
