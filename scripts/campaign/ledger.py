"""What truly happened, as written down by those who did it: one file a job, outside sup's home.

Every task imports this, so it loads nothing that takes time.
"""

import os
import time

FAULTS = "faults"


def stat_of(pid: int) -> list[str]:
    """The name, then the fields of /proc/PID/stat from the state on. Empty for a process that has ended."""
    try:
        with open(f"/proc/{pid}/stat") as file:
            head, _, tail = file.read().rpartition(") ")
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [head.partition("(")[2], *tail.split()] if tail[:1] not in "ZX" else []


def birth_of(pid: int) -> str | None:
    """Tells a live process from others that have had its pid."""
    return stat[20] if (stat := stat_of(pid)) else None


class Note:
    def __init__(self, line: str) -> None:
        moment, pid, self.birth, self.what, *self.words = line.split()
        self.time, self.pid = float(moment), int(pid)

    @property
    def text(self) -> str:
        return " ".join(self.words)

    def writer_is_alive(self) -> bool:
        return birth_of(self.pid) == self.birth


def note(key: str, what: str, *words: object) -> None:
    fields = (time.monotonic(), os.getpid(), birth_of(os.getpid()), what, *words)
    # One write, so that a note is whole or absent whenever its writer dies.
    with open(f"ledger/{key}", "ab", buffering=0) as file:
        file.write(" ".join(map(str, fields)).replace("\n", " ").encode() + b"\n")


def read(key: str, *kinds: str) -> list[Note]:
    """The notes of these kinds, or all."""
    try:
        with open(f"ledger/{key}") as file:
            notes = [Note(line) for line in file if line.endswith("\n")]
    except FileNotFoundError:
        return []
    return [entry for entry in notes if not kinds or entry.what in kinds]


def numbered_lines(key: str, run: int, first: int, count: int) -> bytes:
    return "".join(f"{key:_>15} {run:03} {number:011}\n" for number in range(first, first + count)).encode()
