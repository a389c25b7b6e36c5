"""Follows a worker of another release through its task's files, and does by signals what it can no longer be told."""

import contextlib
import signal
import time
from dataclasses import replace
from typing import Any

from sup.protocol.agent.events import AgentUpdate, TurnEnd
from sup.protocol.agent.log import current_transcript, decode_event, parse_event
from sup.protocol.agent.state import ConversationState
from sup.protocol.errors import SupError
from sup.protocol.files import Directory
from sup.protocol.home import Home
from sup.protocol.log.format import Stream
from sup.protocol.log.reader import Frame, LogPlace, LogReader, StoredLog, end_of, frames_backwards
from sup.protocol.messages import orders
from sup.protocol.messages.reports import (
    AgentReport,
    Announcement,
    Answer,
    Ending,
    Report,
    TurnEnded,
    WentQuiet,
)
from sup.protocol.task import Activity, Reason
from sup.protocol.taskfiles import History
from sup.protocol.why import Cause, Why
from sup.supervisor.daemon.model import facts
from sup.supervisor.daemon.model.old_workers import NeedWatch
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.model.state import CONNECTING, OldWorker, Running
from sup.supervisor.daemon.runners.local.orphans import Sweeper, tree_of
from sup.supervisor.daemon.runners.local.recovery import files_of
from sup.supervisor.daemon.runners.local.worker_link import OwnLink
from sup.supervisor.daemon.store.table import Table
from sup.worker.agent.connection import QUIET, is_work
from sup.worker.channel import Outcome
from sup.worker.limits import Limits
from sup.worker.readiness import TextWatch
from sup.worker.system.identity import Identity
from sup.worker.system.loop import Loop

_LOOK_INTERVAL = 0.5
_STREAMS = (Stream.STDOUT, Stream.STDERR)


class OldWorkerLink(OwnLink):
    """Makes up the reports that the worker would send, and carries out a stop and a thaw in its place."""

    def __init__(
        self, loop: Loop, home: Home, table: Table, sweeper: Sweeper, row: Row, worker: Identity
    ) -> None:
        super().__init__(loop, row, worker)
        self._loop, self._home, self._table, self._sweeper = loop, home, table, sweeper
        self._files = files_of(home, row)
        self._log = StoredLog(self._files.directory)
        self._log_end = -1
        self._needs = NeedWatch(table, row)
        self._limits: Limits | None = None
        self._is_stopping = False
        self._works_between_turns = False
        start = History(Directory(self._log.directory)).log_start(row.state.attempt)
        self._output = LogReader(self._log, LogPlace(max(start or 0, 0)))
        self._ready_watches = {stream: TextWatch(row.spec.ready or "") for stream in _STREAMS}

    @property
    def is_up_to_date(self) -> bool:
        return self._log_end >= 0

    def deliver(self) -> None:
        self.check_now()

    def check_on(self) -> None:
        self.send_signals(signal.SIGCONT)

    def close(self) -> None:
        super().close()
        if self._limits:
            self._limits.cancel()

    def _retry(self) -> None:
        row = self._row
        self._timer.set(_LOOK_INTERVAL)
        # The files may be unreadable for now, and a stop needs none of them.
        with contextlib.suppress(OSError, SupError):
            self._read_files()
        if row.is_agent:
            self._needs.look(time.monotonic())
        for order in row.state.orders:
            if isinstance(order, orders.Stop):
                # It gets no answer, and so stays stored for the next supervisor until the tree is gone.
                self._stop(Outcome(Reason.REQUESTED, Why(Cause.KILLED, (order.by,))), order.grace)
                continue
            if isinstance(order, orders.Resume) and (tree := tree_of(self._home, row)):
                tree.thaw()
                self._report(paused=False)
            self._table.apply(row, facts.Answered(order.id, Answer()))
        match row.state.phase:
            case Running(old=OldWorker(ending=Ending())) if not self._is_stopping:
                self._sweep(row.spec.grace_period)
            case Running(old=OldWorker(thawed_at=float(thawed_at))) if not self._limits:
                # A worker that is not told of a thaw keeps its own limits on hold for good.
                if tree := tree_of(self._home, row):
                    self._limits = Limits(self._loop, row.spec, tree, self._stop)
                    self._limits.start(used=max(time.time() - thawed_at, 0))

    def _read_files(self) -> None:
        self._log_end, before = max(self._log_end, 0), self._log_end
        if not isinstance(self._row.state.phase, Running):
            self._table.changed_topics.add(self._row)  # Its leftovers may have printed.
        elif record := self._files.read_record():
            self._table.apply(self._row, facts.Reported(record))
        elif (end := end_of(self._log).position) != before or self._works_between_turns:
            self._log_end = end
            self._report(is_ready=self._has_become_ready(), agent=self._agent_report())

    def _report(self, **news: Any) -> None:
        row = self._row
        if isinstance(running := row.state.phase, Running):
            report = Report(token=row.origin.token, count=0, worker=self.worker, paused=running.is_paused)
            self._table.apply(row, facts.Reported(replace(report, **news)))

    def _has_become_ready(self) -> bool:
        if not self._row.spec.ready or self._row.is_ready:
            return False
        frames = (frame for frame in self._output.read(_STREAMS) if isinstance(frame, Frame))
        return any(self._ready_watches[Stream(frame.stream)].finds(frame.data) for frame in frames)

    def _agent_report(self) -> AgentReport | None:
        row = self._row
        known, running = row.state.conversation, row.state.phase
        if not (known and isinstance(running, Running)):
            return None
        state, before = current_transcript(self._log).state, running.agent or CONNECTING
        pending = [each.id for each in state.permission_requests] + [each.id for each in state.questions]
        is_resting = row.is_kept and not state.turn
        end, worked_at = _since_last_turn(self._log) if is_resting else (None, 0.0)
        has_worked, self._works_between_turns = self._works_between_turns, time.time() < worked_at + QUIET
        is_idle = is_resting and not self._works_between_turns
        news: list[Announcement] = []
        if end and (before.turn or state.turns > (known.turns or 0)):
            news = [
                TurnEnded(before.acknowledged + 1, end.id, end.stop_reason, end.error, end.tools_used, False)
            ]
        elif has_worked and is_idle:
            news = [WentQuiet(before.acknowledged + 1)]
        return AgentReport(
            activity=Activity.IDLE if is_idle else Activity.BUSY,
            why=_why_idle(state, end) if is_idle else None,
            permission_id=next(iter(pending), None),
            session_id=state.session_id,
            permissions=known.permissions,
            is_connected=state.session_id is not None,
            can_resume=known.can_resume,
            turn=state.turn.id if state.turn else None,
            turns=state.turns,
            tools_used=state.tools_used,
            announcements=news,
            has_left_asking_mode=state.has_left_asking_mode,
        )

    def _stop(self, outcome: Outcome, grace: float) -> None:
        self._table.apply(self._row, facts.StopBegun(Ending(outcome.reason, outcome.detail)))
        self._sweep(grace)

    def _sweep(self, grace: float) -> None:
        """Stops the tree, and not the worker, since a signal to that would always give the task's own grace period."""
        row = self._row
        if self._is_stopping:
            self._sweeper.shorten(row, grace)
        elif tree := tree_of(self._home, row):
            self._is_stopping = True
            self.send_signals(signal.SIGCONT)
            # The reason must be stored before the first signal, so this waits for the turn's commit.
            self._loop.later(0, lambda: self._sweeper.sweep(row, tree, lambda survivors: None, grace))


def _since_last_turn(log: StoredLog) -> tuple[TurnEnd | None, float]:
    """Gives the end of the last turn, and the last time after it at which the agent streamed or ran a tool, or 0."""
    worked_at = 0.0
    for _, frame in frames_backwards(log, [Stream.AGENT]):
        match decode_event(parse_event(frame) or {}):
            case TurnEnd() as end:
                return end, worked_at
            case AgentUpdate(update=update) if not worked_at and is_work(update, ConversationState()):
                worked_at = frame.time
    return None, worked_at


def _why_idle(state: ConversationState, end: TurnEnd | None) -> Why | None:
    if state.queue:
        return Why(Cause.HOLDING, numbers=(len(state.queue),))
    return Why(Cause.TURN_FAILED, quote=end.error) if end and end.error else None
