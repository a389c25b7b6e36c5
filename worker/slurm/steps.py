"""Finds and signals the steps of a job. `srun` starts them, and their ranks are no part of the task's tree."""

import os
import signal

from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.processes import Process
from sup.worker.system.tree import Tree, identity_of

_FIRST_LOOK = 0.5
_SLOWEST_STEP_LOOK = 10.0


class StepWatch:
    """Looks for `srun` in the task's tree, until it has found one. A job on several nodes is taken to have steps."""

    def __init__(self, loop: Loop, tree: Tree) -> None:
        self._tree = tree
        self._interval = _FIRST_LOOK
        self._timer = Timer(loop, self._look)
        self.has_steps = os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
        self._timer.set(self._interval)

    def _look(self) -> None:
        self.has_steps = self.has_steps or any(process.name == "srun" for process in self._tree.members())
        if not self.has_steps:
            self._interval = min(2 * self._interval, _SLOWEST_STEP_LOOK)
            self._timer.set(self._interval)


def signal_steps(number: int, processes: list[Process]) -> list[Identity]:
    """Has Slurm signal the ranks, and gives the processes that must not have the signal themselves.

    On a SIGTERM, `srun` would kill its ranks at once.
    """
    spared = [identity_of(process) for process in processes if process.name == "srun"]
    if not spared or number == signal.SIGKILL:
        return []
    # Without --batch or --full, this reaches every step but the batch script's.
    argv = ["scancel", f"--signal={int(number)}", os.environ["SLURM_JOB_ID"]]
    try:
        pid = os.posix_spawnp(argv[0], argv, os.environ, setsid=True)
    except OSError:
        return []
    return [*spared, Identity.of(pid)]
