"""Names the phases of an attempt, as its worker sees them."""

from enum import Enum, auto


class AttemptPhase(Enum):
    """Says how far an attempt has got."""

    PREPARING = auto()  # Nothing has been spawned yet.
    RUNNING = auto()  # The attempt has not ended, though it may be paused.
    RESPAWNING = auto()  # The tree is being killed, so that the command can be spawned again.
    STOPPING = auto()  # The tree is being ended, and the attempt will end with it.
    LEFTOVERS = auto()  # The exit record is written, but other processes may live on.
    STOPPING_LEFTOVERS = auto()  # Those processes are being ended.
    OVER = auto()  # The files are closed, and the final report has been sent.

    @property
    def is_killing(self) -> bool:
        """Says whether a `Stopper` is at work on the tree."""
        return self in (AttemptPhase.RESPAWNING, AttemptPhase.STOPPING, AttemptPhase.STOPPING_LEFTOVERS)

    @property
    def has_ended(self) -> bool:
        """Says whether the attempt has its outcome."""
        return self in (AttemptPhase.LEFTOVERS, AttemptPhase.STOPPING_LEFTOVERS, AttemptPhase.OVER)
