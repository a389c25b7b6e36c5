"""Remembers the calls of `sbatch` for one attempt, and decides whether another is due. Nothing here does I/O."""

import math
from dataclasses import dataclass

from sup.supervisor.daemon.slurm.commands import Config, SlurmReply

_MOST = 5


@dataclass
class Submissions:
    """An attempt may be submitted several times, since the start mark makes a double harmless."""

    count: int = 0
    may_be_in_slurm: bool = False
    refusal: str | None = None
    # Slurm knew of the job at this time on the wall clock. A job that is taken over starts with its file's time.
    known_at: float | None = None

    def note_failure(self, outcome: SlurmReply) -> None:
        """Takes a call that gave no job id. It is a refusal if Slurm gave a lasting reason, or keeps giving none."""
        if outcome.is_refusal:
            self.refusal = outcome.words
        elif not outcome.words and self.count >= _MOST:
            self.refusal = f"sbatch exited with code {outcome.exit_code}, and gave no job id"

    def is_another_due(self, had_id: bool, now: float, config: Config) -> bool:
        """Says whether a pending job that Slurm does not list is to be submitted again."""
        was_prepared = self.count > 0 or self.known_at is not None
        if self.refusal or not was_prepared:
            return False
        if not had_id:
            return True
        # A job that has ended is listed for some time. If it is missing sooner, a crash of the controller has lost it.
        unseen_for = math.inf if self.known_at is None else now - self.known_at
        return unseen_for < config.min_job_age and self.count < _MOST
