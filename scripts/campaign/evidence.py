"""All that the checker judges by: the ledger and the conductor's sightings, beside what sup says."""

from dataclasses import dataclass, field
from typing import NamedTuple

from campaign.jobs import Job
from campaign.ledger import Note
from campaign.printout import Printout
from sup.supervisor import Task


class Footprint(NamedTuple):
    """Of the supervisor at rest, with one spare worker."""

    pid: int
    descriptors: int  # its own and the fork server's
    memory: int


class Stray(NamedTuple):
    pid: int
    birth: str
    command: str


@dataclass
class Case:
    """One job, or one sub-agent."""

    job: Job
    notes: list[Note]
    rows: list[Task]  # that have its key as their description
    output: Printout | None
    over_at: float  # when its row was ended, on the ledger's clock
    parent: "Case | None" = None

    @property
    def began_at(self) -> float:
        """A check or a sub-agent has no client, and so has no note at all if it never ran."""
        if self.notes:
            return self.notes[0].time
        return self.parent.began_at if self.parent else self.over_at

    def noted(self, *kinds: str) -> list[Note]:
        return [note for note in self.notes if note.what in kinds]


@dataclass
class Evidence:
    cases: dict[str, Case] = field(default_factory=dict)
    faults: list[Note] = field(default_factory=list)
    unknown_rows: list[Task] = field(default_factory=list)
    hangs: list[str] = field(default_factory=list)
    strays: list[Stray] = field(default_factory=list)
    harmed: list[str] = field(default_factory=list)
    footprints: list[Footprint] = field(default_factory=list)
    supervisor_log: str = ""
    far_rows: dict[str, Task] | None = None  # the host's own table, by id
