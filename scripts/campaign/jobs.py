"""The work: what each task does, and what its client does with it. A seed fixes the whole sequence."""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

QUEUES = {"narrow": 1, "wide": 3}
OUTPUT_CAP = 32 * 1024
TIME_LIMIT = 0.3
RESTARTS = 1
SUBAGENTS = 2
_WATCHED = ("wait", "wait", "wait", "follow", "follow", "kill", "leave")
# Each kind of task: how common it is, and what its client may do after `run`.
_KINDS = {
    "count": (42, (*_WATCHED, *_WATCHED, "cli")),
    "queued": (10, _WATCHED),
    "dependent": (4, _WATCHED),
    "flood": (4, _WATCHED),
    "flaky": (2, _WATCHED),
    "agent": (3, _WATCHED),
    "echo": (3, ("send",)),
    "paused": (3, ("pause",)),
    "crash": (2, _WATCHED),
    "suicide": (2, _WATCHED),
    "mute": (2, _WATCHED),
    "leaver": (4, ("wait", "follow")),
    "overtime": (2, ("wait", "follow")),
    "missing": (1, ("wait",)),
    "sleeper": (5, ("kill",)),
    "stubborn": (3, ("kill",)),
    "graceful": (2, ("kill",)),
}


class Job(NamedTuple):
    key: str
    kind: str
    client: str = "wait"
    bursts: int = 1
    lines: int = 1
    pause: float = 0
    code: int = 0
    delay: float = 0  # before its client acts
    queue: str | None = None
    after: str | None = None

    @property
    def needs_its_client(self) -> bool:
        """To end at all."""
        return self.kind in ("echo", "paused", "sleeper", "stubborn", "graceful")

    @property
    def family(self) -> list[str]:
        """Its key, and those of its sub-agents."""
        return [self.key, *(f"{self.key}.{number}" for number in range(SUBAGENTS * (self.kind == "agent")))]


def jobs(seed: int) -> Iterator[Job]:
    chance = random.Random(f"jobs {seed}")
    weights = [weight for weight, _ in _KINDS.values()]
    counters: list[str] = []
    for number in itertools.count():
        # Each kind comes once at first, so that the shortest run has them all.
        kind = list(_KINDS)[number] if number < len(_KINDS) else chance.choices(list(_KINDS), weights)[0]
        job = Job(
            f"job{number}",
            kind,
            client=chance.choice(_KINDS[kind][1]),
            bursts=chance.randint(1, 6),
            lines=2000 if kind == "flood" else chance.choice((1, 3, 20, 200)),
            pause=chance.choice((0, 0.01, 0.03) if kind == "queued" else (0, 0.01, 0.05, 0.15)),
            code=chance.choice((0, 0, 0, 1, 7, 200)),
            delay=chance.uniform(0, 0.4),
            queue=chance.choice(list(QUEUES)) if kind == "queued" else None,
            after=chance.choice(counters[-10:]) if kind == "dependent" else None,
        )
        if kind == "count":
            counters.append(job.key)
        yield job
