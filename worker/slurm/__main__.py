"""Starts the worker of a Slurm job. Its stderr is the job's own output file.

The arguments are the task's directory, the attempt, Slurm's KillWait, and the names of the variables that sup passed.
"""

import contextlib
import os
import sys
import time
from dataclasses import replace

from sup.protocol.errors import SupError
from sup.protocol.files import Directory
from sup.protocol.kept_script import with_script_copied
from sup.protocol.messages.orders import Start
from sup.protocol.messages.reports import REQUEUED_LINE
from sup.protocol.taskfiles import Mailbox
from sup.worker.slurm.worker import SlurmWorker, job_environment
from sup.worker.system import linux
from sup.worker.system.loop import Loop

# NFS may hide a new file for a minute.
_PATIENCE = 70.0


def _await_order(directory: str, attempt: int) -> Start:
    mailbox, deadline = Mailbox(Directory(directory), attempt), time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if f"started.{attempt}" in mailbox.names():
                if "SLURM_RESTART_COUNT" in os.environ:
                    sys.exit(REQUEUED_LINE.format(os.environ.get("SLURM_JOB_ID")))
                sys.exit("sup: this task was killed, or another job has run it")
            if order := mailbox.read_start():
                return order
        time.sleep(0.5)
    sys.exit(f"sup: this node cannot read {os.path.join(directory, mailbox.start)}")


def main() -> None:
    directory, attempt, kill_wait, *passed = sys.argv[1:]
    order = _await_order(directory, int(attempt))
    environment = job_environment(order.environment, order.spec.env, os.environ, passed)
    if order.attempt > 1:
        # Each attempt is a new job, and programs tell by this that they have a checkpoint to go on from.
        environment["SLURM_RESTART_COUNT"] = str(order.attempt - 1)
    order, refusal = replace(order, environment=environment), None
    try:
        order = replace(order, spec=with_script_copied(order.spec, environment, directory))
    except (OSError, SupError) as error:
        refusal = error.message if isinstance(error, SupError) else f"cannot copy the job script: {error}"
    linux.name_process("sup-worker")
    loop = Loop(watches_terminals=True)
    SlurmWorker(loop, order, float(kill_wait)).start(refusal)
    loop.run()


main()
