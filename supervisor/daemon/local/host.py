"""Gives tasks to workers, hears from them, and finds out what became of those that are gone."""

import contextlib
import json
import os
import resource
import signal
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from sup.protocol import codec
from sup.protocol.errors import Code, SupError
from sup.protocol.home import TOKEN_VARIABLE, Home
from sup.protocol.jsonvalues import Json
from sup.protocol.lifecycle import Event, Reason
from sup.protocol.taskfiles import TaskFiles
from sup.protocol.wire import WIRE_VERSION, new_id
from sup.supervisor.daemon import reports
from sup.supervisor.daemon.agents import awaited_children, spec_for_attempt
from sup.supervisor.daemon.local.orphans import Orphans, SharedSnapshots
from sup.supervisor.daemon.local.spares import Spare, Spares
from sup.supervisor.daemon.local.worker_link import Contact
from sup.supervisor.daemon.model.row import Row
from sup.supervisor.daemon.server import Switchboard
from sup.supervisor.daemon.store.table import Table
from sup.worker.system.diagnostics import warn
from sup.worker.system.identity import BOOT, Identity
from sup.worker.system.loop import Loop
from sup.worker.system.processes import Process, system
from sup.worker.system.stopper import Stopper, describe_survivors
from sup.worker.system.tree import Tree

# Kept free for clients and spares: ZeroMQ aborts when it cannot accept a connection.
_DESCRIPTORS_IN_RESERVE = 48
_LAUNCH_TRIES = 5
_LOOK_AGAIN = 0.05
# For this long after a SIGCONT, news of a worker's death may be as old as the stop before it.
_STALE_NEWS = 5.0


def _plain(value: object) -> Any:
    return json.loads(codec.encode(value))


class Crew:
    def __init__(
        self, loop: Loop, home: Home, table: Table, switchboard: Switchboard, spares: Spares
    ) -> None:
        self._loop = loop
        self._home = home
        self._table = table
        self._switchboard = switchboard
        self._spares = spares
        self._unassigned: dict[Row, None] = {}
        self._tries: Counter[Row] = Counter()
        self._contacts: dict[Row, Contact] = {}
        self._sweeps: dict[Row, Stopper] = {}
        self._snapshots = SharedSnapshots()
        self.attended = {row for row in table.active.values() if row.is_attended}
        self.on_release: Callable[[Row], None] = lambda row: None
        self._continued_at = float("-inf")
        signal.signal(
            signal.SIGCONT, self._note_continued
        )  # not through the loop, which may tell of a death first

    def _note_continued(self, *_: object) -> None:
        self._continued_at = time.monotonic()

    def recover(self) -> None:
        for row in sorted(self.attended, key=lambda row: row.number):
            self._reconcile(row)

    def launch(self, row: Row) -> None:
        row.realm, row.worker, row.main = BOOT, None, None
        row.task.detail = None
        if row.task.type == "agent":
            row.task.activity, row.task.detail = "busy", "connecting"
        self.attended.add(row)
        self._table.advance(row, Event.START)
        self._table.require_sync()
        self._unassigned[row] = None

    def assign_workers(self, committed: bool) -> None:
        """Commit the row, then fork: a row that a crash would forget must not run."""
        failure = self._spares.take_failure()
        while committed and self._unassigned:
            row = next(iter(self._unassigned))
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            if 2 * len(self._contacts) + _DESCRIPTORS_IN_RESERVE > limit:
                detail = f"the supervisor is out of file descriptors ({limit}); end some tasks, or raise `ulimit -Hn`"
                self._abandon(row, Reason.START_FAILED, detail)
            elif spare := self._spares.take():
                self._assign(row, spare)
            elif failure:
                self._abandon(row, Reason.START_FAILED, failure)
                failure = None
            else:
                break

    def order_spares(self) -> None:
        self._spares.replenish(len(self._unassigned))

    def request(self, row: Row, request: Json) -> None:
        row.requests.append(request)
        self._table.changed(row)
        if contact := self._contacts.get(row):
            contact.deliver()

    def end_leftovers(self, row: Row) -> None:
        """Unlike `stop`, this leaves the row free to run again."""
        if row.is_attended and not any(request["op"] == "stop" for request in row.requests):
            self.request(row, {"id": new_id(), "op": "stop", "by": "sup", "grace": row.spec["grace"]})

    def stop(self, row: Row, by: str, grace: float) -> None:
        is_first = row.stop is None
        row.stop = {"by": by, "grace": grace} if row.stop is None else row.stop
        self._table.changed(row, "stopping" if is_first and row.is_active else None, by=by)
        if row in self._sweeps:
            self._sweeps[row].shorten(grace)
        elif row in self._unassigned:
            self._abandon_stopped(row)
        elif row.is_attended:
            self.request(row, {"id": new_id(), "op": "stop", "by": by, "grace": grace})
        elif row.task.live:
            when = "before it started" if row.restart_at is None else "while it waited to restart"
            reports.end_unstarted(self._table, row, Reason.REQUESTED, f"killed by {by} {when}")
            self._release(row)

    def post(self, row: Row, message: Json) -> bool:
        """Sends what need not outlive the supervisor. False if the task's worker cannot be reached now."""
        contact = self._contacts.get(row)
        if not (contact and contact.peer and row.task.live):
            return False
        contact.post(message)
        return True

    def hear_growth(self, token: str) -> None:
        if row := self._table.holder_of(token):
            self._table.changed_topics.add(row)

    def hear_report(self, peer: bytes, report: Json) -> None:
        if report.get("final"):
            self._switchboard.post(peer, {"op": "goodbye"})
        row = self._table.holder_of(report["token"])
        contact = self._contacts.get(row) if row else None
        # An earlier attempt's worker, or a report that was overtaken on another connection.
        if not row or not contact or list(contact.worker) != report["worker"]:
            return
        if report["count"] > contact.report_count:
            contact.report_count = report["count"]
            contact.heard_from(peer)
            reports.apply_report(self._table, row, report)
            if report.get("final"):
                self._release(row)
            elif row.restart_at is not None:
                self.end_leftovers(row)
            elif report.get("agent", {}).get("happenings"):
                contact.post({"op": "heard", "number": row.happenings_heard})

    def hear_answer(self, token: str, request_id: str, answer: Json) -> None:
        row = self._table.holder_of(token)
        if row and row in self._contacts:
            reports.settle_request(self._table, row, request_id, answer)
            self._contacts[row].deliver()

    def tree_of(self, row: Row) -> Tree | None:
        worker = Identity.load(row.worker)
        if worker is None or row.realm != BOOT:
            return None
        return Tree(self._home.path, row.token, worker, Identity.load(row.main))

    def _files(self, row: Row) -> TaskFiles:
        return TaskFiles(self._home.task_directory(row.number), row.task.attempt)

    def _assign(self, row: Row, spare: Spare) -> None:
        del self._unassigned[row]
        self._tries[row] += 1
        ours = {
            "SUP_TASK": row.task.id,
            "SUP_HOME": self._home.path,
            "SUP_SLOT": str(row.slot),
            TOKEN_VARIABLE: row.token,
        }
        order = {
            "op": "start",
            "directory": self._home.task_directory(row.number),
            "attempt": row.task.attempt,
            "token": row.token,
            "spec": spec_for_attempt(row),
            "started_by": row.started_by,
            "starts_afresh": not row.is_resumed and not row.agent.get("can_resume"),
            "awaited_children": awaited_children(self._table, row),
            "environment": self._table.environment_of(row) | ours,
            "dropped_bytes": row.task.dropped_bytes,
        }
        self._connect(row, spare.worker).assign(spare.peer, order)

    def _connect(self, row: Row, worker: Identity) -> Contact:
        def on_exit() -> None:
            self._contacts.pop(row).close()
            now = system.clock()
            is_fresh = time.monotonic() > self._continued_at + _STALE_NEWS
            self._reconcile(row, died_at=now if is_fresh else None)

        contact = self._contacts[row] = Contact(self._loop, self._switchboard, row, worker, on_exit)
        return contact

    def _reconcile(self, row: Row, died_at: float | None = None) -> None:
        """Lock held: adopt. Free, with an exit record: finish. With only the mark: lost. Neither: start."""
        files = self._files(row)
        try:
            with files.inspection() as is_held:
                mark, record = _plain(files.read_mark()), _plain(files.read_record())
                # A worker names itself before it spawns. Only a power cut can have taken that line.
                if mark == {} and not (is_held or record) and row.realm == BOOT:
                    files.give_up_claim()
                    mark = None
        except (OSError, SupError) as error:
            warn(f"cannot tell what became of {row.task.id}, and will look again: {error}")
            self._loop.later(5, lambda: self._reconcile(row))
            return
        worker = Identity.load((mark or {}).get("worker"))
        if is_held and not (worker and worker.is_alive()):
            self._loop.later(_LOOK_AGAIN, lambda: self._reconcile(row, died_at))  # starting or dying
            return
        if mark is not None:
            reports.apply_report(self._table, row, mark | (record or {}))
        if is_held and mark and worker:
            self._adopt(row, worker, mark["wire"])
        elif record and not record["leftovers"]:
            self._release(row)
        elif mark is not None or row.realm != BOOT or row.worker:
            self._sweep(row, mark or {}, record, died_at)
        elif row.stop:
            self._abandon_stopped(row)
        elif self._tries[row] >= _LAUNCH_TRIES:
            self._abandon(row, Reason.START_FAILED, "its workers died before they could start it")
        else:
            self._unassigned[row] = None

    def _adopt(self, row: Row, worker: Identity, wire_version: int) -> None:
        def read_files() -> None:
            remedy = "it was started by another release of sup, and can only be waited for or killed"
            reports.refuse_requests(self._table, row, Code.VERSION, remedy)
            if row.task.live and (record := _plain(self._files(row).read_record())):
                reports.apply_report(self._table, row, record)
            if row.restart_at is not None:
                worker.send(signal.SIGTERM)  # for its leftovers
            self._table.changed_topics.add(row)

        contact = self._connect(row, worker)
        if wire_version != WIRE_VERSION:
            contact.read_files = read_files
        contact.summon()

    def _abandon_stopped(self, row: Row) -> None:
        assert row.stop
        self._abandon(row, Reason.REQUESTED, f"killed by {row.stop['by']} before it started")

    def _abandon(self, row: Row, reason: Reason, detail: str) -> None:
        self._unassigned.pop(row, None)
        files = self._files(row)
        # Take the mark: a worker that an earlier supervisor gave the task to may be about to.
        with contextlib.suppress(OSError):
            os.makedirs(files.directory, exist_ok=True)
            if not files.claim():
                self._reconcile(row)
                return
        reports.end_unstarted(self._table, row, reason, detail)
        self._release(row)

    def _sweep(self, row: Row, mark: Json, record: Json | None, died_at: float | None) -> None:
        def swept(survivors: list[Process]) -> None:
            self._sweeps.pop(row, None)
            if not self._sweeps:
                self._snapshots.release()
            row.survivors = describe_survivors(survivors)
            if row.task.live and row.restart_at is None:
                cause = "its worker died" if row.realm == BOOT else "the machine or container restarted"
                row.task.leftovers = len(survivors)
                reports.end_task(self._table, row, {"reason": Reason.LOST, "detail": f"lost when {cause}"})
            reports.set_leftovers(self._table, row, len(survivors))
            self._release(row)

        tree = self.tree_of(row)
        if tree is None:
            swept([])
            return
        tree.session_serial = mark.get("session")
        if record:
            tree.session_held_at = record["session_held_at"]
        elif died_at is not None:
            tree.session_held_at = died_at  # its worker had not reaped the main process
        grace = row.stop["grace"] if row.stop else row.spec["grace"]
        self._snapshots.release()  # an older walk may predate this task's processes
        orphans = Orphans(tree, self._snapshots)
        self._sweeps[row] = Stopper(self._loop, orphans, row.spec["stop_signal"], grace, swept)

    def _release(self, row: Row) -> None:
        if contact := self._contacts.pop(row, None):
            contact.close()
        self._tries.pop(row, None)
        self.attended.discard(row)
        reports.refuse_requests(self._table, row, Code.WRONG_STATE, "it has ended")
        row.realm = row.task.worker_pid = None
        self._table.changed(row)
        self.on_release(row)
