"""Starts the worker of a Slurm job. Its stderr is the job's own output file.

The arguments are the task's directory, the attempt, Slurm's KillWait, and the names of the variables that sup passed.
"""

import contextlib
import os
import re
import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import replace

from sup.protocol.files import Directory
from sup.protocol.messages.orders import Start
from sup.protocol.taskfiles import Mailbox
from sup.worker.slurm.worker import SlurmWorker
from sup.worker.system import linux
from sup.worker.system.loop import Loop

# These name the job and its devices, so not even `--env` may change them.
_SLURMS_OWN = re.compile(r"SLURM.*|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK")
# The shell and the Python that started the worker have set these.
_INCIDENTAL = ("_", "LC_CTYPE", "OLDPWD", "PWD", "SHLVL")
# NFS may hide a new file for a minute.
_PATIENCE = 70.0


def job_environment(
    stored: Mapping[str, str], given: Mapping[str, str], node: Mapping[str, str], passed: Collection[str]
) -> dict[str, str]:
    """Gives the task's variables. `given` are those of `--env`, and `passed` names those that sup gave the worker."""
    added = {name: value for name, value in node.items() if name not in passed and name not in _INCIDENTAL}
    if added.get("TMPDIR") == "/tmp" and "TMPDIR" in stored:
        del added["TMPDIR"]  # Slurm has only filled this in because it was not told of the user's own.
    if "SLURM_JOB_ID" in stored:
        # The task was queued from inside another job, whose size `srun` would take for this one's.
        stored = {
            name: value for name, value in stored.items() if name in passed or not _SLURMS_OWN.fullmatch(name)
        }
    kept = {name: value for name, value in added.items() if name not in given or _SLURMS_OWN.fullmatch(name)}
    return {**stored, **kept}


def _await_order(directory: str, attempt: int) -> Start:
    mailbox, deadline = Mailbox(Directory(directory), attempt), time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if f"started.{attempt}" in mailbox.names():
                sys.exit("sup: this task was killed, or another job has run it")
            if order := mailbox.read_start():
                return order
        time.sleep(0.5)
    sys.exit(f"sup: this node cannot read {os.path.join(directory, mailbox.start)}")


def main() -> None:
    directory, attempt, kill_wait, *passed = sys.argv[1:]
    order = _await_order(directory, int(attempt))
    order = replace(order, environment=job_environment(order.environment, order.spec.env, os.environ, passed))
    linux.name_process("sup-worker")
    loop = Loop(watches_terminals=True)
    SlurmWorker(loop, order, float(kill_wait)).start()
    loop.run()


main()
