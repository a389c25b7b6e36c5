"""Takes on the tasks that are to run as Slurm jobs, and polls their files."""

import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from sup.protocol.errors import Code, SupError
from sup.protocol.home import Home
from sup.protocol.kept_script import script_to_run
from sup.protocol.messages.orders import Start
from sup.protocol.messages.reports import Ending
from sup.protocol.slurm_request import request_of
from sup.protocol.task import Reason
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.program import Finished, Invocation, Run
from sup.supervisor.daemon.runners import Runner, start_notice
from sup.supervisor.daemon.runners.local.directories import take_directory
from sup.supervisor.daemon.runners.slurm import commands
from sup.supervisor.daemon.runners.slurm.commands import SlurmCall, SlurmReply
from sup.supervisor.daemon.runners.slurm.controller import Controller, Pace
from sup.supervisor.daemon.runners.slurm.files import JobFiles
from sup.supervisor.daemon.runners.slurm.job import Job
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.loop import Loop, Timer

# Slurm's commands give up much sooner by themselves, except for `sbatch` while the queue is full.
_CALL_PATIENCE = 120.0
_QUICKEST_LOOK = 0.1
_SLOWEST_LOOK = 1.0
# The file server is shared too. With more jobs than this, each is looked at less often.
_LOOKS_PER_SECOND = 100

_Cluster = tuple[str | None, ...]


@dataclass
class _Followed:
    job: Job
    files: JobFiles
    timer: Timer
    interval: float = _QUICKEST_LOOK


class SlurmRunner(Runner):
    """Does for a Slurm job what `LocalRunner` does for a forked worker. Nothing tells it of a change, so it polls."""

    def __init__(self, loop: Loop, home: Home, table: Table) -> None:
        self._loop = loop
        self._home = home
        self._table = table
        self._launched: dict[Row, None] = {}
        self._owed_orders: dict[Row, None] = {}
        self._followed: dict[Row, _Followed] = {}
        self._controllers: dict[_Cluster, Controller] = {}
        self._pace = Pace()
        # Queries have the variables of the latest task, so that those of a bad one do not last.
        self._variables: dict[_Cluster, dict[str, str]] = {}

    def recover(self, is_new_place: bool) -> None:
        for row in list(self._table.active.values()):
            if row.has_processes and row.spec.is_for_slurm:
                self._follow(row, may_submit=not is_new_place)

    def launch(self, row: Row) -> None:
        self._launched[row] = None

    def flush(self) -> None:
        """Follows each commit. A worker must not hear of an order, or an acknowledgement, that a crash would undo."""
        owed, self._owed_orders = self._owed_orders, {}
        for followed in filter(None, map(self._followed.get, owed)):
            followed.job.post_orders()
        rows, self._launched = self._launched, {}
        for row in rows:
            self._follow(row, may_submit=True)

    def deliver(self, row: Row) -> None:
        self._owed_orders[row] = None
        self._look_soon(row, 0)

    def watch_log(self, row: Row, position: int) -> bool:
        """Any follower that is not behind already is woken with the next report."""
        return row not in self._followed or row.is_pending or (row.state.log_end or 0) <= position

    def obstacle(self, row: Row) -> SupError | None:
        return self._followed[row].job.obstacle() if row in self._followed else None

    def stop(self, row: Row, grace: float) -> None:
        if followed := self._followed.get(row):
            followed.job.post_orders()  # A kill must not wait for a commit, which a full disk would refuse.
        self._look_soon(row, 0)

    def _follow(self, row: Row, may_submit: bool) -> None:
        name = commands.job_name(row.number, row.origin.token, row.state.attempt)
        files = JobFiles(self._home.task_directory(row.number), row.state.attempt, name)
        variables = commands.variables_for_slurm(os.environ)
        try:
            variables = self._variables_of(row)
            take_directory(self._home, row)
            start = files.prepared()
            is_new = start is None and row.is_on_way_to_slurm and not files.is_marked()
            if is_new and may_submit:
                start = self._prepare(row, files, variables)
        except (OSError, SupError) as error:
            cause = error.message if isinstance(error, SupError) else f"cannot prepare the task: {error}"
            if row.is_on_way_to_slurm and (files.bar() or not files.is_claimed):
                self._table.apply(row, facts.NeverStarted(Ending(Reason.START_FAILED, cause)))
                return
            start, is_new = None, False
        # A job that release 0.2 has prepared lacks the options for its limits.
        request = request_of(replace((start or row).spec, default_sbatch=[]), None, {})
        controller = self._controller_for(variables)
        job = Job(
            self._home, self._table, controller, row, files, request, variables, lambda: self._drop(row)
        )
        self._followed[row] = _Followed(job, files, Timer(self._loop, lambda: self._look(row)))
        if is_new and may_submit:
            job.submit()
        else:
            # A home that was restored may have lost the marks that keep a pending job from running twice.
            is_copy = start is not None and start.directory != files.path
            job.take_over(is_foreign=is_copy or (row.is_pending and not may_submit))
        self._look(row)

    def _variables_of(self, row: Row) -> dict[str, str]:
        """Gives the variables for Slurm's commands. A PATH of `--env` is meant for the task, and may lack them."""
        variables = commands.variables_for_slurm(self._table.environment_of(row))
        if not shutil.which("sbatch", path=variables.get("PATH", os.defpath)):
            variables["PATH"] = os.environ.get("PATH", os.defpath)
        return variables

    def _prepare(self, row: Row, files: JobFiles, variables: dict[str, str]) -> Start:
        for program in commands.PROGRAMS:
            if not shutil.which(program, path=variables.get("PATH", os.defpath)):
                cause = f"{program} is not on the PATH on {os.uname().nodename}"
                remedy = "run this on a login node, or add one with `sup host add NAME --slurm`"
                raise SupError(Code.UNSUPPORTED, f"{cause}; {remedy}")
        open(self._home.slurm_mark, "a").close()
        start = start_notice(self._home, self._table, row, may_report_late=False)
        spec, environment = start.spec, start.environment
        options = request_of(spec, script_to_run(spec, environment), environment).words_for(spec)
        # Slurm decides which of the limits of `sbatch` the job gets.
        files.prepare(start := replace(start, spec=replace(spec, sbatch=options, limits={}, hard_limits={})))
        return start

    def _controller_for(self, variables: dict[str, str]) -> Controller:
        """Keeps clusters apart, since a job that is looked for in the wrong one would seem to be forgotten."""
        program = shutil.which("squeue", path=variables.get("PATH", os.defpath))
        key = (program, variables.get("SLURM_CONF"), variables.get("SLURM_CONF_SERVER"))
        self._variables[key] = variables
        if key not in self._controllers:
            self._controllers[key] = Controller(
                self._loop,
                partial(self._call, key),
                self._pace,
            )
        return self._controllers[key]

    def _call(self, cluster: _Cluster, command: SlurmCall, done: Callable[[SlurmReply], None]) -> None:
        """Calls `done` once, from the loop, whatever becomes of the command."""
        program, variables = command.argv[0], command.environment or self._variables[cluster]

        def finish(finished: Finished) -> None:
            output, errors = (data.decode(errors="replace") for data in (finished.output, finished.errors))
            if finished.exit_code is None:
                done(SlurmReply(-1, "", f"{program} did not answer within {_CALL_PATIENCE:g} seconds"))
            else:
                done(SlurmReply(finished.exit_code, output, errors))

        try:
            stdin = os.fsencode(command.stdin)
            invocation = Invocation(command.argv, variables, stdin, command.directory, command.limits_of)
            Run(self._loop, invocation, _CALL_PATIENCE, finish)
        except OSError as error:
            self._loop.later(0, partial(done, SlurmReply(-1, "", f"cannot run {program}: {error.strerror}")))

    def _look_soon(self, row: Row, delay: float) -> None:
        if followed := self._followed.get(row):
            followed.interval = _QUICKEST_LOOK
            followed.timer.set_within(delay)

    def _look(self, row: Row) -> None:
        followed, began = self._followed[row], time.monotonic()
        followed.interval = min(2 * followed.interval, _SLOWEST_LOOK)
        least = len(self._followed) / _LOOKS_PER_SECOND
        followed.timer.set(max(followed.interval, least))
        followed.job.look()
        self._owed_orders[row] = None
        if followed.files.changed_at >= began:
            self._look_soon(row, max(_QUICKEST_LOOK, least))

    def _drop(self, row: Row) -> None:
        self._followed.pop(row).timer.cancel()
