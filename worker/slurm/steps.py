"""Notices whether a job has steps. Slurm may end those without a word to the worker, as it does to preempt a job."""

import os

from sup.worker.system.loop import Loop, Timer
from sup.worker.system.tree import Tree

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
