"""Runs one attempt of a task, from the claim and the spawn to the exit record and the last leftover."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple, assert_never

from sup.protocol.checks import NOT_RUN_FILE
from sup.protocol.errors import Code, Fault, SupError
from sup.protocol.home import Home
from sup.protocol.jobspec import check_may_have_sandbox
from sup.protocol.log.format import Stream
from sup.protocol.messages import orders
from sup.protocol.messages.reports import Answer, Ending, Mark, Report
from sup.protocol.sandbox import sandboxed_worktree
from sup.protocol.task import Reason, Role, timestamp
from sup.protocol.units import signal_name
from sup.protocol.why import Cause, Why, with_remark
from sup.worker.agent.channel import AgentChannel
from sup.worker.caller_input import intake_for
from sup.worker.channel import Channel, Outcome
from sup.worker.child import Child, Usage
from sup.worker.claim import Claim
from sup.worker.faults import despite_faults, explain_start_failure, kill_now
from sup.worker.fitness import Fitness, first_for_oom_killer
from sup.worker.host_setup import spawn_after_setup
from sup.worker.limits import Limits
from sup.worker.link import UnreadableOrder, Whereabouts
from sup.worker.logwriter import LogWriter
from sup.worker.readiness import PASSED_TOO_SOON, Probe
from sup.worker.reporter import Reporter, Sender
from sup.worker.sandbox.child import SandboxLink
from sup.worker.sandbox.choice import confined, worktree_to_confine
from sup.worker.shell import CheckChannel, ShellChannel
from sup.worker.sigterm import TERMINATED, SigtermWatch, time_of_doubt
from sup.worker.spawn import CommandNotFoundError
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Callback, Loop, Timer, explain_fault
from sup.worker.system.processes import Process, system
from sup.worker.system.stopper import Forward, Stopper
from sup.worker.system.tree import Tree, describe_survivors

_GOODBYE_PATIENCE = 1.0
# A task that ends within this time costs the supervisor one report and one write of its row, and not two.
_FIRST_REPORT_DELAY = 0.01
# An agent gets this long to cancel its turn and to say what that has used, but at most half of the grace period.
_WIND_DOWN = 1.0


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


class WorkerProcess(NamedTuple):
    """Describes the process in which attempts run."""

    home: str
    identity: Identity
    is_subreaper: bool
    fitness: Fitness
    sigterm: SigtermWatch | None = None  # In a Slurm job there is none, since the signal is Slurm's there.
    forward: Forward | None = None


class Attempt:
    """Owns one run of a task: its files, its process tree, its limits and its reports.

    It changes nothing in the worker's process for longer than the spawn takes. By the time that it calls
    `on_done` it has released every descriptor and timer, so the process could run another attempt.
    """

    # The log and the channel exist once the attempt is prepared, and the child once it is spawned.
    _log: LogWriter
    _channel: Channel
    _child: Child

    def __init__(
        self, loop: Loop, link: Sender, worker: WorkerProcess, claim: Claim, on_done: Callback
    ) -> None:
        self._loop = loop
        self._worker = worker
        self._sandboxed = worktree_to_confine(claim.order.spec)
        self._order = order = confined(claim.order, self._sandboxed)
        self._spec = order.spec
        self._sandbox: SandboxLink | None = None
        self._early_orders: list[orders.Order] = []  # These came before the command was spawned.
        self._on_done = on_done
        self._phase = AttemptPhase.PREPARING
        self._claim = claim
        self._resources = contextlib.ExitStack()
        self._resources.callback(self._claim.release)
        self._whereabouts: Whereabouts | None = None
        self._has_failed = False
        self._tree = Tree(worker.home, order.token, worker.identity)
        self._usage = Usage()
        self._state = Report(
            token=order.token,
            count=0,
            worker=worker.identity,
            dropped_bytes=order.dropped_bytes,
            is_sandboxed=bool(self._sandboxed),
        )
        self._reporter = Reporter(loop, link, order.token, self._describe)
        self._probe = Probe(loop, worker.home, order, worker.is_subreaper, self._note_ready)
        self._resources.callback(self._probe.close)
        self._limits = Limits(loop, self._spec, self._tree, self.stop, self._is_helper)
        self._began = time.monotonic()
        self._exited_at: str | None = None  # This is set if the end was put off, in case a SIGTERM follows.
        self._doubt = Timer(loop, self.check_child)
        self._resources.callback(self._doubt.cancel)
        self._intake = intake_for(loop, worker.home, order, self.stop, self.check_child)
        self._resources.callback(self._intake.close)
        self._stopper: Stopper | None = None
        self._forced_outcome: Outcome | None = None
        self._recount = Timer(loop, self._count_leftovers)
        self._goodbye = Timer(loop, self._finish)

    def start(self) -> None:
        """Claims the attempt and spawns its command. A fault of any kind ends it as `start_failed`."""
        with self._failing_on_fault():
            if self._take_claim():
                if self._sandboxed or self._is_set_up_outside_sandbox:
                    check_may_have_sandbox(self._spec)
                self._prepare()
                self._intake.fetch(then=self._begin)
                if self._phase is AttemptPhase.PREPARING:
                    self._reporter.report_within(_FIRST_REPORT_DELAY)

    @property
    def _is_set_up_outside_sandbox(self) -> bool:
        """Says whether this is a check whose host's setup would run among the files of a sandbox."""
        spec = self._spec
        return bool(spec.role and spec.host_setup and sandboxed_worktree(spec.working_directory))

    @property
    def _has_only_ready_cmd(self) -> bool:
        return bool(self._spec.ready_cmd and not self._spec.ready)

    def _begin(self) -> None:
        if self._has_only_ready_cmd:
            self._probe.try_early(then=self._launch)
        else:
            self._launch()

    def _launch(self, has_passed_too_soon: bool = False) -> None:
        with self._failing_on_fault():
            if has_passed_too_soon:
                # A crash may leave a stale file, which must not keep `--restart` from bringing the service back.
                if not (self._spec.restart and self._order.attempt > 1):
                    self._fail_to_start(PASSED_TOO_SOON)
                    return
                self._log.write(Stream.STDERR, memoryview(f"sup: {PASSED_TOO_SOON}\n".encode()))
            if self._sandboxed:
                self._open_sandbox(self._sandboxed).when_ready(self._run)
            else:
                self._run()

    def _run(self) -> None:
        with self._failing_on_fault():
            self._start_command()
            self._limits.start()
            if self._has_only_ready_cmd:
                self._probe.start(self._child)
        self._receive_early_orders()

    def _receive_early_orders(self) -> None:
        early, self._early_orders = self._early_orders, []
        for order in early:
            self.receive(order)

    def refuse(self, cause: str) -> None:
        """Claims the attempt only to end it as `start_failed`."""
        with self._failing_on_fault():
            if self._take_claim():
                self._fail_to_start(cause)

    @contextlib.contextmanager
    def _failing_on_fault(self) -> Iterator[None]:
        try:
            yield
        except CommandNotFoundError as error:
            self._fail_to_start(self._channel.explain_missing_command(error.message))
        except Exception as error:
            self._fail_to_start(explain_start_failure(error, self._order.directory))

    def _is_helper(self, process: Process) -> bool:
        return self._probe.owns(process) or self._channel.is_helper(process)

    def _take_claim(self) -> bool:
        """Claims the attempt. If another worker has it, this one is done."""
        if not self._claim.take(self._worker.identity):
            self._release()
            self._finish()  # The supervisor sees this worker go, and looks at the files.
            return False
        self._whereabouts = Whereabouts(self._worker.home, self._claim.directory)
        self._resources.callback(self._whereabouts.close)
        return True

    def find_home(self) -> Home | None:
        """Says where the task's home is now, if it still has one."""
        if home := self._whereabouts.home() if self._whereabouts else None:
            self._tree.homes.add(home.path)  # One of the task's processes may have started its supervisor.
        return home

    def _prepare(self) -> None:
        self._log = LogWriter(
            self._claim.directory,
            self._spec.output_cap,
            self._order.dropped_bytes,
            self._log_changed,
            self._order.log_end,
        )
        self._resources.callback(self._log.close)
        self._log_changed()
        if self._order.attempt > 1:
            self._claim.add_to_mark(Mark(log_start=self._log.position))
        if self._spec.agent:
            self._channel = AgentChannel(self._loop, self._log, self._order, self._spec.agent, self)
        else:
            kind = CheckChannel if self._spec.role == Role.CHECK else ShellChannel
            self._channel = kind(self._loop, self._log, self._spec, self._note_ready_text, self._intake)
        self._resources.callback(self._channel.close)

    def _open_sandbox(self, worktree: str) -> SandboxLink:
        with self._channel.stdio() as stdio, first_for_oom_killer():
            self._sandbox = SandboxLink(self._loop, self._order, worktree, stdio, self._channel.launcher())
        self._resources.callback(self._sandbox.close)
        return self._sandbox

    def exchange_commits(self) -> None:
        if self._sandbox:
            self._sandbox.exchange_commits()

    def respawn(self) -> None:
        """Starts the command again, after `kill_to_respawn`."""
        if self._sandboxed:
            self._open_sandbox(self._sandboxed)
        self._start_command()

    def _start_command(self) -> None:
        started_at, is_subreaper = self._state.started_at or timestamp(), self._worker.is_subreaper
        if self._sandbox:
            self._child = self._sandbox.start(self._tree, self._usage, is_subreaper, self.check_child)
            self._phase = AttemptPhase.RUNNING
        else:
            with self._channel.stdio() as stdio, first_for_oom_killer():
                launcher, not_run = (
                    self._channel.launcher(),
                    os.path.join(self._order.directory, NOT_RUN_FILE),
                )
                pid = spawn_after_setup(self._spec, self._order.environment, stdio, launcher, not_run)
                self._child = Child(pid, self._tree, self._usage, is_subreaper)
                self._phase = AttemptPhase.RUNNING
        pid = self._child.pid
        self._state.main = self._tree.main = Identity.of(pid)
        self._state.started_at = started_at
        self._channel.spawned(self._child)
        if self._order.may_report_late:
            self._reporter.report_within(_FIRST_REPORT_DELAY)
        else:
            self._reporter.report()
        mark = Mark(main=self._tree.main, started_at=started_at, session_serial=system.session_serial(pid))
        self._claim.add_to_mark(mark)

    def _fail_to_start(self, detail: str) -> None:
        outcome = self._forced_outcome = Outcome(Reason.START_FAILED, detail, keeps_status=False)
        if self._phase is AttemptPhase.PREPARING:
            self._record_end(Ending(outcome.reason, detail, timestamp()))
            self._leave()
        else:
            self.stop(outcome, grace=0)  # The fault came just after the spawn, so there is a tree to end.

    def fail(self, fault: Exception) -> None:
        """Ends the attempt as `lost`, because of an exception that nobody foresaw."""
        outcome = Outcome(Reason.LOST, explain_fault(fault), keeps_status=False)
        self._forced_outcome = self._forced_outcome or outcome
        is_first, self._has_failed = not self._has_failed, True
        if is_first and self._phase in (AttemptPhase.RUNNING, AttemptPhase.LEFTOVERS):
            with despite_faults():
                self._stop_tree(self._spec.grace_period)
                return
        self._abort(self._forced_outcome)

    def _abort(self, outcome: Outcome) -> None:
        """Kills the tree and leaves at once, when the orderly way has failed. No step relies on another."""
        if self._phase not in (AttemptPhase.PREPARING, AttemptPhase.OVER):
            self._state.leftovers = 1  # Should the kill fail, this makes the supervisor look for them.
            with despite_faults():
                self._state.leftovers = len(kill_now(self._tree))
            for step in (self._child.reap, self._channel.drain, self._channel.ended):
                with despite_faults():
                    step()
            self._channel = Channel(self._loop, self._log)  # This one does nothing, so it cannot fail again.
        if not self._state.ending:
            with despite_faults():
                self._record_end(Ending(outcome.reason, outcome.detail, timestamp()))
        with despite_faults():
            self._release()
        self._finish()  # The supervisor sees this worker go, and reads the exit record.

    def _describe(self, count: int) -> Report:
        report = copy(self._state)
        report.count, report.agent = count, self._channel.agent_report() if self._state.main else None
        return report

    def report_now(self) -> None:
        self._reporter.report()

    def report_soon(self) -> None:
        """Reports once the present turn of the loop has made all its changes."""
        self._reporter.report_within(0)

    def _note_ready_text(self) -> None:
        if not self._spec.ready_cmd:
            if not self._phase.has_ended:  # A leftover may print it.
                self._note_ready()
        elif self._phase is AttemptPhase.RUNNING and self._child.returncode is None:
            self._probe.start(self._child)

    def _note_ready(self) -> None:
        self._state.is_ready = True
        self.report_soon()

    def _log_changed(self) -> None:
        self._reporter.log_reached(self._log.written_to)
        self._state.log_end = self._log.position
        if self._log.dropped != self._state.dropped_bytes:
            self._reporter.report_within(0.25 if self._state.dropped_bytes else 0)
            self._state.dropped_bytes = self._log.dropped

    def receive(
        self, message: orders.Order | orders.Watch | orders.Acknowledge | orders.Goodbye | UnreadableOrder
    ) -> None:
        """Acts on a message from the supervisor, and answers it if it is an order."""
        match message:
            case orders.Watch():
                self._reporter.watch(message.position)
            case orders.Acknowledge():
                if not self._phase.has_ended:
                    self._channel.acknowledge(message.number)
            case orders.Goodbye():
                if self._phase is AttemptPhase.OVER:
                    self._finish()
            case UnreadableOrder():
                self._reporter.answer(
                    message.id, lambda: Answer(error=Fault(Code.UNSUPPORTED, message.cause))
                )
            case _ if self._is_about_to_spawn and not isinstance(message, orders.Stop | orders.Ping):
                self._early_orders.append(message)
            case _:
                self._reporter.answer(message.id, lambda: self._carry_out(message))

    @property
    def _is_about_to_spawn(self) -> bool:
        is_busy = self._sandbox is not None or self._probe.is_trying_early
        return is_busy and self._phase is AttemptPhase.PREPARING

    def _carry_out(self, order: orders.Order) -> Answer:
        if self._doubt.deadline is not None and not isinstance(order, orders.Ping):
            self.check_child(may_doubt=False)
        match order:
            case orders.Stop():
                self.stop(Outcome(Reason.REQUESTED, Why(Cause.KILLED, (order.by,))), order.grace)
            case orders.Ping():
                pass
            case _ if self._phase.has_ended:
                raise SupError(Code.WRONG_STATE, "it has ended")
            case _ if self._phase is AttemptPhase.PREPARING:
                raise SupError(Code.WRONG_STATE, "it waits for its input from a suspended `sup run -f`")
            case orders.InputLost():
                self._intake.abandon()
            case orders.Pause():
                self.set_paused(True)
            case orders.Resume():
                if not self.is_paused:
                    self._channel.release_held_input()
                self.set_paused(False)
            case orders.Signal():
                if self._tree.main and not self._tree.main.send(order.signal):
                    raise SupError(Code.FORBIDDEN, "its main process now belongs to another user")
            case _:
                return self._channel.carry_out(order)
        return Answer()

    @property
    def is_paused(self) -> bool:
        return self._state.paused

    def set_paused(self, paused: bool) -> None:
        if paused and self._phase.is_killing:
            raise SupError(Code.WRONG_STATE, "it is being stopped")
        self._probe.set_paused(paused)
        if paused:
            self._tree.freeze()
        else:
            self._tree.thaw()
        self._limits.set_paused(paused)
        self._state.paused = paused
        self._channel.set_paused(paused)
        self._reporter.report()

    def set_idle(self, idle: bool) -> None:
        self._limits.set_idle(idle)

    def stop(self, outcome: Outcome, grace: float | None = None) -> None:
        """Ends the whole tree. The first outcome that is given stands, whatever the task then exits with."""
        if not self._phase.is_killing:
            # A task that ended before the order arrived keeps its own outcome.
            self.check_child(may_doubt=False)
        if self._worker.sigterm and self._worker.sigterm.has_come:
            outcome = TERMINATED  # An agent's pipe may close before the loop has told of the signal.
        if self._phase is AttemptPhase.PREPARING:
            self._forced_outcome = outcome
            self._record_end(Ending(outcome.reason, outcome.detail, timestamp()))
            self._leave()
        elif self._phase is not AttemptPhase.OVER:
            self._forced_outcome = self._forced_outcome or outcome
            self._stop_tree(self._spec.grace_period if grace is None else grace)

    def _stop_tree(self, grace: float) -> None:
        self._limits.cancel()
        self._doubt.cancel()
        self._probe.close()
        self._channel.stopping()
        self._phase = AttemptPhase.STOPPING_LEFTOVERS if self._phase.has_ended else AttemptPhase.STOPPING
        if self._stopper:
            self._stopper.shorten(grace)
            return
        self._recount.cancel()
        alone = self._tree.main if self._spec.stop_main and self._child.returncode is None else None
        can_answer = grace > 0 and not self.is_paused and self._child.returncode is None
        delay = min(_WIND_DOWN, grace / 2) if can_answer and self._channel.wind_down(self._signal_now) else 0
        self._stopper = Stopper(
            self._loop,
            self._child,
            self._spec.stop_signal,
            grace,
            self._stopped,
            alone,
            delay,
            self._worker.forward,
        )
        if self.is_paused:
            self.set_paused(False)

    def _signal_now(self) -> None:
        if self._stopper:
            self._stopper.signal_now()

    def kill_to_respawn(self, emptied: Callback, otherwise: Outcome) -> None:
        """Kills the whole tree without ending the attempt, and then calls `emptied`, which may `respawn`.

        If a process survives, the attempt ends after all, with the outcome `otherwise`.
        """

        def done(survivors: list[Process]) -> None:
            self._child.reap()
            self._channel.drain()  # This comes first, since what it reads can stop the attempt.
            if self._phase is AttemptPhase.RESPAWNING and not survivors:
                self._phase, self._stopper = AttemptPhase.RUNNING, None
                self._channel.close()
                emptied()
            else:
                self._forced_outcome = self._forced_outcome or otherwise
                self._stopped(survivors)

        if self._phase is AttemptPhase.RUNNING:
            self._phase = AttemptPhase.RESPAWNING
            self._stopper = Stopper(self._loop, self._child, signal.SIGTERM, 0, done)

    def _stopped(self, survivors: list[Process]) -> None:
        assert self._stopper and self._forced_outcome
        self._child.reap()
        self._state.leftovers = len(survivors)
        self._state.survivors = describe_survivors(survivors)
        if not self._phase.has_ended:
            detail = self._forced_outcome.detail
            if self._stopper.forced_after is not None:
                detail = with_remark(detail, f" with SIGKILL after {self._stopper.forced_after:g} s")
            self._end(self._forced_outcome._replace(detail=detail))
        self._drain_and_leave()

    def check_child(self, may_doubt: bool = True) -> None:
        """Reaps the children that have exited, and moves on if that ends the attempt or its leftovers."""
        match self._phase:
            case AttemptPhase.PREPARING:
                self._probe.reap_early_try()
            case AttemptPhase.OVER:
                pass
            case AttemptPhase.RUNNING:
                self._child.reap()
                if self._child.returncode is not None:
                    self._main_exited(self._child.returncode, may_doubt)
            case AttemptPhase.LEFTOVERS:
                if self._child.is_proved_empty():
                    self._count_leftovers()
                else:
                    self._recount.set_within(0.1)
            case AttemptPhase.RESPAWNING | AttemptPhase.STOPPING | AttemptPhase.STOPPING_LEFTOVERS:
                assert self._stopper
                self._child.reap()
                self._stopper.child_ended(self._child.process_group_is_empty())
            case _:
                assert_never(self._phase)

    def _main_exited(self, returncode: int, may_doubt: bool) -> None:
        self._probe.close()
        if self._worker.sigterm and self._worker.sigterm.has_come:
            self._forced_outcome = TERMINATED
            self._stop_tree(self._spec.grace_period)
            return
        if may_doubt and self._puts_end_off(returncode):
            return
        self._doubt.cancel()
        self._channel.drain()
        if not returncode and self._intake.is_in_doubt():
            return
        # What was still in the pipes may have made the channel stop the attempt.
        if self._phase is AttemptPhase.RUNNING and (outcome := self._channel.outcome_of_exit(returncode)):
            self._update_leftovers()
            self._end(outcome)
            self._state.is_reusable = self._leaves_no_trace()
            self._await_leftovers()

    def _puts_end_off(self, returncode: int) -> bool:
        """Says whether the worker is waiting for a SIGTERM. An agent's exit alone never counts as a success."""
        is_first_look = self._worker.sigterm and not (self._exited_at or self._spec.agent)
        if is_first_look and (delay := time_of_doubt(returncode, time.monotonic() - self._began)):
            self._exited_at = timestamp()
            self._limits.cancel()
            self._doubt.set(delay)
        return self._doubt.deadline is not None

    def _leaves_no_trace(self) -> bool:
        """Says whether the worker may be reused, because nothing ties it to this task any more."""
        # A record that counts leftovers would send a recovery to this worker, and an agent leaves a large heap.
        if self._state.leftovers or self._spec.agent or self._forced_outcome or not self._claim.has_record:
            return False
        if self._sandbox:
            return False  # Bubblewrap may not have been reaped yet.
        return self._child.is_proved_empty() and self._worker.fitness.is_as_new()

    @property
    def is_reusable(self) -> bool:
        """Says whether the final report has offered the worker for another attempt."""
        return self._state.final and self._state.is_reusable

    def _count_leftovers(self) -> None:
        self._update_leftovers()
        self._await_leftovers()

    def _update_leftovers(self) -> None:
        count = 0
        if not self._child.is_proved_empty():
            # An empty walk is repeated, because one can miss a process that forks and exits.
            count = len(self._child.members() or self._child.members())
        if count != self._state.leftovers:
            self._state.leftovers = count
            self.report_soon()

    def _await_leftovers(self) -> None:
        if not self._state.leftovers:
            self._drain_and_leave()
        elif not self._worker.is_subreaper:
            self._recount.set(0.5)  # The leftovers are not our children, so no signal tells of their end.

    def _end(self, outcome: Outcome) -> None:
        """Reads what is in the pipes, then writes the exit record, and only then tells the supervisor."""
        ended_at = self._exited_at or timestamp()
        self._channel.drain()
        self._channel.ended()
        self.exchange_commits()
        status = self._child.returncode if outcome.keeps_status else None
        self._record_end(
            Ending(
                outcome.reason,
                outcome.detail,
                ended_at,
                exit_code=status if status is not None and status >= 0 else None,
                signal=signal_name(-status) if status is not None and status < 0 else None,
                cpu_seconds=round(self._usage.cpu_seconds, 3),
                peak_memory=self._usage.peak_memory,
            )
        )

    def _record_end(self, ending: Ending) -> None:
        self._phase = AttemptPhase.STOPPING_LEFTOVERS if self._phase.is_killing else AttemptPhase.LEFTOVERS
        self._state.ending = (
            replace(ending, needs_input=needs) if (needs := self._intake.is_needed) is not None else ending
        )
        self._state.session_held_at = self._tree.session_held_at
        self._claim.write_record(self._reporter.exit_record())
        self.report_soon()

    def _drain_and_leave(self) -> None:
        self._channel.drain()
        self._leave()

    def _leave(self) -> None:
        """Sends the final report. The record is on disk, so the goodbye is awaited only to flush the socket."""
        self._release()  # The lock must be free before the report, on which the next attempt may start.
        self._state.final = True
        self._reporter.report()
        self._goodbye.set(_GOODBYE_PATIENCE)

    def _release(self) -> None:
        self._phase = AttemptPhase.OVER
        self._whereabouts = None
        self._limits.cancel()
        self._recount.cancel()
        if self._stopper:
            self._stopper.cancel()
        self._resources.close()

    def close(self) -> None:
        """Stops waiting for the goodbye."""
        self._goodbye.cancel()
        self._reporter.close()

    def _finish(self) -> None:
        self.close()
        self._on_done()
