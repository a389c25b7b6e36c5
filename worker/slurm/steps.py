"""Finds and signals the steps of a job. `srun` starts them, and their ranks are no part of the task's tree."""

import contextlib
import os
import re
import signal
from collections.abc import Mapping

from sup.protocol.errors import SupError
from sup.protocol.job_script import script_of
from sup.protocol.jobspec import JobSpec
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.processes import Process, system
from sup.worker.system.tree import Tree, identity_of

_FIRST_LOOK = 0.5
_SLOWEST_STEP_LOOK = 10.0


class Steps:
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

    def warn(self, number: int) -> bool:
        """Gives the ranks a signal, as `--signal` without `B:` does, and says whether there may be any."""
        self._look()
        _signal_ranks(number)
        return self.has_steps

    def stop(self, number: int, asked: list[Process]) -> list[Identity]:
        """Has Slurm signal the ranks, and gives those of the processes that must not have the signal themselves."""
        launchers = _launchers(self._tree.members())
        spared = [identity_of(process) for process in asked if process.pid in launchers]
        if spared and number != signal.SIGKILL and (sender := _signal_ranks(number)):
            return [*spared, sender]
        return []


def names_srun(spec: JobSpec, environment: Mapping[str, str]) -> bool:
    """Says whether the command, or the script that it begins with, has the word."""
    texts = list(spec.command)
    with contextlib.suppress(SupError):
        if script := script_of(spec.command, spec.working_directory, environment.get("PATH")):
            texts.append(script.text)
    return any(re.search(r"\bsrun\b", text) for text in texts)


def _launchers(members: list[Process]) -> set[int]:
    """Finds each `srun`, which on a SIGTERM would kill its ranks at once, and the wrappers that would send it one.

    A wrapper has the command of `srun` at the end of its own. `timeout` signals its whole process group, and so
    also reaches an `srun` in a script.
    """
    by_pid, found = {process.pid: process for process in members}, set[int]()
    for srun in (process for process in members if process.name == "srun"):
        found.add(srun.pid)
        arguments, above = system.command(srun.pid)[1:], srun
        while parent := by_pid.get(above.parent):
            above = parent
            program, *rest = system.command(above.pid)[-len(arguments) - 1 :] or [""]
            if above.name == "timeout" or (os.path.basename(program), rest) == ("srun", arguments):
                found.add(above.pid)
    return found


def _signal_ranks(number: int) -> Identity | None:
    # Without --batch or --full, this reaches every step but the batch script's.
    argv = ["scancel", f"--signal={int(number)}", os.environ["SLURM_JOB_ID"]]
    try:
        return Identity.of(os.posix_spawnp(argv[0], argv, os.environ, setsid=True))
    except OSError:
        return None
