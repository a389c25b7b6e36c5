"""One run of a task, from the spawn to the exit record and the last leftover."""

import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from typing import Any

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Reason
from sup.protocol.reports import Mark, Report
from sup.protocol.spec import Spec
from sup.protocol.task import timestamp
from sup.protocol.taskfiles import TaskFiles
from sup.protocol.units import signal_name
from sup.protocol.wire import WIRE_VERSION
from sup.worker.agent.channel import AgentChannel
from sup.worker.channel import Channel, Outcome
from sup.worker.child import Child
from sup.worker.limits import Limits, first_for_oom_killer
from sup.worker.link import Link
from sup.worker.logwriter import LogWriter
from sup.worker.reporter import Reporter
from sup.worker.shell import ShellChannel
from sup.worker.system.diagnostics import explain_shortage, warn
from sup.worker.system.identity import BOOT, Identity
from sup.worker.system.loop import Loop, Timer
from sup.worker.system.processes import Process, system
from sup.worker.system.stopper import Stopper, describe_survivors
from sup.worker.system.tree import Tree

_MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


class Attempt:
    child: Child
    channel: Channel
    log: LogWriter

    def __init__(self, loop: Loop, link: Link, home: str, worker: Identity, order: Json) -> None:
        self.loop = loop
        self.order = order
        self.spec: Spec = order["spec"]
        self._tree = Tree(home, order["token"], worker)
        # Relative to the working directory, so that a new home at the same path is never written to.
        self._files = TaskFiles(".", order["attempt"])
        self._lock: int | None = None
        self._state: Json = {"worker": worker, "dropped_bytes": order["dropped_bytes"], "leftovers": 0}
        self.reporter = Reporter(loop, link, order["token"], self._snapshot, self._handle)
        self._limits = Limits(loop, self.spec, self._tree, self.stop)
        self._stopper: Stopper | None = None
        self._forced_outcome: Outcome | None = None
        self._recount = Timer(loop, self._count_leftovers)
        loop.on_signal(signal.SIGCHLD, self.check_child)
        loop.on_signal(signal.SIGTERM, self._terminated)

    def start(self) -> None:
        try:
            self._claim()
            self.log = LogWriter(".", self.spec["max_output"], self.order["dropped_bytes"], self._log_changed)
            self.reporter.log_reached(self.log.written_to)
            if self.log.written_to:
                self._write(self._files.add_to_mark, {"log_start": self.log.written_to})
            is_agent = "agent" in self.spec
            self.channel = AgentChannel(self) if is_agent else ShellChannel(self.loop, self.log, self.spec)
            self._state["started_at"] = timestamp()
            self.spawn()
        except OSError as error:
            self._fail_to_start(explain_shortage(error, "cannot prepare the task"))
        except SupError as error:
            install = self.spec["agent"]["definition"].get("install") if "agent" in self.spec else None
            is_missing = install and error.message.startswith("command not found")
            self._fail_to_start(error.message + (f"; install it with `{install}`" if is_missing else ""))
        else:
            self._limits.start()

    def _claim(self) -> None:
        try:
            os.mkdir(self.order["directory"])  # usually enough, and far cheaper in a fresh fork
        except OSError:
            os.makedirs(self.order["directory"], exist_ok=True)
        os.chdir(self.order["directory"])
        self._lock = self._files.lock()
        if self._lock is None or not self._files.claim():
            os._exit(0)  # another worker has the task; the supervisor sees us go, and looks
        self._files.reserve_record()  # first, so that a start which fails for lack of room never looks lost
        self._files.add_to_mark(Mark(worker=self._state["worker"], boot=BOOT, wire_version=WIRE_VERSION))

    def spawn(self) -> None:
        stdio = self.channel.open()
        try:
            with first_for_oom_killer():
                self.child = Child(self._tree, self.spec, self.order["environment"], stdio)
        finally:
            for descriptor in stdio:
                os.close(descriptor)
        self._state["main"] = self._tree.main
        self.channel.spawned(self.child)
        self.reporter.report()
        facts = {"main": self._tree.main, "started_at": self._state["started_at"]}
        self._write(self._files.add_to_mark, facts | {"session": system.session_serial(self.child.pid)})

    def _fail_to_start(self, detail: str) -> None:
        self._state.pop("started_at", None)
        self._end(Outcome(Reason.START_FAILED, detail))
        self._leave()

    def _snapshot(self) -> Json:
        return self._state | (self.channel.facts() if "main" in self._state else {})

    @property
    def is_paused(self) -> bool:
        return bool(self._state.get("paused"))

    @property
    def _has_ended(self) -> bool:
        return "ending" in self._state

    @property
    def _is_over(self) -> bool:
        return "final" in self._state

    def _log_changed(self) -> None:
        self.reporter.log_reached(self.log.written_to)
        if self.log.dropped != self._state["dropped_bytes"]:
            self.reporter.report_within(0.25 if self._state["dropped_bytes"] else 0)
            self._state["dropped_bytes"] = self.log.dropped

    def _handle(self, request: Json) -> Json:
        if request["op"] == "stop":
            self.stop(Outcome(Reason.REQUESTED, f"killed by {request['by']}"), request["grace"])
            return {}
        if self._has_ended:
            raise SupError(Code.WRONG_STATE, "it has ended")
        match request["op"]:
            case "pause" | "resume" as op:
                if op == "resume" and not self.is_paused and "agent" in self.spec:
                    self.channel.handle(self.child, request)
                self.set_paused(op == "pause")
            case "signal":
                if self._tree.main and not self._tree.main.send(request["signal"]):
                    raise SupError(Code.FORBIDDEN, "its main process now belongs to another user")
            case _:
                return self.channel.handle(self.child, request)
        return {}

    def set_paused(self, paused: bool) -> None:
        if paused and self._stopper:
            raise SupError(Code.WRONG_STATE, "it is being stopped")
        if paused:
            self._tree.freeze()
        else:
            self._tree.thaw()
        self._limits.set_paused(paused)
        self._state["paused"] = paused
        self.channel.set_paused(paused)
        self.reporter.report()

    def _terminated(self) -> None:
        self.stop(Outcome(Reason.REQUESTED, "killed by a SIGTERM to its worker"))

    def stop(self, forced_outcome: Outcome, grace: float | None = None) -> None:
        """Ends the whole tree. The forced_outcome stands whatever the task then exits with."""
        if not self._stopper:
            self.check_child()  # a task that ended before the request keeps its own outcome
        if self._is_over:
            return
        grace = self.spec["grace"] if grace is None else grace
        self._forced_outcome = self._forced_outcome or forced_outcome
        self._limits.cancel()
        self.channel.stopping()
        if self._stopper:
            self._stopper.shorten(grace)
            return
        self._recount.cancel()
        self._stopper = Stopper(self.loop, self.child, self.spec["stop_signal"], grace, self._stopped)
        if self.is_paused:
            self.set_paused(False)

    def recycle(self, emptied: Callable[[], None]) -> None:
        """Kills the whole tree, without ending the task, so that `spawn` can start it again."""

        def done(survivors: list[Process]) -> None:
            if self._forced_outcome or survivors:
                self._forced_outcome = self._forced_outcome or Outcome(
                    Reason.REQUESTED, "killed after it ignored an interrupt"
                )
                self._stopped(survivors)
            else:
                self._stopper = None
                self.child.reap()
                self.channel.drain()
                self.channel.close()
                emptied()

        if not self._stopper:
            self._stopper = Stopper(self.loop, self.child, signal.SIGTERM, 0, done)

    def _stopped(self, survivors: list[Process]) -> None:
        assert self._stopper and self._forced_outcome
        self.child.reap()
        self._state["leftovers"] = len(survivors)
        self._state["survivors"] = describe_survivors(survivors)
        if not self._has_ended:
            detail = self._forced_outcome.detail
            if self._stopper.forced_after is not None:
                detail = f"{detail} with SIGKILL after {self._stopper.forced_after:g} s"
            self._end(self._forced_outcome._replace(detail=detail))
        self._leave()

    def check_child(self) -> None:
        if self._is_over:
            return
        self.child.reap()
        if self._stopper:
            self._stopper.child_ended(self.child.process_group_is_empty())
        elif self.child.returncode is None:
            return
        elif not self._has_ended or self.child.is_proved_empty():
            self._count_leftovers()
        else:
            self._recount.set_within(0.1)

    def _count_leftovers(self) -> None:
        outcome = None
        if not self._has_ended:
            assert self.child.returncode is not None
            self.channel.drain()
            if self._stopper or not (outcome := self.channel.outcome_of_exit(self.child.returncode)):
                return
        count = 0
        if not self.child.is_proved_empty():
            # Twice before believing in none: a walk can miss a process that forks and exits.
            count = len(self.child.members() or self.child.members())
        if count != self._state["leftovers"]:
            self._state["leftovers"] = count
            self.reporter.report_within(0)
        if outcome:
            self._end(outcome)
        if not count:
            self._leave()
        elif not self.child.is_subreaper:
            self._recount.set(0.5)

    def _end(self, outcome: Outcome) -> None:
        """In this order: read what is in the pipes, write the exit record, tell the supervisor."""
        ending: Json = {"reason": outcome.reason, "detail": outcome.detail, "ended_at": timestamp()}
        if "main" in self._state:
            self.channel.drain()
            self.channel.ended()
            if outcome.keeps_status and (returncode := self.child.returncode) is not None:
                ending |= (
                    {"signal": signal_name(-returncode)} if returncode < 0 else {"exit_code": returncode}
                )
            usage = resource.getrusage(resource.RUSAGE_CHILDREN)
            ending["cpu_seconds"] = round(usage.ru_utime + usage.ru_stime, 3)
            # A child's peak starts at the worker's own, so only a higher one says anything about the task.
            if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
                ending["peak_memory"] = usage.ru_maxrss * _MAXRSS_UNIT
        self._state |= {"ending": ending, "session_held_at": self._tree.session_held_at}
        if self._lock is not None:
            self._write(self._files.write_record, self.reporter.record())
        self.reporter.report_within(0)

    def _leave(self) -> None:
        if "main" in self._state:
            self.channel.drain()
            self.channel.close()
        self._limits.cancel()
        self._recount.cancel()
        self._state["final"] = True
        if self._lock is not None:
            os.close(self._lock)  # before the report, on which the next attempt may start
        self.reporter.leave()

    @staticmethod
    def _write(write: Callable[[Any], None], facts: Json) -> None:
        try:
            write(codec.decode(Report if "token" in facts else Mark, json.loads(codec.encode(facts))))
        except OSError as error:
            warn(f"cannot write to the task's directory: {error}")  # the report still carries the facts
