"""The work: what each task does, and what its client does with it. A seed fixes the whole sequence."""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

HOST = "box"
QUEUES = {"narrow": 1, "wide": 3}
OUTPUT_CAP = 32 * 1024
TIME_LIMIT = 0.3
RESTARTS = 1
SUBAGENTS = 2
BATCH_SIZE = 6
BATCH_SLOTS = 2
GPUS = 3
# These kinds end by themselves, so that none keeps a GPU from the others for good.
_WITH_GPUS = ("count", "flaky", "crash", "overtime")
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
    "replaced": (4, ("replace",)),
    "fail-fast": (2, ("fail-fast",)),
    "stubborn": (3, ("kill",)),
    "graceful": (2, ("kill",)),
    "batch": (5, ("wait", "kill", "late", "leave")),
    "restarted": (5, ("restart",)),
    "checked": (2, _WATCHED),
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
    has_check: bool = False
    host: str | None = None
    gpus: float | None = None

    @property
    def needs_its_client(self) -> bool:
        """To end at all."""
        return self.kind in ("echo", "paused", "sleeper", "stubborn", "graceful")

    @property
    def may_restart(self) -> bool:
        return self.kind in ("flaky", "restarted")

    @property
    def members(self) -> list["Job"]:
        """The jobs that its client starts. The first has its key."""
        if self.client == "replace":
            return [self, self._replace(key=f"{self.key}-next", kind="member", client="wait")]
        others = range(1, BATCH_SIZE) if self.kind == "batch" else ()
        return [self, *(self._replace(key=f"{self.key}-{number}", kind="member") for number in others)]

    @property
    def family(self) -> list["Job"]:
        """Itself, and its sub-agents or its check."""
        if self.has_check:
            return [self, self._replace(key=f"{self.key}.check", kind="check", has_check=False)]
        count = SUBAGENTS * (self.kind == "agent")
        return [self, *(self._replace(key=f"{self.key}.{number}") for number in range(count))]


def jobs(seed: int, far_percent: int) -> Iterator[Job]:
    chance = random.Random(f"jobs {seed}")
    places = random.Random(f"places {seed}")
    wishes = random.Random(f"gpus {seed}")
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
        if kind == "replaced":
            job = job._replace(kind="sleeper")
        elif kind == "checked":
            job = job._replace(kind="agent", has_check=True)
        elif kind in ("batch", "fail-fast"):
            # Its tasks are short, so that they end and start on the same workers as the faults come.
            job = job._replace(kind="batch", queue=job.key, pause=job.pause / 10)
        elif kind == "count":
            counters.append(job.key)
        if job.kind != "agent" and places.uniform(0, 100) < far_percent:
            job = job._replace(host=HOST)
        elif kind in _WITH_GPUS and job.client != "cli":
            job = job._replace(gpus=wishes.choice((None, None, None, 0.5, 0.5, 1, 2)))
        yield job
